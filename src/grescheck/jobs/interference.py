"""Was the evidence disturbed? What others did to a job or its cluster is neither a pass nor Slurm's fault."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Sequence
from typing import Callable

from msgspec.structs import replace

from grescheck.errors import Cause, NoEvidence
from grescheck.model import hostlist
from grescheck.model.evidence import Outcome
from grescheck.model.job import Job
from grescheck.model.node import Node
from grescheck.model.request import Request
from grescheck.model.snapshot import Snapshot
from grescheck.model.states import JobState
from grescheck.rules.admission import Decision, admit
from grescheck.slurm.discovery import controller_started
from grescheck.slurm.queue import Entry, my_jobs
from grescheck.target.base import Target
from grescheck.target.connection import Connection

_RESTART_SETTLES_WITHIN = 60  # seconds
_TINY_MEMORY = 100


class Interference:
    """Each `require_` method raises NoEvidence."""

    def __init__(self, target: Target, is_ours: Callable[[str], bool], on_move: Callable[[list[str]], None]) -> None:
        self.scope = target.scope
        self._target, self._is_ours, self._on_move = target, is_ours, on_move
        self._restarts: set[int] = set()
        self._asked_about_restarts = 0.0

    def require_undisturbed(self, job: Job, nodes: set[str], connection: Connection) -> None:
        """For every job that has given evidence. `nodes` are all that it ever had."""
        if unknown := nodes - self.scope.cluster.nodes_by_name.keys():
            problem = f"the job got {hostlist.fold(unknown)}, which the cluster lacked when the run began"
            raise NoEvidence(problem, Cause.CLUSTER_CHANGED)
        if self._target.is_shared or not job.submission.is_script:
            self.require_unmoved(job)
        if (job.refused or job.evidence.outcome is Outcome.STUCK) and not self._must_be_refused(job.requests):
            self._require_nodes(job.requests, connection.nodes_now(0.1))

    def require_nodes_to_wait_for(self, requests: Sequence[Request], nodes: tuple[Node, ...]) -> None:
        """For a pending job. Nodes that are about to register are worth waiting for."""
        if not (self._must_be_refused(requests) or self._some_are_yet_to_register(nodes)):
            self._require_nodes(requests, nodes)

    def awaits_registration(self, requests: Sequence[Request], connection: Connection) -> bool:
        """A restarted controller refuses GPU jobs until it has heard from their nodes."""
        return not self._must_be_refused(requests) and self._some_are_yet_to_register(connection.nodes_now(0))

    def other_jobs_on(self, nodes: Iterable[str], before: Snapshot, now: Snapshot, connection: Connection) -> set[int]:
        """The jobs that are not this run's, and held anything on those nodes between the two snapshots."""
        if not self._target.is_shared:
            return set()
        there = {listing.job_id for name in nodes for listing in now.listings_on(name)}
        there -= {listing.job_id for listing in before.queue if listing.state.is_over}
        mine = connection.patiently(lambda: my_jobs(connection.client, "--states=all"))
        return there - {entry.job_id for entry in mine if self._is_ours(entry.name)}

    def require_no_other_jobs(self, nodes: set[str], before: Snapshot, connection: Connection) -> None:
        """Another job on a scenario's nodes would change the numbers that the check compares."""
        if not (nodes and self._target.is_shared):
            return
        now = self._target.snapshot(connection)
        if others := self.other_jobs_on(nodes, before, now, connection):
            where = f"{hostlist.fold(nodes)}, which the check needs to itself"
            raise NoEvidence(f"job {min(others)} is not this run's, and ran on {where}", Cause.OTHER_JOBS)

    def restart_between(self, began: float, ended: float) -> NoEvidence | None:
        """A restart during this run that may have disturbed work of that time. Ask only about work that failed.

        Until its nodes have registered again, a restarted controller can start a job without its GPUs (seen on 22.05).
        """
        if not self._target.is_shared:
            return None
        if self._asked_about_restarts < ended:
            self._asked_about_restarts, connection = time.time(), self._target.connection
            with contextlib.suppress(NoEvidence):  # the failure then stands
                self._restarts.add(connection.patiently(lambda: controller_started(connection.client)))
        for moment in sorted(self._restarts):
            if max(self._target.created, began - _RESTART_SETTLES_WITHIN) < moment <= ended:
                clock = time.strftime("%H:%M:%S", time.localtime(moment))
                return NoEvidence(f"the controller restarted at {clock}", Cause.CONTROLLER_RESTARTED)
        return None

    def require_unmoved(self, job: Job) -> None:
        """The site must not have moved the job to another partition, unless the site file declares that move."""
        for part in job.parts:
            named, recorded = part.request.partition, part.allocation.partition.split(",")
            if named and set(recorded).isdisjoint(self.scope.policy.partitions_for(job.launcher, named)):
                self._on_move(recorded)
                raise NoEvidence(
                    f"the site moved job {part.allocation.job_id} from partition {named} to {','.join(recorded)}. "
                    "Pass that as --partition, or declare it with `moves_to` in the site file",
                    Cause.MOVED,
                )

    def _require_nodes(self, requests: Sequence[Request], nodes: tuple[Node, ...]) -> None:
        """A job that needs a node which is out of service proves nothing by not running."""
        cluster = self.scope.cluster
        partition = cluster.partition(requests[0].partition)
        members = set(hostlist.expand(partition.nodes if partition else ""))
        if self._target.options.accepts_drained_nodes and self._target.layout:
            members -= {node.name for node in self._target.layout.nodes if not node.in_service}
        lost = {node.name: node.reason or node.state for node in nodes if not node.in_service and node.name in members}
        if lost and admit(requests, replace(cluster, nodes=nodes)).decision is not Decision.MUST_RUN:
            problem = f"the job may need {hostlist.fold(lost)}, out of service: {next(iter(lost.values()))}"
            raise NoEvidence(problem, Cause.NODES_UNAVAILABLE)

    def _must_be_refused(self, requests: Sequence[Request]) -> bool:
        return admit(requests, self.scope.cluster).decision is Decision.MUST_BE_REFUSED

    def _some_are_yet_to_register(self, nodes: Sequence[Node]) -> bool:
        were_up = {node.name for node in self.scope.nodes}
        return any(node.state == "unknown" and node.name in were_up for node in nodes)


def require_still_running(job_id: int, entries: Sequence[Entry]) -> None:
    """For a job that a scenario holds, which scancel, preemption or its time limit may have ended."""
    if lost := [entry.state for entry in entries if entry.state is not JobState.RUNNING] if entries else ["gone"]:
        raise NoEvidence(f"job {job_id} was {lost[0]} while the check counted on what it held", Cause.JOB_LOST)


def require_not_killed(job: Job) -> None:
    """A tiny job is expected to be killed for its memory, and is sent for its allocation alone."""
    is_tiny = 0 < (job.request.mem_per_gpu or 0) * (job.request.gpu_count or _TINY_MEMORY) < _TINY_MEMORY
    if job.was_killed_for_memory and not is_tiny:
        problem = f"the site's cgroups killed job {job.allocation.job_id} for its memory before it reported"
        raise NoEvidence(problem, Cause.KILLED_FOR_MEMORY)
