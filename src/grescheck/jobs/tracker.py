"""Follows one job: does what the lifecycle says, and tells it what that showed. It leaves nothing behind."""

from __future__ import annotations

import contextlib
import functools
import signal
import time
from dataclasses import replace
from typing import Union

from msgspec import structs

from grescheck.errors import Cause, GrescheckError, NoEvidence
from grescheck.jobs import actions as do
from grescheck.jobs import seen as saw
from grescheck.jobs.crowding import require_idle_room
from grescheck.jobs.interference import Interference
from grescheck.jobs.lifecycle import JobSetup, Phase, Progress, advance
from grescheck.jobs.stuck import StuckWatch
from grescheck.model.evidence import Allocation, Evidence, NodeGrant, Outcome, Step
from grescheck.model.job import Job
from grescheck.model.request import Request
from grescheck.model.states import Ending, JobState, Launcher
from grescheck.model.submission import Submission
from grescheck.polling import poll
from grescheck.slurm import control, json_observers, messages, observers, probe
from grescheck.slurm.jobrecord import show_job
from grescheck.slurm.launchers import BatchLaunch, Launch, PipedLaunch, Ticket
from grescheck.slurm.queue import Entry, step_count
from grescheck.slurm.rest_launch import RestLaunch
from grescheck.slurm.transcript import evidence_of
from grescheck.target.connection import Connection

Answer = Union[saw.Seen, Evidence, None]  # evidence or None ends the wait


