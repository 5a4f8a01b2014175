"""Runs several jobs on one node at once, so that each must get other GPUs."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Callable, Optional

from grescheck.jobs.scenario import Scenario
from grescheck.jobs.tracker import Tracker
from grescheck.model.evidence import Outcome
from grescheck.model.job import Job
from grescheck.model.submission import Submission
from grescheck.slurm import messages

# How long the others may stay pending once the first has started. Two passes of backfill fit in it.
_MOST_SECONDS = 70
_LOOKS_TO_BE_SURE = 3

GivesUp = Optional[Callable[[Job], bool]]  # is asked about a pending job at each look


@dataclass
class Together:
    jobs: list[Job] = field(default_factory=list)  # those that ran or were refused
    reason: str = ""  # why one stayed pending


def run_together(
    scenario: Scenario, submissions: Sequence[Submission], node: str, first_must_run: bool, gives_up: GivesUp = None
) -> Together:
    """Gives up on a job that waiting will not start. With `first_must_run`, that one waits as any job does."""
    scenario.hold_slots(len(submissions))
    trackers: list[Tracker] = []
    try:
        for submission in submissions:
            if trackers:  # or a later job could overtake it, and take the only socket that fits it
                trackers[-1].wait_for_arrival()
            trackers.append(scenario.send(submission, may_wait=True))
        result, decided = Together(), []
        until = time.monotonic() + min(_MOST_SECONDS, scenario.target.queue_timeout)
        for tracker in trackers:
            if first_must_run and tracker is trackers[0]:
                job = _patiently(scenario, tracker, gives_up)
                until = time.monotonic() + min(_MOST_SECONDS, scenario.target.queue_timeout)
            else:
                job = _briefly(scenario, tracker, node, 0 if result.reason else until, gives_up)
            if job.evidence.outcome is Outcome.WAITING:
                result.reason = result.reason or job.allocation.reason
                scenario.drop(tracker)
            else:
                decided.append((tracker, job))
        result.jobs = [scenario.finish(tracker, job) for tracker, job in decided]
        return result
    finally:
        for tracker in trackers:
            scenario.drop(tracker)


def _patiently(scenario: Scenario, tracker: Tracker, gives_up: GivesUp) -> Job:
    """A limit on what one user has at once keeps a job that is larger pending for ever."""
    if gives_up or scenario.scope.cluster.settings.accounting:
        looks, until = 0, time.monotonic() + scenario.target.queue_timeout
        while time.monotonic() < until:
            job = tracker.wait(until_pending=True, alone=False)
            if job.evidence.outcome is not Outcome.WAITING or (gives_up and gives_up(job)):
                return job
            is_limited = messages.GPU_LIMIT.search(job.allocation.reason)
            if not (is_limited or gives_up):
                break
            looks = looks + 1 if is_limited and not scenario.others_of_ours_run() else 0
            if looks > _LOOKS_TO_BE_SURE:
                return job
            scenario.connection.pause(scenario.target.look_interval)
    return tracker.wait(alone=False)


def _briefly(scenario: Scenario, tracker: Tracker, node: str, until: float, gives_up: GivesUp) -> Job:
    looks = 0
    while (job := tracker.wait(until_pending=True, alone=False)).evidence.outcome is Outcome.WAITING:
        looks = looks + 1 if _nothing_will_change(scenario, job, node) else 0
        if looks > _LOOKS_TO_BE_SURE or time.monotonic() > until or (gives_up and gives_up(job)):
            break
        scenario.connection.pause(scenario.target.look_interval)
    return job


def _nothing_will_change(scenario: Scenario, job: Job, name: str) -> bool:
    if not job.allocation.reason.startswith("Resources"):
        return bool(messages.USER_LIMIT.search(job.allocation.reason)) and not scenario.others_of_ours_run()
    nodes = scenario.connection.nodes_now(scenario.target.look_interval)
    now = [node for node in nodes if node.name == name and "completing" not in node.state]
    return bool(now) and now[0].free_gpus >= job.request.least_gpus
