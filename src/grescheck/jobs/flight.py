"""One job from submission to evidence: it waits, tells a refusal from a mishap, and leaves nothing behind."""

from __future__ import annotations

import contextlib
import dataclasses
import signal
import time
from dataclasses import dataclass

from grescheck.errors import GrescheckError, NoEvidence
from grescheck.jobs.absences import rule_out_lost_nodes, waits_for_nodes_to_register
from grescheck.jobs.lanes import Lane
from grescheck.jobs.routing import require_unmoved
from grescheck.jobs.stuck import StuckWatch
from grescheck.model import hostlist
from grescheck.model.evidence import Allocation, Evidence, Outcome, Step
from grescheck.model.job import Job
from grescheck.model.request import Request
from grescheck.model.scope import Scope
from grescheck.model.submission import Submission
from grescheck.slurm import messages, observers, probe
from grescheck.slurm.client import user_name
from grescheck.slurm.jobrecord import show_job
from grescheck.slurm.launchers import BatchLaunch, Launch, PipedLaunch, Ticket
from grescheck.slurm.queue import Entry, step_count
from grescheck.slurm.transcript import evidence_of

_MAX_SENDS_IN_OUTAGES = 4
_STUCK_AFTER = 2.5  # seconds; a sandbox's schedulers pass every second
_QUICKER_THAN_A_PERSON = 10


class TurnedAway(NoEvidence):
    """By the site's policy, which says nothing about the arithmetic."""


class QueueTimeout(NoEvidence):
    pass


@dataclass(frozen=True)
class Timing:
    queue_timeout: float
    running: float  # from the job's start until it has reported
    look_interval: float
    on_idle_cluster: bool  # nothing else runs, so waiting for resources is an answer


