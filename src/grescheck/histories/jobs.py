"""A history's own jobs and steps: their launchers, and the only ids that its commands can name."""

from __future__ import annotations

import contextlib
import time
from dataclasses import dataclass, field
from typing import Callable

from grescheck.errors import Cause, NoEvidence
from grescheck.model import evidence
from grescheck.model.evidence import Allocation, Evidence, Outcome
from grescheck.model.request import Request
from grescheck.model.states import Launcher
from grescheck.model.submission import Submission
from grescheck.polling import poll
from grescheck.slurm import control, probe
from grescheck.slurm.launchers import BatchLaunch, Launch, PipedLaunch, Ticket
from grescheck.slurm.queue import my_jobs
from grescheck.slurm.transcript import evidence_of
from grescheck.target.connection import Connection

_UNSHARED_AFTER = 2  # seconds without a report, after which we fetch it from the node


class _RequeuedLaunch(BatchLaunch):
    def forget_report(self) -> None:
        self._reports[""] = ""
        with contextlib.suppress(OSError):
            self._file("").write_text("")


@dataclass
class OwnJob:
    job_id: int
    submission: Submission  # with the changes that were made since
    ticket: Ticket
    launch: Launch | None
    steps: list[tuple[Launch, evidence.Step]] = field(default_factory=list)  # those that stay
    before_shrinking: Allocation | None = None
    judged_run: int = -1  # how often it had been requeued when its start was last judged
    awaited_since: float = 0  # of its report

    def report(self, connection: Connection, allocation: Allocation) -> Evidence | None:
        """None until the running job has reported."""
        if not (launch := self.launch):
            return Evidence(Outcome.RAN, (allocation,))
        self.awaited_since = self.awaited_since or time.monotonic()
        launch.poll(0)
        is_late = time.monotonic() - self.awaited_since > _UNSHARED_AFTER
        if isinstance(launch, BatchLaunch) and is_late and not launch.shares_files:
            launch.collect({"": (self.job_id, allocation.batch_host)})
        return evidence_of(launch, (allocation,)) if launch.has_reported else None

    def forget_its_run(self) -> None:
        self.end_steps(0)
        self.awaited_since, self.before_shrinking = 0, None
        if isinstance(self.launch, _RequeuedLaunch):
            self.launch.forget_report()

    def step(self, connection: Connection, request: Request, patience: int, stays: bool) -> evidence.Step:
        sent = request.but(neutral=(f"--jobid={self.job_id}", f"--immediate={patience}"))
        launch = PipedLaunch(Submission((sent,)), connection.client, self.ticket)
        launch.start()
        with contextlib.ExitStack() as ending:
            ending.callback(launch.close)
            _await(launch, lambda: launch.has_reported, patience + connection.patience, connection)
            if not (stays and launch.status is None):
                launch.release()
                _await(launch, lambda: False, connection.patience, connection)
            step = evidence.Step(request, launch.status or 0, probe.read_tasks(launch.output), launch.messages)
            if launch.status is None:
                self.steps.append((launch, step))
                ending.pop_all()
        return step

    def end_steps(self, patience: float) -> None:
        while self.steps:
            launch, _ = self.steps.pop()
            launch.release()
            deadline = time.monotonic() + patience
            while launch.status is None and time.monotonic() < deadline:
                launch.poll(0.2)
            launch.close()

    def close(self) -> None:
        self.end_steps(0)
        if self.launch:
            self.launch.close()


def submit(submission: Submission, ticket: Ticket, connection: Connection) -> OwnJob | str:
    """The job, or the words with which Slurm refused it."""
    client, [request] = connection.client, submission.components
    connection.has_had_jobs = True
    if submission.launcher is Launcher.SALLOC:
        ours = [f"--job-name={ticket.name}", f"--time={ticket.minutes}"]
        try:
            return OwnJob(control.allocate(client, [*ours, *request.options()]), submission, ticket, None)
        except NoEvidence as error:
            if error.cause is not Cause.COMMAND_FAILED:
                raise
            return error.said
    launch: Launch = PipedLaunch(submission, client, ticket)
    if submission.launcher is Launcher.SBATCH:
        sent = submission.but(components=(request.but(neutral=(*request.neutral, "--requeue")),))
        launch = _RequeuedLaunch(sent, client, ticket)
    launch.start()

    def its_id() -> int | None:
        launch.poll(0)
        if launch.job_id or launch.status is not None:
            return launch.job_id
        return next((entry.job_id for entry in my_jobs(client, f"--name={ticket.name}")), None)

    poll(lambda: its_id() or launch.status is not None, connection.patience, pause=connection.pause)
    if job_id := its_id():
        return OwnJob(job_id, submission, ticket, launch)
    launch.close()
    if launch.status is None or launch.timed_out:
        raise NoEvidence(f"{submission.launcher} gave no answer: {launch.messages}", Cause.NO_ANSWER)
    return launch.messages or f"{submission.launcher} failed"


def _await(launch: Launch, is_done: Callable[[], bool], seconds: float, connection: Connection) -> None:
    deadline = time.monotonic() + seconds
    while launch.status is None and not is_done():
        if time.monotonic() > deadline:
            raise NoEvidence(f"a step gave no answer in {seconds:g} s: {launch.messages}", Cause.NEVER_REPORTED)
        connection.pause(0)
        launch.poll(0.2)
