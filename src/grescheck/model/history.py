"""A history as it went: each operation, with the cluster before and after it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from grescheck.model import evidence
from grescheck.model.cluster import Cluster, Partition
from grescheck.model.evidence import Allocation
from grescheck.model.gres import Gres
from grescheck.model.operations import Operation
from grescheck.model.request import Request
from grescheck.model.snapshot import Snapshot
from grescheck.model.states import JobState, Launcher, TextEnum

GpuSockets = tuple[frozenset[int], ...]  # those of each GPU of a node, by Slurm's index


class Out(TextEnum):
    """Why a history does not count on a node."""

    DRAINED = "drained"
    LOST = "lost"  # ReturnToService may bring it back
    BROKEN = "short of a GPU"
    DOUBTFUL = "doubtful"  # its gres.conf has a mistake that only some releases refuse
    MENDED = "mended"  # and not yet resumed
    SILENT = "silent"


@dataclass(frozen=True)
class Record:
    """The controller's record of a job, with the fields that only a history needs."""

    allocation: Allocation
    restarts: int = 0  # how often it was requeued
    qos: str = ""
    last_considered: str = ""  # LastSchedEval


@dataclass(frozen=True)
class Member:
    """One of a history's jobs."""

    launcher: Launcher
    request: Request  # what it asks for now
    record: Record
    is_held: bool = False  # by the history
    is_suspended: bool = False  # likewise
    steps: tuple[evidence.Step, ...] = ()  # those that stay
    before_shrinking: Allocation | None = None
    is_said_to_fit: bool = False  # by its check, for as long as it is the latest operation

    @property
    def allocation(self) -> Allocation:
        return self.record.allocation

    @property
    def state(self) -> JobState:
        return self.allocation.state

    @property
    def is_delayed(self) -> bool:
        """Slurm makes a requeued job wait until its old credential has expired."""
        return self.state is JobState.PENDING and self.allocation.reason == "BeginTime"

    @property
    def may_start(self) -> bool:
        return self.state is JobState.PENDING and not self.is_held

    def is_on(self, node: str) -> bool:
        return any(grant.name == node for grant in self.allocation.nodes)


@dataclass(frozen=True)
class Reservation:
    nodes: tuple[str, ...]
    cores: Mapping[str, tuple[int, ...]]  # by node; a node that is not here is reserved whole
    gpus: tuple[Gres, ...] = ()  # on all its nodes together, as they were asked for
    tres: str = ""  # as Slurm shows them
    was_replaced: bool = False  # whether Slurm has moved it to other nodes

    @property
    def gpu_count(self) -> int:
        """A count without a type takes in those with one."""
        return max(sum(item.count for item in self.gpus if bool(item.type) == typed) for typed in (True, False))


@dataclass(frozen=True)
class Moment:
    snapshot: Snapshot  # its cluster has the hardware that is configured now
    jobs: Mapping[str, Member] = field(default_factory=dict)  # by label
    reservations: Mapping[str, Reservation] = field(default_factory=dict)  # those that the history made
    taken_out: Mapping[str, Out] = field(default_factory=dict)  # by node
    gpu_sockets: Mapping[str, GpuSockets] = field(default_factory=dict)  # of the nodes whose gres.conf was read
    nodes_with_ranges: frozenset[str] = frozenset()  # of GPUs in one line of gres.conf; read with a reservation

    @property
    def cluster(self) -> Cluster:
        return self.snapshot.cluster

    def partition_of(self, request: Request) -> Partition:
        return self.cluster.partition(request.partition) or self.cluster.partitions[0]

    def inside(self, reservation: str) -> list[Member]:
        """Its jobs that have not ended."""
        return [job for job in self.jobs.values() if job.request.reservation == reservation and not job.state.is_over]

    def takes_turns(self, request: Request) -> bool:
        """Whether Slurm itself suspends and resumes such a job."""
        return any(mode in self.partition_of(request).preempt_mode for mode in ("gang", "suspend"))

    def may_preempt(self, request: Request, victim: Allocation) -> str:
        """The PreemptMode by which such a job takes the victim's place, if it does."""
        theirs = self.cluster.partition(victim.partition)
        if "partition_prio" not in self.cluster.settings.preempt_type or not theirs:
            return ""
        modes = [mode for mode in ("cancel", "requeue", "suspend") if mode in theirs.preempt_mode]
        return modes[0] if modes and self.partition_of(request).priority_tier > theirs.priority_tier else ""


@dataclass(frozen=True)
class Event:
    operation: Operation
    before: Moment
    after: Moment
    past: tuple[Operation, ...] = ()  # the operations before it
    refusal: str = ""  # Slurm's words, if it refused
    request: Request | None = None  # of a Submit, as it was sent
    step: evidence.Step | None = None  # what a Step showed
    controller_died: bool = False  # `after` is then the last that was seen

    @property
    def cluster(self) -> Cluster:
        return self.after.cluster
