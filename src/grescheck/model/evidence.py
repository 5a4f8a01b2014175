"""All that one job showed: the controller's record, each task's own view, and the launcher's messages."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from enum import Enum

from grescheck.model.gres import GPU, Gres, count_of
from grescheck.model.machine import Machine, ToolRun
from grescheck.model.request import Request
from grescheck.model.states import JobState
from grescheck.model.units import parse_count, parse_memory
from grescheck.model.visibility import CUDA, ORDINAL, ROCR, ZE, Reach, View, is_number, reach_of, view_of

DEVICE_VARIABLES = (CUDA, ROCR, ZE, ORDINAL)  # those that Slurm sets


@dataclass(frozen=True)
class NodeGrant:
    """What a job holds on one node."""

    name: str  # the node's
    cpus: int  # how many
    memory: int  # in MiB
    gres: tuple[Gres, ...]  # each with its count and indexes
    cpu_ids: tuple[int, ...] = ()  # CPU_IDs

    @property
    def gpu_count(self) -> int:
        """How many GPUs it holds there."""
        return count_of(self.gres)

    @property
    def gpu_indexes(self) -> tuple[int, ...]:
        """Slurm's indexes of those GPUs."""
        return tuple(sorted(index for item in self.gres if item.name == GPU for index in item.indexes))


@dataclass(frozen=True)
class Allocation:
    """The controller's record of a job, a heterogeneous component or an array element."""

    job_id: int  # JobId
    state: JobState  # JobState
    reason: str  # why it is pending
    partition: str  # its name; a pending job may list several
    node_count: int  # NumNodes
    cpu_count: int  # NumCPUs
    task_count: int | None  # NumTasks, if Slurm gives it
    tres: dict[str, str]  # the allocated TRES, by name; empty while pending
    requested_tres: dict[str, str]  # ReqTRES, by name, each as it was printed
    nodes: tuple[NodeGrant, ...]  # what it holds on each node; empty if it is pending or has ended
    node_list: tuple[str, ...] = ()  # the names of its nodes
    batch_host: str = ""  # the node that runs its script
    het_offset: int = 0  # its place among a heterogeneous job's components
    array_task: str = ""  # its index in an array
    started: str = ""  # StartTime, which sorts as text
    was_suspended: bool = False  # whether it is suspended, or ever was
    was_requeued: bool = False  # whether it has run before
    sets_cores_aside: bool = False  # by --core-spec or --thread-spec
    job_gres: tuple[Gres, ...] = ()  # JOB_GRES: those of all its nodes together, which an ended job still shows
    former_nodes: tuple[NodeGrant, ...] = ()  # once it has ended, the CPUs and memory that it had on each node
    cpus_per_gpu: int = 0  # CpusPerTres, if it has that
    time_limit: str = ""  # TimeLimit, as it was printed
    raw: str = ""  # the lines of the record that bear on allocation

    @property
    def gpu_count(self) -> int:
        """The GPUs on all its nodes."""
        return sum(node.gpu_count for node in self.nodes)

    @property
    def memory(self) -> int | None:
        """The total in the TRES, which Slurm keeps apart from the per-node lines."""
        return parse_memory(self.tres["mem"]) if "mem" in self.tres else None

    def tres_count(self, name: str) -> int:
        """How much of a TRES such as `gres/gpu` it was allocated."""
        return parse_count(self.tres.get(name, "0"))


