"""Follows a cluster after an operation, until all that the operation set off has happened."""

from __future__ import annotations

import time
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Callable

from grescheck.errors import Cause, NoEvidence
from grescheck.histories.jobs import OwnJob
from grescheck.model import operations as op
from grescheck.model.cluster import Cluster
from grescheck.model.history import GpuSockets, Member, Moment, Out, Record, Reservation
from grescheck.model.job import Job
from grescheck.model.scope import Scope
from grescheck.model.snapshot import Snapshot
from grescheck.model.states import JobState
from grescheck.rules.preconditions import is_possible
from grescheck.rules.room_now import overdue
from grescheck.slurm import history_records
from grescheck.slurm.console import Console
from grescheck.slurm.snapshot import read_snapshot_of
from grescheck.target.connection import Connection

_AT_REST = (JobState.PENDING, JobState.RUNNING, JobState.SUSPENDED)
_PASSES_TO_START = 4  # of the scheduler, which count whatever the machine's load
_BETWEEN_PREEMPTIONS = 45  # seconds; for one job, Slurm preempts again only after KillWait and MessageTimeout


@dataclass(frozen=True)
class Pace:
    """In seconds."""

    longest_pause: float  # between readings
    for_the_scheduler: float  # to look at a job that need not start
    for_a_start: float  # of a job that fits, if the scheduler does not look at it
    for_a_change: float  # such as the end of a completing job


