"""A job as checks and rules read it: what was asked, what was granted, and what was seen."""

from __future__ import annotations

import functools
from collections import defaultdict
from dataclasses import dataclass

from grescheck.errors import Cause, NoEvidence
from grescheck.model.cluster import Cluster, Partition
from grescheck.model.evidence import Allocation, Evidence, NodeGrant, Outcome, Step, Task
from grescheck.model.gres import count_of
from grescheck.model.occupancy import Surroundings
from grescheck.model.request import Request
from grescheck.model.sightings import Sighting
from grescheck.model.states import Launcher
from grescheck.model.submission import Submission


@dataclass(frozen=True)
class Part:
    """One allocation with its request: a whole job, a heterogeneous component or an array element."""

    job: Job  # the whole job
    request: Request  # this component's
    allocation: Allocation  # the controller's record of it
    step: Step | None  # its own step; None where there is no evidence of it

    @property
    def cluster(self) -> Cluster:
        """The cluster, as it was discovered."""
        return self.job.cluster

    @functools.cached_property
    def partition(self) -> Partition:
        """The partition that it is in."""
        found = self.cluster.partition(self.allocation.partition.split(",")[0])
        if found is None:
            problem = f"job {self.allocation.job_id} is in partition {self.allocation.partition}, unknown to us"
            raise NoEvidence(problem, Cause.CLUSTER_CHANGED)
        return found

    @property
    def nodes(self) -> tuple[NodeGrant, ...]:
        """What it holds on each node."""
        return self.allocation.nodes

    @property
    def tasks(self) -> tuple[Task, ...]:
        """The tasks of its own step, by rank."""
        return self.step.tasks if self.step and self.step.ran else ()

    @functools.cached_property
    def tasks_by_node(self) -> dict[str, list[Task]]:
        """Those tasks, by the name of their node."""
        grouped = defaultdict(list)
        for task in self.tasks:
            grouped[task.node].append(task)
        return dict(grouped)

    def tasks_on(self, node: NodeGrant) -> list[Task]:
        """Its tasks on one of its nodes."""
        return self.tasks_by_node.get(node.name, [])

    @property
    def has_more_nodes_than_tasks(self) -> bool:
        """Whether it got more nodes than it has tasks. The manual does not say what its own step then does."""
        return 0 < (self.request.ntasks or 0) < self.allocation.node_count and not self.request.nodes

    @property
    def has_surplus_gpus(self) -> bool:
        """Whether it holds more GPUs than its --gpus, without having taken whole nodes."""
        return 0 < count_of(self.request.in_total) < self.allocation.gpu_count and not self.takes_whole_nodes

    @property
    def takes_whole_nodes(self) -> bool:
        """By --exclusive, or by the partition's OverSubscribe."""
        return self.request.exclusive or self.partition.over_subscribe == "exclusive"


@dataclass(frozen=True)
class Job:
    """The `job` fixture: what was asked, what was granted, and what was seen."""

    submission: Submission  # as it was sent
    requests: tuple[Request, ...]  # the submission's, after the rewrites that the site intends
    cluster: Cluster  # as it was discovered
    evidence: Evidence  # all that the job showed
    surroundings: Surroundings | None = None  # what other jobs held; None if that was not read
    earlier_sightings: tuple[Sighting, ...] = ()  # the run's other jobs that saw one of its physical GPUs

    @functools.cached_property
    def parts(self) -> tuple[Part, ...]:
        """One for each heterogeneous component or array element; a plain job has one, and a refused job none."""
        steps = self.evidence.own_steps
        return tuple(
            Part(self, self.requests[min(each.het_offset, len(self.requests) - 1)], each, steps[at] if steps else None)
            for at, each in enumerate(self.evidence.allocations)
        )

    @property
    def launcher(self) -> Launcher:
        """The command that submitted it."""
        return self.submission.launcher

    @property
    def request(self) -> Request:
        """The first component's request. Assert against this, since a site's policy may have raised its sizes."""
        return self.requests[0]

    @property
    def allocation(self) -> Allocation:
        """The first part's record."""
        return self.evidence.allocations[0]

    @property
    def partition(self) -> Partition:
        """The partition that the first part is in."""
        return self.parts[0].partition

    @property
    def tasks(self) -> tuple[Task, ...]:
        """The tasks of the job's own step, by rank."""
        if self.was_killed_for_memory:
            raise NoEvidence(
                "the site's cgroups killed the job for its memory before its tasks could report",
                Cause.KILLED_FOR_MEMORY,
            )
        return self.parts[0].tasks

    @property
    def steps(self) -> tuple[Step, ...]:
        """The steps of `with_steps`, in order."""
        return self.evidence.steps

    @property
    def ran(self) -> bool:
        """Whether Slurm started it."""
        return self.evidence.outcome is Outcome.RAN

    @property
    def was_killed_for_memory(self) -> bool:
        """By the site's cgroups, before its tasks could report."""
        return self.evidence.outcome is Outcome.KILLED or (self.ran and not self.evidence.own_steps)

    @property
    def refused(self) -> bool:
        """Turned away at once, or held with the reason why it cannot run."""
        return self.evidence.outcome in (Outcome.REFUSED, Outcome.HELD)