@dataclass(frozen=True)
class Task:
    """What one process saw."""

    variables: dict[str, str]  # those of Slurm and of the GPU vendors that the probe reports
    device_files: tuple[str, ...] = ()  # the node's GPU device files
    opened: tuple[str, ...] = ()  # those that the task may open
    memory_limits: tuple[int, ...] = ()  # in bytes, of its own cgroup and those above it
    listed_gpus: int | None = None  # how many nvidia-smi or rocm-smi lists; -1 if the tool failed
    payload_status: int | None = None  # the exit status of --payload
    log: tuple[str, ...] = ()  # what the payload printed
    listing: tuple[str, ...] = ()  # what the tool printed
    machine: Machine = field(default_factory=Machine)  # its node's GPUs and cores, as the kernel reports them
    tools: tuple[ToolRun, ...] = ()  # in the sweep, the vendors' tools that it ran
    cpu_mask: tuple[int, ...] = ()  # the CPUs that it may run on, as the kernel numbers them

    @property
    def node(self) -> str:
        """The name of its node."""
        return self.variables.get("SLURMD_NODENAME", "")

    @property
    def rank(self) -> int:
        """SLURM_PROCID."""
        return self.number("SLURM_PROCID") or 0

    @property
    def devices(self) -> tuple[str, ...]:
        """The GPUs that a program would get, as its vendor's variable names them: indexes, UUIDs or MIG names."""
        return self.view.names

    @property
    def step_gpus(self) -> tuple[str, ...]:
        """The entries of SLURM_STEP_GPUS."""
        return tuple(filter(None, self.variables.get("SLURM_STEP_GPUS", "").split(",")))

    @functools.cached_property
    def reach(self) -> Reach:
        """Its node's GPUs, and those of them that it may open."""
        listed = next((tool.gpus for tool in self.tools if tool.status == 0 and tool.gpus), ())
        return reach_of(self.node, self.variables, self.machine.gpus, listed, self.device_files, self.opened)

    @functools.cached_property
    def view(self) -> View:
        """Which physical GPUs a program would get, and by which variable."""
        told = ("SLURM_GPUS_ON_NODE", "SLURM_SHARDS_ON_NODE")
        return view_of(self.variables, self.reach, has_gpus=bool(self.step_gpus) or any(map(self.number, told)))

    def number(self, variable: str) -> int | None:
        """A variable as a number, or None if it is unset or no number."""
        value = self.variables.get(variable, "")
        return int(value) if is_number(value) else None


@dataclass(frozen=True)
class Step:
    """One srun inside a job."""

    request: Request  # empty for the job's own step
    status: int  # srun's exit status
    tasks: tuple[Task, ...]  # by rank
    messages: str = ""  # what srun printed
    group: int = 0  # steps of one group ran at the same time
    uncreated_after: int = 0  # if Slurm never created the step, the seconds that we waited for it

    @property
    def ran(self) -> bool:
        """Whether it ended well, and its tasks reported."""
        return self.status == 0 and bool(self.tasks)

    @property
    def devices(self) -> set[tuple[str, str]]:
        """Each (node, device) that one of its tasks saw."""
        return {(task.node, device) for task in self.tasks for device in task.devices}


class Outcome(str, Enum):
    """What became of a job."""

    RAN = "ran"  # Slurm started it
    REFUSED = "refused"  # at submission
    HELD = "held"  # pending, with a reason that waiting does not cure
    STUCK = "stuck"  # pending on an idle cluster, with no such reason
    KILLED = "killed"  # by the site's cgroups, for its memory, before we could read the running job's record
    CRASHED = "crashed"  # a sandbox's controller died while this was its only job
    WAITING = "waiting"  # pending, as a scenario meant it to be


@dataclass(frozen=True)
class Observation:
    """One other observer's account of a running job."""

    nodes: tuple[NodeGrant, ...] = ()  # if it tells what the job holds on each
    tres: dict[str, str] = field(default_factory=dict)  # if it tells the job's TRES
    unavailable: str = ""  # why it could not be asked
    cores: dict[str, tuple[int, ...]] = field(default_factory=dict)  # by node, if it tells which the job holds
    booked: tuple[NodeGrant, ...] = ()  # if it tells what all jobs hold on each of the job's nodes
    booked_in_text: tuple[NodeGrant, ...] = ()  # what scontrol's text said of that, both before and after


@dataclass(frozen=True)
class Evidence:
    """All that one job showed."""

    outcome: Outcome  # what became of the job
    allocations: tuple[Allocation, ...] = ()  # one for each component or array element
    own_steps: tuple[Step, ...] = ()  # the job's own step, for each allocation
    steps: tuple[Step, ...] = ()  # the submission's further steps, in order
    scripts: tuple[Task, ...] = ()  # what each batch script itself saw
    observations: dict[str, Observation] = field(default_factory=dict)  # with `observe`, by observer
    messages: str = ""  # what the launcher and the site's plugins printed
    api: str = ""  # the version of slurmrestd's API, if the job was sent through it
    by_sbatch: tuple[Allocation, ...] | None = None  # for a job of slurmrestd, what the same request got from sbatch
