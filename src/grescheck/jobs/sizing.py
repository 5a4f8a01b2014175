"""How much our jobs ask for where no check says: their time limit, and the plainest GPU job."""

from __future__ import annotations

import math

from grescheck.jobs.target import Target
from grescheck.model.request import Request
from grescheck.model.scope import SMALL_MEMORY, Scope
from grescheck.model.submission import Submission

JOB_MINUTES = 5


def minutes_of(submission: Submission, target: Target) -> int:
    partition = target.scope.cluster.partition(submission.requests[0].partition)
    wanted = JOB_MINUTES + math.ceil(submission.payload_timeout / 60)
    return min(wanted, partition.max_minutes or wanted) if partition else wanted


def plain_job(scope: Scope, launcher: str, partition: str | None = None) -> Submission:
    plain = Request(gres=f"gpu:{scope.policy.min_gpus or 1}", mem=SMALL_MEMORY, partition=partition)
    return scope.confine(Submission((plain,), launcher))
