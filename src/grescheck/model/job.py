"""A job as checks and rules read it: what was asked, what was granted, and what was seen."""

from __future__ import annotations

import functools
from collections import defaultdict
from dataclasses import dataclass

from grescheck.errors import Cause, NoEvidence
from grescheck.model.cluster import Cluster, Partition
from grescheck.model.evidence import Allocation, Evidence, NodeGrant, Outcome, Step, Task
from grescheck.model.request import Request
from grescheck.model.states import Launcher
from grescheck.model.submission import Submission


@dataclass(frozen=True)
class Part:
    """One allocation with its request: a whole job, a heterogeneous component or an array element."""

    job: Job
    request: Request
    allocation: Allocation
    step: Step | None  # its own step; None where there is no evidence of it

    @property
    def cluster(self) -> Cluster:
        return self.job.cluster

    @property
    def partition(self) -> Partition:
        found = self.cluster.partition(self.allocation.partition.split(",")[0])
        if found is None:
            problem = f"job {self.allocation.job_id} is in partition {self.allocation.partition}, unknown to us"
            raise NoEvidence(problem, Cause.CLUSTER_CHANGED)
        return found

    @property
    def nodes(self) -> tuple[NodeGrant, ...]:
        return self.allocation.nodes

    @property
    def tasks(self) -> tuple[Task, ...]:
        return self.step.tasks if self.step and self.step.ran else ()

    @functools.cached_property
    def tasks_by_node(self) -> dict[str, list[Task]]:
        grouped = defaultdict(list)
        for task in self.tasks:
            grouped[task.node].append(task)
        return dict(grouped)

    def tasks_on(self, node: NodeGrant) -> list[Task]:
        return self.tasks_by_node.get(node.name, [])

    @property
    def has_more_nodes_than_tasks(self) -> bool:
        """No step can then reach all of its GPUs, and the manual does not say what a plain srun does."""
        return 0 < (self.request.ntasks or 0) < self.allocation.node_count and not self.request.nodes

    @property
    def takes_whole_nodes(self) -> bool:
        return self.request.exclusive or self.partition.over_subscribe == "exclusive"


@dataclass(frozen=True)
class Job:
    submission: Submission
    requests: tuple[Request, ...]  # the submission's, after the rewrites that the site intends
    cluster: Cluster
    evidence: Evidence

    @functools.cached_property
    def parts(self) -> tuple[Part, ...]:
        steps = self.evidence.own_steps
        return tuple(
            Part(self, self.requests[min(each.het_offset, len(self.requests) - 1)], each, steps[at] if steps else None)
            for at, each in enumerate(self.evidence.allocations)
        )

    @property
    def launcher(self) -> Launcher:
        return self.submission.launcher

    @property
    def request(self) -> Request:
        return self.requests[0]

    @property
    def allocation(self) -> Allocation:
        return self.evidence.allocations[0]

    @property
    def partition(self) -> Partition:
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
        return self.evidence.steps

    @property
    def ran(self) -> bool:
        return self.evidence.outcome is Outcome.RAN

    @property
    def was_killed_for_memory(self) -> bool:
        """By the site's cgroups, before its tasks could report."""
        return self.evidence.outcome is Outcome.KILLED or (self.ran and not self.evidence.own_steps)

    @property
    def refused(self) -> bool:
        """Turned away at once, or held with the reason why it cannot run."""
        return self.evidence.outcome in (Outcome.REFUSED, Outcome.HELD)
