"""Runs the selected checks' jobs ahead of the checks, up to a cap. Equal requests share one job."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Callable

from grescheck.errors import NoEvidence, UsageError
from grescheck.jobs.bench import Bench, wait_until_gone
from grescheck.jobs.cleanup import cancel_jobs
from grescheck.jobs.company import Company
from grescheck.jobs.flight import Flight, QueueTimeout, Timing
from grescheck.jobs.lanes import ControllerDied, Lane
from grescheck.jobs.ledger import Ledger
from grescheck.jobs.pacing import Pacer, always_queues
from grescheck.jobs.preflight import require_no_preemption
from grescheck.jobs.routing import Moved
from grescheck.jobs.sizing import minutes_of, plain_job
from grescheck.jobs.target import Target
from grescheck.model.evidence import Evidence, Outcome
from grescheck.model.job import Job
from grescheck.model.submission import Submission
from grescheck.rules.admission import Decision, admit
from grescheck.rules.hazards import hazard
from grescheck.rules.outcome import what_happened
from grescheck.slurm.discovery import personal_defaults
from grescheck.slurm.launchers import Ticket


@dataclass
class Work:
    """What one job or scenario came to."""

    jobs: list[Job] = field(default_factory=list)
    error: BaseException | None = None
    bench: Bench | None = None
    began: float = field(default_factory=time.time)
    ended: float = field(default_factory=time.time)


class Pool:
    def __init__(self, target: Target) -> None:
        target.stop.clear()
        self._not_sent_with = require_no_preemption(target)
        if not target.is_sandbox and (file := personal_defaults(target.client)):
            raise UsageError(f"no job was sent, because {file} would add options to each. Move it aside for the run.")
        self.target, self.scope = target, target.scope
        self.ledger = Ledger(self.scope.cluster.name, target.sandbox.folder / "runs" if target.sandbox else None)
        self.nodes_used: set[str] = set()
        self.jobs_sent = 0
        self.left_behind = ""
        self.is_closed = False
        self._executor = ThreadPoolExecutor(target.max_jobs, thread_name_prefix="job")
        self._pacer = Pacer(sum(node.free_gpus for node in self.scope.nodes))
        self._futures: list[Future[Work]] = []
        self._by_submission: dict[tuple[str, Submission], Future[Work]] = {}
        self._benches: set[Bench] = set()
        self._controls: dict[tuple[str, str | None], str] = {}  # why a plain job does not run; empty if one did
        self._control_lock = threading.Lock()
        self._gave_up_on_busy_nodes = False
        self._timeouts_in_a_row = 0
        self._moved_to: list[str] = []  # partitions to which the site has moved a job of ours

    def job(self, submission: Submission) -> Future[Work]:
        """For a submission that the scope has confined."""
        key = (str(submission), submission)  # 1G and 1024 are equal, but not the same request
        if key not in self._by_submission:
            action = functools.partial(self._one_job, submission)
            self._by_submission[key] = self.scenario(action, submission.launcher, self.target.is_sandbox)
        return self._by_submission[key]

    def scenario(self, action: Callable[[Bench], object], launcher: str, alone: bool) -> Future[Work]:
        """With `alone`, none of our other jobs is on that cluster meanwhile."""
        self._futures.append(future := self._executor.submit(self._work, action, launcher, alone))
        return future

    def place_in_line(self, submission: Submission | None) -> int:
        """Jobs that must wait, for the scheduler or for other people's, go last, so that they hold up none of ours."""
        if not submission or self.target.is_sandbox:
            return 0
        return 2 if self._needs_busy_resources(submission) else int(always_queues(submission))

    def _needs_busy_resources(self, submission: Submission) -> bool:
        """Whether it could run, but not in what other jobs left free when the run began."""
        cluster = self.scope.cluster
        if cluster.what_is_free is cluster:
            return False
        requests = self.scope.effective_requests(submission)
        idle, now = (
            admit(requests, each).decision is Decision.MUST_BE_REFUSED for each in (cluster, cluster.what_is_free)
        )
        return now and not idle

    def progress(self) -> str:
        reasons = Counter(
            flight.waiting_for for bench in self._benches.copy() for flight in bench.flights if not flight.is_over
        )
        waiting = ", ".join(
            f"{count} {f'pending ({reason})' if reason else 'under way'}" for reason, count in reasons.items()
        )
        done = sum(future.done() for future in self._futures)
        return f"{done} of {len(self._futures)} done; {waiting or 'starting'}"

    def close(self) -> None:
        """Cancels all that is outstanding."""
        self.is_closed = True
        self.target.stop.set()
        self._executor.shutdown(cancel_futures=True)
        self.target.stop.clear()
        for lane in self.target.lanes.all:
            try:
                if lane.has_had_jobs:
                    cancel_jobs(lane.client, self.ledger.owns)
            except NoEvidence as error:
                self.left_behind = f"jobs may be left; run `grescheck cleanup` once the controller answers ({error})"
        self.ledger.close(jobs_are_gone=not self.left_behind)

    def _work(self, action: Callable[[Bench], object], launcher: str, alone: bool) -> Work:
        work = Work()
        try:
            with self.target.lanes.take(alone) as lane:
                if alone and lane.has_had_jobs:
                    wait_until_gone(lane, self.ledger.owns)
                company = Company(lane, self.ledger.owns) if alone and not self.target.is_sandbox else None
                most_jobs = 64 if self.target.is_sandbox else self.target.max_jobs
                bench = work.bench = Bench(
                    self.scope, launcher, lane, functools.partial(self._flight, lane, alone), most_jobs
                )
                work.jobs = bench.jobs
                self._benches.add(bench)
                try:
                    try:
                        bench.perform(action, company)
                    finally:
                        bench.close()
                        self._require_controls(bench)
                finally:
                    self._benches.discard(bench)
                    self.nodes_used.update(bench.nodes_used)
                    bench.flights.clear()
        except BaseException as error:  # the check that awaits this work raises it
            work.error = error
            self._moved_to += error.partitions if isinstance(error, Moved) else []
        work.ended = time.time()
        return work

    def _one_job(self, submission: Submission, bench: Bench) -> None:
        busy = self._needs_busy_resources(submission)
        if busy and self._gave_up_on_busy_nodes:
            raise NoEvidence("not sent: other jobs hold what it needs, and a job like it has already timed out")
        if self._timeouts_in_a_row >= 2 * self.target.max_jobs:
            raise NoEvidence(f"not sent: the last {2 * self.target.max_jobs} jobs all timed out in the queue")
        try:
            with contextlib.nullcontext() if self.target.is_sandbox else self._pacer.turn(submission):
                bench.queue_confined(submission) if submission.requests[0].hold else bench.run_confined(submission)
        except ControllerDied:
            requests = self.scope.effective_requests(submission)
            bench.note(Job(submission, requests, self.scope.cluster, Evidence(Outcome.CRASHED)))
        except QueueTimeout:
            self._gave_up_on_busy_nodes |= busy
            self._timeouts_in_a_row += 1
            raise
        self._timeouts_in_a_row *= not bench.jobs[-1].ran

    def _flight(self, lane: Lane, alone: bool, submission: Submission) -> Flight:
        if why := self._not_sent_with.get(submission.launcher):
            raise NoEvidence(why)
        for request in submission.requests:
            if not self.target.is_sandbox and (danger := hazard(request, self.scope.cluster)):
                raise NoEvidence(f"not sent, because {danger}; try it with --target sandbox")
            expected = self.scope.policy.partitions_for(submission.launcher, request.partition or "")
            for partition in dict.fromkeys(expected + self._moved_to):
                if risk := self.target.preemption_risk(partition or None, request.qos):
                    raise NoEvidence(risk)
        sandbox, queue_timeout = self.target.is_sandbox, self.target.queue_timeout
        patience = 5 if sandbox else 30
        minutes = minutes_of(submission, self.target)
        ticket = Ticket(self.ledger.next_name(), self.scope.cluster.name, minutes, patience, self.ledger.folder)
        if self.target.sandbox:  # a job that is killed with it cannot remove its report
            ticket = replace(ticket, folder_on_nodes=self.target.sandbox.folder)
        steps = len(submission.components) + len(submission.steps)
        running = max(queue_timeout, 10) + patience * steps + submission.payload_timeout
        self.jobs_sent += 1
        return Flight(
            submission,
            self.scope,
            lane,
            ticket,
            Timing(queue_timeout, running, 0.4 if sandbox else 1, sandbox and alone),
        )

    def _require_controls(self, bench: Bench) -> None:
        """A refusal means something only where a plain job would have run."""
        for job in list(bench.jobs):
            key = (job.launcher, job.request.partition)
            if job.ran:
                self._controls[key] = ""
            elif job.refused:
                with self._control_lock:
                    if key not in self._controls:
                        self._controls[key] = self._control(bench, *key)
                if self._controls[key]:
                    bench.jobs.clear()
                    raise NoEvidence(f"even a plain GPU job does not run with {job.launcher}: {self._controls[key]}")

    def _control(self, bench: Bench, launcher: str, partition: str | None) -> str:
        try:
            job = bench.run_confined(plain_job(self.scope, launcher, partition))
        except QueueTimeout:
            return ""  # it was accepted
        bench.jobs.pop()
        return what_happened(job) if job.refused else ""
