"""May this job be sent? The pool asks here before every job of every command."""

from __future__ import annotations

import functools
import math

from grescheck.defects.hazards import hazard
from grescheck.errors import Cause, NoEvidence, NotApplicable, UsageError
from grescheck.model.request import Request
from grescheck.model.scope import SMALL_MEMORY, Scope
from grescheck.model.states import Launcher
from grescheck.model.submission import Submission
from grescheck.rules.admission import Decision, admit
from grescheck.slurm.discovery import personal_defaults
from grescheck.slurm.preemption import partition_it_would_get, preemption_risk, preempts_anywhere
from grescheck.target.base import Target

JOB_MINUTES = 5


def minutes_of(submission: Submission, scope: Scope) -> int:
    """The job's time limit."""
    partition = scope.cluster.partition(submission.requests[0].partition)
    wanted = JOB_MINUTES + math.ceil(submission.payload_timeout / 60)
    return min(wanted, partition.max_minutes or wanted) if partition else wanted


def plain_job(scope: Scope, launcher: Launcher, partition: str | None = None) -> Submission:
    """The smallest GPU job, which any working site accepts."""
    plain = Request(gres=f"gpu:{scope.policy.min_gpus or 1}", mem=SMALL_MEMORY, partition=partition)
    return scope.confine(Submission((plain,), launcher))


def may_generate(scope: Scope, submission: Submission) -> bool:
    """Odd requests have crashed controllers, so a search sends a real cluster only what the manual says must run."""
    return scope.sandbox or admit(scope.confine(submission).requests, scope.cluster).decision is Decision.MUST_RUN


def needs_busy_resources(submission: Submission, scope: Scope) -> bool:
    """Whether it could run, but not in what other jobs left free when the run began."""
    cluster = scope.cluster
    if cluster.what_is_free is cluster:
        return False
    requests = scope.effective_requests(submission)
    idle, now = (admit(requests, each).decision is Decision.MUST_BE_REFUSED for each in (cluster, cluster.what_is_free))
    return now and not idle


def require_room_beside(active_jobs: int, target: Target) -> None:
    """For a scenario's next job. The pool's threads keep all other jobs within --max-jobs."""
    if active_jobs >= target.most_jobs_in_a_scenario:
        raise NotApplicable(f"it needs more jobs at once than --max-jobs={target.most_jobs_in_a_scenario}")


class Safety:
    """Making one raises a UsageError where no job at all may be sent."""

    def __init__(self, target: Target) -> None:
        self._target, self._scope = target, target.scope
        self._must_not_preempt = target.is_shared and not target.options.allow_preemption
        self._risks: dict[tuple[str | None, str], str | None] = {}
        self._moved_to: list[str] = []  # partitions to which the site has moved a job of ours
        self._timeouts_in_a_row = 0
        self._gave_up_on_busy_nodes = False
        if risk := self._preemption_risk(self._scope.partition.name):
            raise UsageError(risk)
        self._barred_launchers = self._foresee_moves()
        if target.is_shared and (file := personal_defaults(target.client)):
            raise UsageError(f"no job was sent, because {file} would add options to each. Move it aside for the run.")

    def require_harmless(self, submission: Submission) -> None:
        if why := self._barred_launchers.get(submission.launcher):
            raise NoEvidence(why, Cause.NOT_SENT)
        for request in submission.requests:
            if self._target.is_shared and (danger := hazard(request, self._scope.cluster)):
                raise NoEvidence(f"not sent, because {danger}; try it with --target sandbox", Cause.NOT_SENT)
            expected = self._scope.policy.partitions_for(submission.launcher, request.partition or "")
            for partition in dict.fromkeys(expected + self._moved_to):
                if risk := self._preemption_risk(partition or None, request.qos):
                    raise NoEvidence(risk, Cause.NOT_SENT)

    def require_a_chance(self, submission: Submission) -> None:
        """A job is not sent if earlier timeouts show that it would only wait in the queue."""
        most = 2 * self._target.max_jobs
        if self._gave_up_on_busy_nodes and needs_busy_resources(submission, self._scope):
            why = "other jobs hold what it needs, and a job like it has already timed out"
            raise NoEvidence(f"not sent: {why}", Cause.NOT_SENT)
        if self._timeouts_in_a_row >= most:
            raise NoEvidence(f"not sent: the last {most} jobs all timed out in the queue", Cause.NOT_SENT)

    def note_move(self, partitions: list[str]) -> None:
        self._moved_to += partitions

    def note_timeout(self, submission: Submission) -> None:
        self._gave_up_on_busy_nodes |= needs_busy_resources(submission, self._scope)
        self._timeouts_in_a_row += 1

    def note_start(self) -> None:
        self._timeouts_in_a_row = 0

    def _preemption_risk(self, partition_name: str | None, qos: str | None = None) -> str | None:
        """Why no job may be sent to that partition."""
        key = (partition_name, qos or self._scope.submit.qos)
        partition = self._scope.cluster.partition(partition_name)
        if key not in self._risks and partition and self._must_not_preempt:
            risk = preemption_risk(self._target.client, self._scope.cluster, partition, key[1])
            advice = "Choose a --partition or --qos that preempts nobody, or pass --allow-preemption"
            self._risks[key] = risk and f"no job was sent, because {risk}. {advice} if no such job is running."
        return self._risks.get(key)

    def _foresee_moves(self) -> dict[Launcher, str]:
        """Asks where the site's plugin would put a job. Returns the launchers for which Slurm does not say, and why."""
        scope, connection = self._scope, self._target.connection
        if not (
            self._must_not_preempt and scope.cluster.settings.job_submit_plugins and preempts_anywhere(scope.cluster)
        ):
            return {}
        unknown = {}
        for launcher in map(Launcher, scope.policy.launchers):
            plain = plain_job(scope, launcher)
            ask = functools.partial(
                partition_it_would_get, connection.client, launcher, plain.requests[0], minutes_of(plain, scope)
            )
            try:
                moved_to = connection.patiently(ask)
            except NoEvidence as error:
                if any(self._preemption_risk(each.name) for each in scope.cluster.partitions):
                    unknown[launcher] = f"not sent without --allow-preemption, since a plugin could move it; {error}"
                continue
            if risk := self._preemption_risk(moved_to):
                move = f"the site moves GPU jobs from partition {scope.partition.name} to {moved_to}"
                raise UsageError(f"{move}, so {risk}")
        return unknown
