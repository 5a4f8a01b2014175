"""Performs the operations that any user may, and judges each. It has no way to perform the others."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import Any, Callable

from grescheck.defects.entries import explaining
from grescheck.defects.shipped import known_defects
from grescheck.errors import Cause, NoEvidence, NotApplicable
from grescheck.histories import jobs
from grescheck.histories.watch import Watch
from grescheck.jobs import bookkeeping
from grescheck.jobs.surroundings import surroundings_of
from grescheck.model import hostlist
from grescheck.model import operations as op
from grescheck.model.evidence import Evidence
from grescheck.model.evidence import Outcome as JobOutcome
from grescheck.model.history import Event, Moment
from grescheck.model.job import Job
from grescheck.model.request import MEMORY_OPTIONS, Request
from grescheck.model.scope import Scope
from grescheck.model.small_memory import small_memory
from grescheck.model.states import JobState, Launcher
from grescheck.model.submission import Submission
from grescheck.rules.judge import Violation, judge
from grescheck.rules.preconditions import is_possible
from grescheck.rules.room_now import surely_fits
from grescheck.slurm import control, history_records, messages
from grescheck.slurm import operations as commands
from grescheck.slurm.client import failure
from grescheck.slurm.launchers import Ticket
from grescheck.target.connection import Connection

_TIME_LIMITS_EVERY = 30  # seconds; Slurm's own
_FREES_NOTHING = (op.Step, op.EndSteps, op.Hold, op.Drain, op.Silence)
# The step before may still be ending, or the node's daemon starting.
_PASSES_BY_ITSELF = re.compile("(?i)busy|temporarily disabled|connect|timed? ?out|zero bytes|credential")
_SECOND_THOUGHTS = (0.2, 1)  # seconds before each further reading or attempt, where one looked wrong


@dataclass
class Outcome:
    """Of a history, as far as it has gone."""

    events: list[Event] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)  # each start of a job
    violations: list[Violation] = field(default_factory=list)  # of every kind of rule

    @property
    def operations(self) -> list[op.Operation]:
        return [event.operation for event in self.events]

    @property
    def is_spoilt(self) -> bool:
        """Whether what follows could be only a consequence. A job's known defect leaves the cluster sound."""
        return any(
            not (isinstance(each.subject, Job) and explaining(known_defects(), each)) for each in self.violations
        )


def submission_of(operation: op.Submit, scope: Scope) -> Submission:
    request = op.request_of(operation)
    if request.given().keys().isdisjoint(MEMORY_OPTIONS):
        partition = scope.cluster.partition(request.partition) or scope.partition
        request = request.but(mem=small_memory(scope.cluster, partition, request.nodelist))
    return scope.confine(Submission((request,), Launcher(operation.launcher)))


def updated(submission: Submission, operation: op.Update, scope: Scope) -> tuple[Submission, Request]:
    """The job as it then asks, and the changes as the site's policy wants them."""
    wanted = op.request_of(operation)
    [request] = scope.confine(submission.but(components=(wanted.over(submission.components[0]),))).components
    return submission.but(components=(request,)), Request(**{name: getattr(request, name) for name in wanted.given()})


