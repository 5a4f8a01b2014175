"""All that one job showed: the controller's record, each task's own view, and the launcher's messages."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum

from grescheck.model.gres import GPU, Gres, count_of
from grescheck.model.request import Request
from grescheck.model.states import JobState
from grescheck.model.units import parse_count, parse_memory

DEVICE_VARIABLES = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK", "GPU_DEVICE_ORDINAL")


@dataclass(frozen=True)
class NodeGrant:
    """What a job holds on one node."""

    name: str
    cpus: int
    memory: int
    gres: tuple[Gres, ...]
    cpu_ids: tuple[int, ...] = ()

    @property
    def gpu_count(self) -> int:
        return count_of(self.gres)

    @property
    def gpu_indexes(self) -> tuple[int, ...]:
        return tuple(sorted(index for item in self.gres if item.name == GPU for index in item.indexes))


@dataclass(frozen=True)
class Allocation:
    """The controller's record of a job, a heterogeneous component or an array element."""

    job_id: int
    state: JobState
    reason: str
    partition: str
    node_count: int
    cpu_count: int
    task_count: int | None
    tres: dict[str, str]  # allocated; empty while pending
    requested_tres: dict[str, str]
    nodes: tuple[NodeGrant, ...]  # empty unless the job is running, suspended or completing
    node_list: tuple[str, ...] = ()
    batch_host: str = ""
    het_offset: int = 0
    array_task: str = ""
    was_suspended: bool = False
    raw: str = ""

    @property
    def gpu_count(self) -> int:
        return sum(node.gpu_count for node in self.nodes)

    @property
    def memory(self) -> int | None:
        """The total in the TRES, which Slurm keeps apart from the per-node lines."""
        return parse_memory(self.tres["mem"]) if "mem" in self.tres else None

    def tres_count(self, name: str) -> int:
        return parse_count(self.tres.get(name, "0"))


@dataclass(frozen=True)
class Task:
    """What one process saw."""

    variables: dict[str, str]
    device_files: tuple[str, ...] = ()  # the node's GPU device files
    opened: tuple[str, ...] = ()  # those that the task may open
    memory_limits: tuple[int, ...] = ()  # bytes, from its own cgroup upwards
    listed_gpus: int | None = None  # by nvidia-smi or rocm-smi; -1 if the tool failed
    payload_status: int | None = None
    log: tuple[str, ...] = ()  # what the payload printed
    listing: tuple[str, ...] = ()  # what the tool printed

    @property
    def node(self) -> str:
        return self.variables.get("SLURMD_NODENAME", "")

    @property
    def rank(self) -> int:
        return self.number("SLURM_PROCID") or 0

    @property
    def devices(self) -> tuple[str, ...]:
        """Its GPUs, by whichever vendor's variable is set: indexes, UUIDs or MIG names."""
        value = next((self.variables[name] for name in DEVICE_VARIABLES if name in self.variables), "")
        return () if value in ("", "NoDevFiles") else tuple(value.split(","))

    def number(self, variable: str) -> int | None:
        value = self.variables.get(variable, "")
        return int(value) if value.isascii() and value.isdigit() else None


@dataclass(frozen=True)
class Step:
    request: Request  # empty for the job's own step
    status: int
    tasks: tuple[Task, ...]
    messages: str = ""
    group: int = 0  # steps of one group ran at the same time
    uncreated_after: int = 0  # if Slurm never created the step, the seconds that we waited for it

    @property
    def ran(self) -> bool:
        return self.status == 0 and bool(self.tasks)

    @property
    def devices(self) -> set[tuple[str, str]]:
        """Each (node, device) that one of its tasks saw."""
        return {(task.node, device) for task in self.tasks for device in task.devices}


class Outcome(str, Enum):
    RAN = "ran"
    REFUSED = "refused"
    HELD = "held"  # pending, with a reason that waiting does not cure
    STUCK = "stuck"  # pending on an idle cluster, with no such reason
    KILLED = "killed"  # by the site's cgroups, for its memory, before we could read the running job's record
    CRASHED = "crashed"  # a sandbox's controller died while this was its only job
    WAITING = "waiting"  # pending, as a scenario meant it to be


@dataclass(frozen=True)
class Observation:
    """One other observer's account of a running job."""

    nodes: tuple[NodeGrant, ...] = ()
    tres: dict[str, str] = field(default_factory=dict)
    unavailable: str = ""


@dataclass(frozen=True)
class Evidence:
    outcome: Outcome
    allocations: tuple[Allocation, ...] = ()
    own_steps: tuple[Step, ...] = ()  # one for each allocation
    steps: tuple[Step, ...] = ()  # the submission's further steps, in order
    scripts: tuple[Task, ...] = ()  # what each batch script itself saw
    observations: dict[str, Observation] = field(default_factory=dict)
    messages: str = ""