class Flight:
    def __init__(self, submission: Submission, scope: Scope, lane: Lane, ticket: Ticket, timing: Timing) -> None:
        self.submission, self.name = submission, ticket.name
        self.requests = scope.effective_requests(submission)
        self.waiting_for = ""  # the pending reason, for the progress line
        self.nodes: set[str] = set()  # every node that it was ever given
        self.is_over = False
        self._scope, self._lane, self._ticket, self._timing = scope, lane, ticket, timing
        self._launch: Launch | None = None
        self._sends = 0
        self._stuck_watch: StuckWatch | None = None

    def send(self) -> None:
        self._lane.pause(0)
        self._lane.check_alive()
        self._lane.has_had_jobs = True
        self._lane.queue.watch(self.name)
        if self._launch:
            self._launch.close()
        launch = self._new_launch()
        launch.start()
        self._launch, self._sent = launch, time.monotonic()
        self._sends += 1

    def wait(self, until_pending: bool = False, alone: bool = True) -> Job:
        """Returns once the job has reported and is holding, or it is clear that it will not run."""
        self._deadline = time.monotonic() + self._timing.queue_timeout
        self._running_since: float | None = None
        self._blocked_since: float | None = None
        interval = self._timing.look_interval
        next_look = time.monotonic() + (0.2 if until_pending else max(interval, 1.3))
        while True:
            self._lane.pause(0)
            self.launch.poll(0.1)
            evidence = None
            if self.launch.has_reported and self.launch.job_id and self.launch.status is None:
                evidence = self._capture()
            elif self.launch.status is not None:
                evidence = self._explain_exit()
            elif time.monotonic() >= min(next_look, self._deadline):
                evidence = self._look(until_pending, alone and self._timing.on_idle_cluster)
                # The longer a job has waited, the less often the controller is asked.
                next_look = time.monotonic() + min(interval + (time.monotonic() - self._sent) / 20, 10 * interval)
            if evidence:
                self.waiting_for = ""
                return self._job(evidence)

    def finish(self, job: Job) -> Job:
        """Lets a job that is holding end, and returns it with all that it printed."""
        if not job.ran or self.is_over or not self.launch.has_reported:
            return job
        try:
            self.end("success")
        except NoEvidence:
            if self.submission.launcher == "srun":
                raise
            return job  # its script had reported in full; close() cancels it
        evidence = evidence_of(self.launch, job.evidence.allocations)
        return self._job(dataclasses.replace(evidence, observations=job.evidence.observations))

    def end(self, how: str) -> None:
        """By `success`, `failure`, `scancel` or `interrupt`, which is Ctrl-C until srun gives in."""
        if how == "scancel":
            self._lane.client.run("scancel", f"--user={user_name()}", str(self.launch.job_id))
        elif how == "interrupt":
            self.launch.signal(signal.SIGINT)
        else:
            self._lane.patiently(lambda: self.launch.release(fail=how == "failure"))
        deadline = time.monotonic() + self._lane.patience
        # salloc outlives its allocation, and sbatch leaves no process to wait for.
        while self.launch.status is None and (how in ("success", "failure") or self.submission.launcher == "srun"):
            self._lane.pause(0)
            self.launch.poll(0.1)
            if how == "interrupt":  # srun now and then takes the second for a first
                self._lane.pause(0.1)
                self.launch.signal(signal.SIGINT)
            if time.monotonic() > deadline:
                raise NoEvidence(f"job {self.launch.job_id} did not end: {self._said()}")
        self.is_over = True

    def require_still_running(self) -> None:
        states = {entry.state for entry in self._entries(0)} or {"gone"}
        if lost := sorted(states - {"RUNNING"}):
            raise NoEvidence(f"job {self.launch.job_id} was {lost[0]} while the check counted on what it held")

    def close(self) -> None:
        if self._launch:
            if not self.is_over:
                with contextlib.suppress(GrescheckError):  # the run's last sweep tries again
                    self._cancel()
            self._launch.close()
        self._lane.queue.forget(self.name)
        self.is_over = True

    @property
    def launch(self) -> Launch:
        assert self._launch
        return self._launch

    def _new_launch(self) -> Launch:
        if self.submission.terminal:
            from grescheck.slurm.terminal import TerminalLaunch  # pexpect is slow to import

            return TerminalLaunch(self.submission, self._lane.client, self._ticket)
        kind = BatchLaunch if self.submission.launcher == "sbatch" else PipedLaunch
        return kind(self.submission, self._lane.client, self._ticket)

    def _cancel(self) -> None:
        """Never by TERM, which a waiting srun can take for a failed call, and then submits its job again."""
        if not self.launch.job_id:
            self.launch.signal(signal.SIGKILL)  # or it could submit after we have looked for its job
        self._lane.check_alive()
        chosen = str(self.launch.job_id or f"--name={self.name}")
        self._lane.client.run("scancel", f"--user={user_name()}", chosen)

    def _job(self, evidence: Evidence) -> Job:
        self.nodes.update(name for allocation in evidence.allocations for name in allocation.node_list)
        if unknown := self.nodes - self._scope.cluster.nodes_by_name.keys():
            raise NoEvidence(f"the job got {hostlist.fold(unknown)}, which the cluster lacked when the run began")
        job = Job(self.submission, self.requests, self._scope.cluster, evidence)
        require_unmoved(job, self._scope.policy)
        if job.refused or evidence.outcome is Outcome.STUCK:
            rule_out_lost_nodes(self.requests, self._scope, self._lane, no_older_than=0.1)
        return job

    def _said(self) -> str:
        return self.launch.messages or "no message"

    def _entries(self, no_older_than: float) -> list[Entry]:
        since = max(self._sent, time.monotonic() - no_older_than)
        entries = self._lane.patiently(lambda: self._lane.queue.entries(self.name, since))
        self.nodes.update(name for entry in entries for name in entry.nodes)
        return entries

    def _record(self, job_id: int | None) -> tuple[Allocation, ...]:
        return self._lane.patiently(lambda: show_job(self._lane.client, job_id or 0))

    def _capture(self) -> Evidence:
        allocations = self._record(self.launch.job_id)
        if ended := next((each for each in allocations if each.state != "RUNNING"), None):
            if messages.OUT_OF_MEMORY.search(ended.state + self._said()):
                return Evidence(Outcome.KILLED, allocations, messages=self._said())
            raise NoEvidence(f"job {ended.job_id} was {ended.state} before its record could be read: {self._said()}")
        evidence = evidence_of(self.launch, allocations)
        if self.submission.observe:
            seen = observers.observe(self._lane.client, self._scope.cluster, allocations[0].job_id)
            return dataclasses.replace(evidence, observations=seen)
        return evidence

    def _explain_exit(self) -> Evidence | None:
        """The launcher gave up before the job had reported. None means that the job is on its way after all."""
        said = self._said()
        if messages.SUBMIT_LIMIT.search(said):
            self.waiting_for = "a submit limit"
            self._send_again(f"a submit limit kept the job out: {said}")
            return None
        if messages.OUTAGE.search(said):
            self._after_outage(said)
            return None
        if messages.POLICY.search(said):
            self.is_over = True
            raise TurnedAway(f"the site turned the job away: {said}")
        entries = self._entries(0) if self.submission.launcher != "sbatch" else []
        started = [entry for entry in entries if entry.nodes or entry.state == "COMPLETING"]  # which may list no node
        self.is_over = (self.launch.status or 0) >= 0
        if started:
            return self._explain_early_end(min(started, key=lambda entry: entry.job_id))
        if messages.WAS_ALLOCATED.search(said):
            raise NoEvidence(f"the job was allocated, but its record is gone: {said}")
        if messages.DISTURBANCE.search(said) or not self.is_over or not self.launch.status:
            raise NoEvidence(f"the job was ended before it ran: {said}")
        if waits_for_nodes_to_register(self.requests, self._scope, self._lane):
            self.is_over = False
            self._send_again(f"the nodes did not register with the restarted controller: {said}")
            return None
        return Evidence(Outcome.REFUSED, messages=said)

    def _explain_early_end(self, entry: Entry) -> Evidence:
        said, allocations = self._said(), self._record(entry.job_id)
        if messages.OUT_OF_MEMORY.search(entry.state + said):
            return Evidence(Outcome.KILLED, allocations, messages=said)
        by_itself = self.submission.launcher == "srun" and self.launch.status and ("error" in said or "fatal" in said)
        if by_itself and entry.state not in ("NODE_FAIL", "PREEMPTED", "TIMEOUT", "BOOT_FAIL"):
            return evidence_of(self.launch, tuple(dataclasses.replace(each, nodes=()) for each in allocations))
        where = f" on {hostlist.fold(entry.nodes)}" if entry.nodes else ""
        raise NoEvidence(f"job {entry.job_id} was {entry.state}{where} before it reported: {said}")

    def _after_outage(self, said: str) -> None:
        """The request may have arrived all the same, so it is sent again only if the controller has no such job."""
        self._entries(0)
        self._lane.pause(2)  # for the controller to work through what reached it meanwhile
        entries = self._entries(0)
        if entries and isinstance(self.launch, BatchLaunch):
            self.launch.adopt(min(entry.job_id for entry in entries))
        elif entries or self._sends >= _MAX_SENDS_IN_OUTAGES:
            raise NoEvidence(f"an outage cut the job off: {said}")
        else:
            self.send()

    def _send_again(self, otherwise: str) -> None:
        if time.monotonic() > self._deadline:
            self.is_over = True
            raise QueueTimeout(otherwise)
        waited = self._timing.queue_timeout - (self._deadline - time.monotonic())
        self._lane.pause(min(self._timing.look_interval + waited / 2, 30))
        self._sends = min(self._sends, 1)
        self.send()

    def _look(self, until_pending: bool, on_idle_cluster: bool) -> Evidence | None:
        entries, now = self._entries(self._timing.look_interval), time.monotonic()
        pending = [entry for entry in entries if entry.state == "PENDING"]
        if isinstance(self.launch, BatchLaunch) and (over := next((each for each in entries if each.is_over), None)):
            return self._explain_early_end(over)
        evidence = None
        if entries and all(entry.state == "RUNNING" for entry in entries):
            evidence = self._while_running(entries, now)
        elif pending:
            evidence = self._while_pending(pending, until_pending, on_idle_cluster, now)
        if not evidence and now > self._deadline:
            if self._running_since:
                raise NoEvidence(f"the job started on {hostlist.fold(self.nodes)} and never reported: {self._said()}")
            state = self.waiting_for or (entries[0].state if entries else self._said())
            raise QueueTimeout(f"the job did not start within --queue-timeout={self._timing.queue_timeout:g}: {state}")
        return evidence

    def _while_running(self, entries: list[Entry], now: float) -> Evidence | None:
        self.waiting_for = ""
        if self._running_since is None:
            self._running_since, self._deadline = now, now + self._timing.running
        elif isinstance(self.launch, BatchLaunch) and not self.launch.shares_files:
            leaders = [each for each in self._record(self.launch.job_id) if not each.het_offset]
            self.launch.collect({each.array_task: (each.job_id, each.batch_host) for each in leaders})
        elif self.submission.launcher == "srun" and not probe.job_id_in(self.launch.output):
            if any(entry.reason == "Prolog" for entry in entries):
                self._running_since = now
            # srun waits for ever for a step that its own job cannot hold, and --immediate would also bound the queue.
            elif now - self._running_since > self._ticket.step_patience and step_count(
                self._lane.client, entries
            ) < len(entries):
                said = f"{self.launch.messages}\nerror: no step was created in {self._ticket.step_patience} s"
                allocations = self._record(min(entry.job_id for entry in entries))
                return Evidence(
                    Outcome.RAN, allocations, (Step(Request(), 1, (), said),) * len(allocations), messages=said
                )
        return None

    def _while_pending(
        self, pending: list[Entry], until_pending: bool, on_idle_cluster: bool, now: float
    ) -> Evidence | None:
        reason = next((entry.reason for entry in pending if entry.reason != "None"), "None")
        # Without a database, 24.05 shows a job that waits for resources as InvalidAccount and None by turns.
        if reason == "InvalidAccount" and not self._scope.cluster.settings.accounting:
            reason = "Resources"
        self.waiting_for, outcome = reason, None
        was_passed_over = self._timing.on_idle_cluster and now - self._sent > 4 * _STUCK_AFTER
        if until_pending and (reason not in ("None", "BeginTime") or was_passed_over):
            outcome = Outcome.WAITING
        # Slurm holds a job itself when it finds no way to lay it out. No person is that quick.
        elif messages.NEVER_FITS.search(reason) or (
            reason == "JobHeldAdmin" and now - self._sent < _QUICKER_THAN_A_PERSON
        ):
            outcome = Outcome.HELD
        elif messages.HELD_BY_POLICY.search(reason):
            raise TurnedAway(f"the site holds the job: {reason}")
        elif messages.NO_RESOURCES.search(reason):
            self._blocked_since = self._blocked_since or now
            if messages.NODES_MISSING.search(reason):
                rule_out_lost_nodes(
                    self.requests, self._scope, self._lane, no_older_than=10 * self._timing.look_interval, can_wait=True
                )
            if now - self._blocked_since > _STUCK_AFTER and (on_idle_cluster or self._has_a_known_defect(pending)):
                outcome = Outcome.STUCK
        return self._evidence_of_pending(pending, outcome, reason) if outcome else None

    def _has_a_known_defect(self, pending: list[Entry]) -> bool:
        if self._scope.sandbox:  # where a job waits only for others of its own scenario
            return False
        if not self._stuck_watch and (evidence := self._evidence_of_pending(pending, Outcome.STUCK, "Resources")):
            as_if_stuck = Job(self.submission, self.requests, self._scope.cluster, evidence)
            self._stuck_watch = StuckWatch(as_if_stuck, self._lane, self._timing.queue_timeout)
        return bool(self._stuck_watch and self._stuck_watch.is_stuck(self.waiting_for))

    def _evidence_of_pending(self, pending: list[Entry], outcome: Outcome, reason: str) -> Evidence | None:
        """None if it has started meanwhile."""
        allocations = self._record(min(entry.job_id for entry in pending))
        if any(each.state != "PENDING" for each in allocations):
            return None
        return Evidence(
            outcome, tuple(dataclasses.replace(each, reason=reason) for each in allocations), messages=self._said()
        )