class Watch:
    def __init__(self, scope: Scope, connection: Connection, pace: Pace, sees_all_jobs: bool, is_plain: bool) -> None:
        """`is_plain` is for a sandbox in which nothing writes free text."""
        self._scope, self._connection, self._pace = scope, connection, pace
        self._sees_all_jobs, self._console = sees_all_jobs, Console(connection.client) if is_plain else None
        self.cluster: Cluster = scope.cluster  # with the hardware that is configured now
        self.nodes: set[str] = set()  # those that are read
        self.jobs: dict[str, OwnJob] = {}
        self.held: set[str] = set()
        self.suspended: set[str] = set()
        self.reservations: dict[str, Reservation] = {}
        self.taken_out: dict[str, Out] = {}
        self.gpu_sockets: dict[str, GpuSockets] = {}
        self.nodes_with_ranges: frozenset[str] = frozenset()
        self.said_to_fit = ""  # a job's label
        self.next_operation: op.Operation | None = None
        self.started: list[Job] = []  # those that have yet to be judged
        self.shorten_delay: Callable[[OwnJob], None] = lambda _: None
        self.scheduler_passed = False  # whether it has looked at the overdue jobs, and left them
        self._records: dict[int, Record] = {}

    def close(self) -> None:
        if self._console:
            self._console.close()

    def read(self, carefully: bool = False) -> Moment:
        snapshot = self._connection.patiently(lambda: self._snapshot(carefully))
        members = {
            label: Member(
                job.submission.launcher,
                self._scope.effective_requests(job.submission)[0],
                self._records[job.job_id],
                label in self.held,
                label in self.suspended,
                tuple(step for _, step in job.steps),
                job.before_shrinking,
                label == self.said_to_fit,
            )
            for label, job in self.jobs.items()
        }
        reservations, taken_out = dict(self.reservations), dict(self.taken_out)
        return Moment(snapshot, members, reservations, taken_out, dict(self.gpu_sockets), self.nodes_with_ranges)

    def settle(self, is_done: Callable[[Moment], bool], may_free: bool, extra_seconds: float = 0) -> Moment:
        """With `may_free`, the scheduler gets a look at each pending job, so that it can make its mistakes."""
        began, pace = time.monotonic(), self._pace
        quiet_since, delayed_since = began, dict[str, float]()
        passes: dict[str, set[str]] = defaultdict(set)
        while True:
            now, clock = self.read(), time.monotonic()
            unsettled = self._tend(now, delayed_since) or ("" if is_done(now) else "the operation has no effect")
            waiting = [label for label, job in now.jobs.items() if job.may_start]
            if unsettled:
                quiet_since = clock
                passes.clear()
                if clock - began > pace.for_a_change + extra_seconds + (150 if delayed_since else 0):
                    if not is_done(now):
                        return now  # for the rules to report
                    raise NoEvidence(f"{unsettled} after {clock - began:.0f} s", Cause.JOB_STAYS)
            else:
                for label in waiting:
                    passes[label].add(now.jobs[label].record.last_considered)
                looks, waited = min((len(passes[label]) - 1 for label in waiting), default=0), clock - quiet_since
                self.scheduler_passed = looks >= _PASSES_TO_START
                if late := overdue(now) or _needed_for(self.next_operation, now):
                    may_preempt_again = waited < _BETWEEN_PREEMPTIONS and _may_preempt_again(late, now)
                    if may_preempt_again:  # its victims still need their time to end
                        extra_seconds = max(extra_seconds, clock - began)
                    if (self.scheduler_passed or waited > pace.for_a_start) and not may_preempt_again:
                        return now
                elif not (waiting and may_free) or looks or waited > pace.for_the_scheduler:
                    return now
            shortest = 0.03 if unsettled else 0.2
            self._connection.pause(min(shortest + (clock - began) / 2, pace.longest_pause))

    def _tend(self, now: Moment, delayed_since: dict[str, float]) -> str:
        """Collects the reports of jobs that have started. Returns what is still under way."""
        unsettled = ""
        holding = {job.job_id: job.state for job in now.snapshot.jobs}
        for label, member in now.jobs.items():
            job, state, name = self.jobs[label], member.state, f"job {self.jobs[label].job_id}"
            if state.is_over:
                job.end_steps(0)
            elif state not in _AT_REST or holding.get(job.job_id, JobState.PENDING) != state:
                unsettled = f"{name} is still {state}"
            elif state is JobState.PENDING:
                if label in self.suspended:  # a suspended job that is requeued is held
                    self.held.add(label)
                if job.awaited_since:
                    job.forget_its_run()
                    self.suspended.discard(label)
                if member.is_delayed and not member.is_held:
                    unsettled = f"{name} still waits for its BeginTime"
                    # A node refuses a job that starts in the second in which it ended there.
                    if time.monotonic() - delayed_since.setdefault(label, time.monotonic()) > 1.05:
                        self.shorten_delay(job)
            elif state is JobState.RUNNING and job.judged_run != member.record.restarts:
                if evidence := job.report(self._connection, member.allocation):
                    job.judged_run = member.record.restarts
                    self.started.append(Job(job.submission, (member.request,), self.cluster, evidence))
                else:
                    unsettled = f"{name} has not reported"
        return unsettled

    def _is_live(self, job_id: int) -> bool:
        """The controller may have forgotten any other."""
        return not (job_id in self._records and self._records[job_id].allocation.state.is_over)

    def _snapshot(self, carefully: bool) -> Snapshot:
        client = self._connection.client
        ids = [job.job_id for job in self.jobs.values()]
        found = (
            history_records.read_all_at_once(self._console, self.cluster) if self._console and not carefully else None
        )
        if found and found[1].keys() >= set(filter(self._is_live, ids)) and len(found[0].nodes) >= len(self.nodes):
            snapshot, records = found
            self._records.update(records)
        else:
            self._records.update(history_records.read_records(client, list(filter(self._is_live, ids))))
            self.nodes.update(name for each in ids for name in self._records[each].allocation.node_list)
            snapshot = read_snapshot_of(client, self.cluster, self._sees_all_jobs, self.nodes)
        known = self.cluster.nodes_by_name
        return replace(snapshot, nodes=tuple(node for node in snapshot.nodes if node.name in known))


def _needed_for(operation: op.Operation | None, now: Moment) -> list[str]:
    """The job that has yet to start for it. No rule may demand that start, and it may take the backfill scheduler."""
    if not operation or isinstance(operation, op.Submit) or is_possible(operation, now):
        return []
    return [label for label, job in now.jobs.items() if label == op.job_of(operation) and job.may_start]


def _may_preempt_again(labels: list[str], now: Moment) -> bool:
    """Only a job that has ended or was requeued can have been a victim of an earlier round."""
    if not any(job.state.is_over or job.record.restarts for job in now.jobs.values()):
        return False
    return any(now.may_preempt(now.jobs[label].request, job) for label in labels for job in now.snapshot.jobs)