class Player:
    def __init__(
        self, scope: Scope, connection: Connection, watch: Watch, ticket_for: Callable[[Submission], Ticket]
    ) -> None:
        self.scope, self.outcome = scope, Outcome()
        self._connection, self._watch, self._ticket_for = connection, watch, ticket_for
        self.now = self.first = watch.read()
        self._faults_at_first = judge(self.now.snapshot).violations

    def perform(self, operation: op.Operation, then: op.Operation | None = None) -> Event | None:
        """None if it makes no sense now. If the next one, `then`, needs a job to have started, that is waited for."""
        has_queue = any(job.may_start for job in self.now.jobs.values())
        now = self._watch.read() if has_queue else self.now
        if not (is_possible(operation, self.now) and is_possible(operation, now)):
            return None
        event = Event(operation, self.now, self.now, tuple(self.outcome.operations))
        self._watch.said_to_fit = operation.job if isinstance(operation, op.Submit) and operation.fits else ""
        self._watch.next_operation = then
        try:
            event = replace(event, **self._do(operation))
            event, violations = self._judged(replace(event, after=self._settle(event)))
        except NoEvidence as error:
            if not self._has_died(error):
                raise
            event = replace(event, controller_died=True)
            violations = [each for each in judge(event).violations if each.rule.id == "history.controller_survives"]
        self.now = event.after
        self.outcome.events.append(event)
        self.outcome.violations += [replace(each, event=event) for each in violations]
        return event

    def close(self) -> None:
        try:
            ended = {label for label, job in self.now.jobs.items() if job.state.is_over}
            ids = [job.job_id for label, job in self._watch.jobs.items() if label not in ended]
            if ids and not self._connection.is_dead:
                control.cancel(self._connection.client, ids)
        finally:
            self._watch.close()
            for job in self._watch.jobs.values():
                job.close()

    def _has_died(self, error: NoEvidence) -> bool:
        return False

    def _do(self, operation: op.Operation) -> dict[str, Any]:
        """Returns what the event is to say."""
        if not isinstance(operation, op.OwnOperation):
            raise NotApplicable(f"it runs only in the sandbox, since `{operation}` needs an administrator")
        if isinstance(operation, op.Submit):
            return self._submit(operation)
        job, client = self._watch.jobs[operation.job], self._connection.client
        if isinstance(operation, op.Step):
            return {"step": self._step(operation, job)}
        if isinstance(operation, op.EndSteps):
            job.end_steps(self._connection.patience)
        elif isinstance(operation, op.Finish):
            assert job.launch
            job.end_steps(self._connection.patience)
            job.launch.release()
        elif isinstance(operation, op.Shrink):
            kept = [name for name in self.now.jobs[operation.job].allocation.node_list if name != operation.without]
            try:
                control.shrink(client, job.job_id, hostlist.fold(kept), job.ticket.folder)
            except NoEvidence as error:
                if error.cause is not Cause.COMMAND_FAILED:
                    raise
                return {"refusal": error.said}
            job.before_shrinking = self.now.jobs[operation.job].allocation
        elif isinstance(operation, op.Update):
            submission, changes = updated(job.submission, operation, self.scope)
            command = commands.update_command(str(job.job_id), changes, submission.requests[0].ntasks or 1)
            if not (refusal := self._run(command)):
                job.submission = submission
            return {"refusal": refusal, "request": self.scope.effective_requests(submission)[0]}
        else:
            return {"refusal": self._command_on(operation, job)}
        return {}

    def _command_on(self, operation: commands.OnOurJob, job: jobs.OwnJob) -> str:
        member, held = self.now.jobs[operation.job], self._watch.held
        is_timeout = isinstance(operation, op.TimeOut)
        if is_timeout and history_records.allows_overtime(self._connection.client, member.allocation.partition):
            raise NotApplicable("OverTimeLimit lets a job run on after its time limit")
        if refusal := self._run(commands.own_command(operation, str(job.job_id))):
            return refusal
        if isinstance(operation, op.Release):
            held.discard(operation.job)
        elif isinstance(operation, op.Requeue) and member.state is JobState.SUSPENDED:
            held.add(operation.job)  # as scontrol(1) says under `suspend`
        elif isinstance(operation, op.Hold):
            held.add(operation.job)
            if self._watch.read().jobs[operation.job].state is not JobState.PENDING:  # it has just started
                held.discard(operation.job)
                self._run(commands.own_command(op.Release(operation.job), str(job.job_id)))
        return ""

    def _submit(self, operation: op.Submit) -> dict[str, Any]:
        submission = submission_of(operation, self.scope)
        [request] = self.scope.effective_requests(submission)
        job = jobs.submit(submission, self._ticket_for(submission), self._connection)
        for seconds in _SECOND_THOUGHTS:  # a node may be registering
            if isinstance(job, str) and not any(each.may_start for each in self.now.jobs.values()):
                if not (operation.fits or surely_fits(request, self.now)):
                    break
                self._connection.pause(seconds)
                job = jobs.submit(submission, self._ticket_for(submission), self._connection)
        if isinstance(job, str):
            if messages.OUTAGE.search(job):
                raise failure(f"{operation.launcher} failed", job)
            return {"refusal": job, "request": request}
        self._watch.jobs[operation.job] = job
        if request.hold:
            self._watch.held.add(operation.job)
        return {"request": request}

    def _step(self, operation: op.Step, job: jobs.OwnJob) -> object:
        member = self.now.jobs[operation.job]
        overlaps = bool(job.steps) or member.launcher is Launcher.SRUN
        request = commands.step_request(operation, len(member.allocation.nodes), overlaps)
        step = job.step(self._connection, request, 1, operation.stays)
        if not step.ran and _PASSES_BY_ITSELF.search(step.messages):
            self._connection.pause(_SECOND_THOUGHTS[-1])
            step = job.step(self._connection, request, 3 if self.scope.sandbox else 30, operation.stays)
        return step

    def _run(self, command: list[str]) -> str:
        """Returns the words with which Slurm refused it."""
        done = self._connection.client.run(*command)
        said = (done.stderr or done.stdout).strip() or f"exit status {done.returncode}"
        if done.returncode and messages.OUTAGE.search(said):
            raise failure(f"{command[0]} failed", said)
        return said if done.returncode else ""

    def _settle(self, event: Event) -> Moment:
        operation = event.operation
        ends = isinstance(operation, (op.Cancel, op.Finish, op.TimeOut)) and not event.refusal
        is_at_once = isinstance(operation, op.Submit) and operation.launcher == "salloc"
        return self._watch.settle(
            is_done=lambda now: not ends or now.jobs[op.job_of(operation)].state.is_over,
            may_free=not (event.refusal or is_at_once or isinstance(operation, _FREES_NOTHING)),
            extra_seconds=2 * _TIME_LIMITS_EVERY if isinstance(operation, op.TimeOut) else 0,
        )

    def _judged(self, event: Event) -> tuple[Event, list[Violation]]:
        """The queries are not atomic, so what looks wrong must still be so in a careful reading."""
        found = earlier = self._violations(event)
        for seconds in _SECOND_THOUGHTS:
            if earlier:
                self._connection.pause(seconds)
                event = replace(event, after=self._watch.read(carefully=True))
                again = self._violations(event)
                if {each.claim.code for each in again} != {each.claim.code for each in earlier}:
                    event = replace(event, after=self._settle(event))
                    again = self._violations(event)
                found = [each for each in again if any(each.claim.code is other.claim.code for other in earlier)]
                earlier = again
        nodes = {node.name: node for node in (*event.cluster.nodes, *event.after.snapshot.nodes)}
        started, self._watch.started = self._watch.started, []
        started = [replace(job, surroundings=surroundings_of(job, nodes, False)) for job in started]
        self.outcome.jobs += started
        found = [replace(each, job=_last_on(each.claim.node, started) or self._lone_job(event)) for each in found]
        return event, [*(each for job in started for each in judge(job).violations), *found]

    def _lone_job(self, event: Event) -> Job | None:
        """The first job met an idle cluster, so a defect of a single request can be why it did not start."""
        if event.past or event.after.snapshot.jobs or not (isinstance(event.operation, op.Submit) and event.request):
            return None
        evidence = Evidence(JobOutcome.REFUSED if event.refusal else JobOutcome.STUCK)
        return Job(submission_of(event.operation, self.scope), (event.request,), event.cluster, evidence)

    def _violations(self, event: Event) -> list[Violation]:
        of_the_nodes = judge(event.after.snapshot).violations
        new = [each for each in of_the_nodes if not bookkeeping.is_among(each, self._faults_at_first)]
        return [*judge(event).violations, *new]


def _last_on(node: str, started: list[Job]) -> Job | None:
    return next((job for job in reversed(started) if node in job.allocation.node_list), None)
