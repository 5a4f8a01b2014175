"""What a check that needs several jobs works with. Every job that it runs is held to every rule."""

from __future__ import annotations

import time
from typing import Callable

from grescheck.errors import NoEvidence, NotApplicable
from grescheck.jobs.company import Company
from grescheck.jobs.flight import Flight
from grescheck.jobs.lanes import Lane
from grescheck.model.cluster import Node
from grescheck.model.evidence import Allocation
from grescheck.model.job import Job
from grescheck.model.request import Request
from grescheck.model.scope import Scope
from grescheck.model.submission import Submission, as_submission
from grescheck.rules.admission import admit
from grescheck.slurm.discovery import discover_nodes
from grescheck.slurm.jobrecord import show_job
from grescheck.slurm.queue import my_jobs

_TINY_MEMORY = 100


class Handle:
    """A job that is still in the queue or holding its resources."""

    def __init__(self, bench: Bench, flight: Flight, job: Job) -> None:
        self._bench, self._flight, self.job = bench, flight, job

    def wait(self) -> Job:
        """Until a pending job has started."""
        self.job = self._bench.note(self._flight.wait(alone=self._bench.active_jobs == 1))
        return self.job

    def shrink_to(self, node: str) -> Allocation:
        """Gives up the job's other nodes, and returns its record after that."""
        client, job_id = self._bench.lane.client, self.job.allocation.job_id
        update = ("scontrol", "update", f"JobId={job_id}", f"NodeList={node}")
        # scontrol leaves scripts for the job's variables in its working directory; the run's folder goes in any case.
        client.output("sh", "-c", 'cd "$0" && exec "$@"', str(self._flight.launch.ticket.folder), *update)
        return self._bench.lane.patiently(lambda: show_job(client, job_id))[0]

    def require_not_lost(self) -> None:
        """To someone's scancel, to preemption or to its time limit."""
        if self.job.ran and not self._flight.is_over:
            self._flight.require_still_running()

    def end(self, how: str = "success") -> None:
        """By `success`, `failure`, `scancel` or `interrupt`. Returns once the job has left the queue."""
        self.require_not_lost()
        self._flight.end(how)
        wait_until_gone(self._bench.lane, self._flight.name.__eq__)


class Bench:
    def __init__(
        self, scope: Scope, launcher: str, lane: Lane, new_flight: Callable[[Submission], Flight], most_jobs: int
    ) -> None:
        self.scope, self.launcher, self.lane = scope, launcher, lane
        self.jobs: list[Job] = []
        self.logs: dict[str, str] = {}  # files for the results folder, by name
        self.gpus_proven: dict[str, list[int]] = {}  # by node; for the sweep's count
        self.gpus_failed: dict[str, list[int]] = {}
        self.flights: list[Flight] = []
        self._new_flight, self._most_jobs = new_flight, most_jobs
        self._handles: list[Handle] = []

    def perform(self, action: Callable[[Bench], object], company: Company | None = None) -> None:
        """Neither a pass nor a failed assertion counts if a holding job was lost, or `company` came to our nodes."""
        try:
            action(self)
        except AssertionError:
            self._require_undisturbed(company)
            raise
        self._require_undisturbed(company)

    def run(self, job: Request | Submission) -> Job:
        """Runs a job to its end, or until it is clear that it will not run."""
        return self.run_confined(self._confined(job))

    def run_confined(self, submission: Submission) -> Job:
        flight = self._send(submission)
        try:
            return self.note(flight.finish(flight.wait(alone=self.active_jobs == 1)))
        finally:
            flight.close()

    def start(self, job: Request | Submission) -> Handle:
        """Starts a job, which then holds its resources."""
        submission = self._confined(job)
        admit(self.scope.effective_requests(submission), self.scope.cluster).require_room()
        flight = self._send(submission)
        handle = self._handle(flight, flight.wait(alone=self.active_jobs == 1))
        assert handle.job.ran, f"the job did not run: {handle.job.evidence.messages}"
        return handle

    def queue(self, job: Request | Submission) -> Handle:
        """Submits a job, and returns as soon as Slurm has said why it waits, or it has run or been refused."""
        return self.queue_confined(self._confined(job))

    def queue_confined(self, submission: Submission) -> Handle:
        flight = self._send(submission)
        return self._handle(flight, flight.wait(until_pending=True))

    def node_now(self, name: str) -> Node:
        return self.lane.patiently(lambda: discover_nodes(self.lane.client, name))[0]

    def nodes_now(self) -> tuple[Node, ...]:
        return self.lane.nodes_now(0)

    def note(self, job: Job) -> Job:
        self.jobs.append(job)
        # A tiny job is expected to be killed, and is there for its allocation alone.
        is_tiny = 0 < (job.request.mem_per_gpu or 0) * (job.request.gpu_count or _TINY_MEMORY) < _TINY_MEMORY
        if job.was_killed_for_memory and not is_tiny:
            raise NoEvidence(f"the site's cgroups killed job {job.allocation.job_id} for its memory before it reported")
        return job

    @property
    def active_jobs(self) -> int:
        return sum(not flight.is_over for flight in self.flights)

    @property
    def nodes_used(self) -> set[str]:
        return {name for flight in self.flights for name in flight.nodes}

    def close(self) -> None:
        for flight in reversed(self.flights):
            flight.close()

    def _handle(self, flight: Flight, job: Job) -> Handle:
        self._handles.append(handle := Handle(self, flight, self.note(job)))
        return handle

    def _require_undisturbed(self, company: Company | None) -> None:
        for handle in self._handles:
            handle.require_not_lost()
        if company:
            company.require_none_on(self.nodes_used)

    def _confined(self, job: Request | Submission) -> Submission:
        return self.scope.confine(as_submission(job).but(launcher=self.launcher))

    def _send(self, submission: Submission) -> Flight:
        if self.active_jobs >= self._most_jobs:
            raise NotApplicable(f"it needs more jobs at once than --max-jobs={self._most_jobs}")
        self.flights.append(flight := self._new_flight(submission))
        flight.send()
        return flight


def wait_until_gone(lane: Lane, is_meant: Callable[[str], bool]) -> None:
    """Until no job with such a name is pending, running or completing."""
    started = time.monotonic()
    while left := [entry for entry in lane.patiently(lambda: my_jobs(lane.client)) if is_meant(entry.name)]:
        waited = time.monotonic() - started
        if waited > lane.time_to_leave:
            raise NoEvidence(f"job {left[0].job_id} is still {left[0].state} after {lane.time_to_leave:g} s")
        lane.pause(min(0.03 + waited / 4, 2))
