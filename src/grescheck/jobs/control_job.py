"""A refusal means something only where a plain job would have run. This finds out, once for each launcher."""

from __future__ import annotations

import threading
from typing import Callable

from grescheck.errors import Cause, NoEvidence, TurnedAway
from grescheck.jobs.safety import gpu_type_advice, plain_job
from grescheck.jobs.scenario import Scenario
from grescheck.jobs.tracker import Tracker
from grescheck.jobs.work import Work
from grescheck.model.evidence import Outcome
from grescheck.model.gpu_type import lacks_a_type
from grescheck.model.scope import Scope
from grescheck.model.states import Launcher
from grescheck.model.submission import Submission
from grescheck.rules.outcome import what_happened
from grescheck.slurm import messages
from grescheck.target.connection import Connection


class ControlJobs:
    def __init__(self, scope: Scope, new_tracker: Callable[[Connection, Submission], Tracker]) -> None:
        self._scope, self._new_tracker = scope, new_tracker
        self._problems: dict[
            tuple[Launcher, str | None, str | None], str
        ] = {}  # why a plain job does not run; empty if one did
        self._lock = threading.Lock()

    def require_for(self, scenario: Scenario) -> None:
        for job in list(scenario.work.jobs):
            # A site may refuse any job without an account, and a script brings its own.
            key = (job.launcher, job.request.partition, job.request.account if job.submission.is_script else None)
            if job.ran:
                self._problems[key] = ""
            elif job.refused and self._scope.policy.gpu_type and any(map(lacks_a_type, job.requests)):
                _set_aside(scenario.work)
                problem = f"the job names no GPU type, which the site's policy demands: {what_happened(job)}"
                raise TurnedAway(problem, job.evidence.messages)
            elif job.refused:
                with self._lock:
                    if key not in self._problems:
                        self._problems[key] = self._problem(scenario, *key)
                if self._problems[key]:
                    _set_aside(scenario.work)
                    problem = f"even a plain GPU job does not run with {job.launcher}: {self._problems[key]}"
                    raise NoEvidence(problem, Cause.POLICY)

    def _problem(self, scenario: Scenario, launcher: Launcher, partition: str | None, account: str | None) -> str:
        """A job that Slurm queues was accepted, so there is no need to wait for its turn."""
        plain = plain_job(self._scope, launcher, partition)
        plain = plain.but(components=(plain.components[0].but(account=account),)) if account else plain
        tracker = self._new_tracker(scenario.connection, plain)
        scenario.trackers.append(tracker)
        try:
            tracker.send()
            job = tracker.wait(until_pending=True)
            if job.evidence.outcome is Outcome.WAITING and _waiting_cannot_cure(job.allocation.reason):
                job = tracker.wait(alone=False)
            job = tracker.finish(job)
        except NoEvidence as error:
            if error.cause is Cause.QUEUE_TIMEOUT:
                return ""
            _set_aside(scenario.work)  # without a control, their refusal proves nothing
            raise
        finally:
            tracker.close()
        if not job.refused:
            return ""
        return what_happened(job) + gpu_type_advice(self._scope, scenario.connection.client, launcher, partition)


def _waiting_cannot_cure(reason: str) -> bool:
    return bool(messages.NEVER_FITS.search(reason) or messages.HELD_BY_POLICY.search(reason))


def _set_aside(work: Work) -> None:
    work.set_aside, work.jobs = work.jobs, []