class Tracker:
    def __init__(
        self,
        submission: Submission,
        ticket: Ticket,
        setup: JobSetup,
        connection: Connection,
        interference: Interference,
    ) -> None:
        self.submission, self.ticket = submission, ticket
        self.progress = Progress(setup)
        self.nodes: set[str] = set()  # every node that it was ever given
        self._connection, self._interference = connection, interference
        self._cluster = interference.scope.cluster
        self._requests = interference.scope.effective_requests(submission)
        self._launch: Launch | None = None
        self._stuck_watch: StuckWatch | None = None

    @property
    def is_over(self) -> bool:
        return self.progress.phase is Phase.OVER

    def send(self) -> None:
        self._send(do.Send())
        self._advance(saw.Sent())

    def wait_for_arrival(self) -> None:
        """Returns once the controller has the job or has not taken it. `wait` reports what went wrong."""
        launch, setup = self.launch, self.progress.setup

        def is_settled() -> bool:
            if launch.job_id or not isinstance(self._listen(do.Listen()), saw.Nothing):
                return True
            return bool(messages.JOB_TABLE_FULL.search(launch.messages) or self.entries(0))

        poll(is_settled, setup.time_to_start, longest_pause=setup.look_interval, pause=self._connection.pause)

    def wait(self, until_pending: bool = False, alone: bool = True) -> Job:
        """Returns once the job has reported and is holding, or it is clear that it will not run."""
        evidence = self._follow(saw.Awaited(until_pending, alone))
        assert evidence
        return self._job(evidence)

    def finish(self, job: Job) -> Job:
        """Lets a job that is holding end, and returns it with all that it printed."""
        if not (job.ran and self.progress.phase is Phase.HOLDING):
            return job
        try:
            self.end(Ending.SUCCESS)
        except NoEvidence:
            if self.submission.launcher is Launcher.SRUN:
                raise
            return job  # its script had reported in full; close() cancels it
        evidence = evidence_of(self.launch, job.evidence.allocations)
        return self._job(replace(evidence, observations=job.evidence.observations))

    def end(self, ending: Ending) -> None:
        self._follow(saw.EndAsked(ending))

    def entries(self, no_older_than: float) -> list[Entry]:
        since = max(self.progress.sent, time.monotonic() - no_older_than)
        entries = self._connection.patiently(lambda: self._connection.queue.entries(self.ticket.name, since))
        self.nodes.update(name for entry in entries for name in entry.nodes)
        return entries

    def close(self) -> None:
        if self._launch:
            if not self.is_over:
                with contextlib.suppress(GrescheckError):  # the pool tries again when it closes
                    self._cancel()
            self._launch.close()
        self._connection.queue.forget(self.ticket.name)
        self.progress = structs.replace(self.progress, phase=Phase.OVER)

    @property
    def launch(self) -> Launch:
        assert self._launch
        return self._launch

    def _follow(self, answer: Answer) -> Evidence | None:
        while isinstance(answer, saw.Seen):
            answer = self._perform(self._advance(answer))
        return answer

    def _advance(self, seen: saw.Seen) -> do.Action:
        self.progress, action = advance(self.progress, seen, time.monotonic())
        return action

    @functools.singledispatchmethod
    def _perform(self, action: do.Action) -> Answer:
        raise NotImplementedError(action)

    @_perform.register(do.Send)
    def _send(self, action: do.Send) -> Answer:
        self._connection.pause(action.after)
        self._connection.check_alive()
        self._connection.has_had_jobs = True
        self._connection.queue.watch(self.ticket.name)
        if self._launch:
            self._launch.close()
        arguments = (self.submission, self._connection.client, self.ticket)
        is_posted = self.submission.through_rest
        launch = (
            RestLaunch(*arguments, self._connection.rest()) if is_posted else _launch_kind(self.submission)(*arguments)
        )
        launch.start()
        self._launch = launch
        return saw.Sent()

    @_perform.register(do.Adopt)
    def _adopt(self, action: do.Adopt) -> Answer:
        assert isinstance(self.launch, BatchLaunch)
        self.launch.adopt(action.job_id)
        return saw.Nothing()

    @_perform.register(do.Listen)
    def _listen(self, _: do.Listen) -> Answer:
        launch = self.launch
        self._connection.pause(0)
        if launch.status is None:
            launch.poll(0.1)
        if launch.status is not None:
            return saw.Exited(launch.status, launch.messages, launch.timed_out)
        return saw.Reported(launch.job_id) if launch.has_reported and launch.job_id else saw.Nothing()

    @_perform.register(do.ReadQueue)
    def _read_queue(self, action: do.ReadQueue) -> Answer:
        if action.after:
            self.entries(0)
            self._connection.pause(action.after)
        entries, launch = self.entries(0 if action.fresh else self.progress.setup.look_interval), self.launch
        has_output = launch.shares_files if isinstance(launch, BatchLaunch) else probe.job_id_in(launch.output)
        return saw.Listed(tuple(entries), launch.messages, bool(has_output))

    @_perform.register(do.FetchReports)
    def _fetch_reports(self, _: do.FetchReports) -> Answer:
        assert isinstance(self.launch, BatchLaunch)
        leaders = [each for each in self._record(self.launch.job_id) if not each.het_offset]
        self.launch.collect({each.array_task: (each.job_id, each.batch_host) for each in leaders})
        return saw.NoNews(self.launch.messages)

    @_perform.register(do.CountSteps)
    def _count_steps(self, action: do.CountSteps) -> Answer:
        count = self._connection.patiently(lambda: step_count(self._connection.client, action.job_ids))
        return saw.StepsCounted(action.job_ids, count, self.launch.messages)

    @_perform.register(do.ExamineWait)
    def _examine_wait(self, action: do.ExamineWait) -> Answer:
        if action.names_missing_nodes:
            nodes = self._connection.nodes_now(10 * self.progress.setup.look_interval)
            self._interference.require_nodes_to_wait_for(self._requests, nodes)
        if action.is_overdue and self._connection.occupancy:
            require_idle_room(self._requests, self._cluster, self._connection.nodes_at_rest)
        if action.is_stuck or (action.is_overdue and self._is_stuck_by_a_known_defect(action.job_id)):
            return saw.Stuck(action.job_id)
        return saw.NoNews(self.launch.messages)

    @_perform.register(do.CheckRegistration)
    def _check_registration(self, _: do.CheckRegistration) -> Answer:
        return saw.Registration(self._interference.awaits_registration(self._requests, self._connection))

    @_perform.register(do.End)
    def _end(self, action: do.End) -> Answer:
        if action.after:
            self._connection.pause(action.after)
        if action.ending is Ending.SCANCEL:
            self._cancel()
        elif action.ending is Ending.INTERRUPT:
            self.launch.signal(signal.SIGINT)
        else:
            self._connection.patiently(lambda: self.launch.release(fail=action.ending is Ending.FAILURE))
        return self._listen(do.Listen())

    @_perform.register(do.Capture)
    def _capture(self, _: do.Capture) -> Answer:
        allocations, said = self._record(self.launch.job_id), self.launch.messages
        if ended := next((each for each in allocations if each.state is not JobState.RUNNING), None):
            if ended.state is JobState.OUT_OF_MEMORY or messages.OUT_OF_MEMORY.search(said):
                return Evidence(Outcome.KILLED, allocations, messages=said)
            problem = f"job {ended.job_id} was {ended.state} before its record could be read"
            raise NoEvidence(f"{problem}: {said or 'no message'}", Cause.JOB_LOST, said)
        evidence = evidence_of(self.launch, allocations)
        if not self.submission.observe:
            return evidence
        client, wanted = self._connection.client, self.submission.observe
        if isinstance(wanted, str):
            seen = {
                wanted: json_observers.observe(wanted, client, self._connection.rest, self._cluster, allocations[0])
            }
        else:
            seen = observers.observe(client, self._cluster, allocations[0].job_id)
        return replace(evidence, observations=seen)

    @_perform.register(do.ConcludeRefused)
    def _conclude_refused(self, _: do.ConcludeRefused) -> Answer:
        return Evidence(Outcome.REFUSED, messages=self.launch.messages)

    @_perform.register(do.ConcludePending)
    def _conclude_pending(self, action: do.ConcludePending) -> Answer:
        allocations = self._record(action.job_id)
        if any(each.state is not JobState.PENDING for each in allocations):
            return saw.NoNews(self.launch.messages)
        with_reason = tuple(replace(each, reason=action.reason) for each in allocations)
        return Evidence(action.outcome, with_reason, messages=self.launch.messages)

    @_perform.register(do.ConcludeKilled)
    def _conclude_killed(self, action: do.ConcludeKilled) -> Answer:
        return Evidence(Outcome.KILLED, self._record(action.job_id), messages=self.launch.messages)

    @_perform.register(do.ConcludeFailedStep)
    def _conclude_failed_step(self, action: do.ConcludeFailedStep) -> Answer:
        records = self._record(action.job_id)
        ended = (replace(each, nodes=(), former_nodes=each.former_nodes or each.nodes) for each in records)
        return evidence_of(self.launch, tuple(ended))

    @_perform.register(do.ConcludeWithoutStep)
    def _conclude_without_step(self, action: do.ConcludeWithoutStep) -> Answer:
        allocations, said = self._record(action.job_id), self.launch.messages
        step = Step(Request(), 1, (), said, uncreated_after=self.progress.setup.step_patience)
        return Evidence(Outcome.RAN, allocations, (step,) * len(allocations), messages=said)

    @_perform.register(do.GiveUp)
    def _give_up(self, action: do.GiveUp) -> Answer:
        raise action.error

    @_perform.register(do.Stop)
    def _stop(self, _: do.Stop) -> Answer:
        return None

    def _cancel(self) -> None:
        """Never by TERM: a waiting srun can take that for a failed call, and submits its job again."""
        if not self.launch.job_id:
            self.launch.signal(signal.SIGKILL)  # or it could submit after we have looked for its job
        self._connection.check_alive()
        if self.launch.job_id:
            control.cancel(self._connection.client, [self.launch.job_id])
        else:
            control.cancel_by_name(self._connection.client, self.ticket.name)

    def _job(self, evidence: Evidence) -> Job:
        self.nodes.update(name for allocation in evidence.allocations for name in allocation.node_list)
        job = Job(self.submission, self._requests, self._cluster, evidence)
        self._interference.require_undisturbed(job, self.nodes, self._connection)
        return job

    def _record(self, job_id: int | None) -> tuple[Allocation, ...]:
        """Without the per-node lines unless the job is running, because a completing job's no longer show GRES."""
        found = self._connection.patiently(lambda: show_job(self._connection.client, job_id or 0))
        counted = (
            replace(each, nodes=self._counted(each.nodes), former_nodes=self._counted(each.former_nodes))
            for each in found
        )
        return tuple(each if each.state is JobState.RUNNING else replace(each, nodes=()) for each in counted)

    def _counted(self, grants: tuple[NodeGrant, ...]) -> tuple[NodeGrant, ...]:
        known = self._cluster.nodes_by_name
        return tuple(
            replace(each, cpus=known[each.name].cpus_among(each.cpu_ids)) if each.name in known else each
            for each in grants
        )

    def _is_stuck_by_a_known_defect(self, job_id: int) -> bool:
        if self._interference.scope.sandbox:  # there, it can only be waiting for other jobs of the same check
            return False
        if not self._stuck_watch:
            evidence = self._conclude_pending(do.ConcludePending(Outcome.STUCK, job_id, "Resources"))
            if not isinstance(evidence, Evidence):
                return False
            as_if_stuck = Job(self.submission, self._requests, self._cluster, evidence)
            self._stuck_watch = StuckWatch(as_if_stuck, self._connection, self.progress.setup.queue_timeout)
        return self._stuck_watch.is_stuck(self.progress.waiting_for)


def _launch_kind(submission: Submission) -> type[Launch]:
    if submission.terminal:
        from grescheck.slurm.terminal import TerminalLaunch  # pexpect is slow to import

        return TerminalLaunch
    return BatchLaunch if submission.launcher is Launcher.SBATCH else PipedLaunch
