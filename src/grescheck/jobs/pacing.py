"""Keeps our jobs from queueing behind each other on a cluster with few GPUs.

One job that queues makes all later ones wait for the scheduler's next pass, which takes longer than the jobs do.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator

from grescheck.model.submission import Submission

# Once a job has taken this long, it is queueing anyway. The others are then sent, so that they all wait together.
_PROMPT_JOB_SECONDS = 0.5
# The --nice of a job that waits for backfill. Slurm starts no new job at once while one of higher priority is pending.
BEHIND_OUR_OTHER_JOBS = 1000


def waits_for_backfill(submission: Submission) -> bool:
    """Only the backfill scheduler starts a heterogeneous job."""
    return len(submission.components) > 1


class Pacer:
    def __init__(self, free_gpus: int) -> None:
        self._budget = free_gpus // 2  # ending jobs still hold theirs, and what is free may be on the wrong node
        self._next_in_line = threading.Lock()
        self._changed = threading.Condition()
        self._under_way: dict[object, tuple[float, int]] = {}  # when each job was sent, and its GPUs

    @contextlib.contextmanager
    def turn(self, submission: Submission) -> Iterator[None]:
        if waits_for_backfill(submission):  # it always waits, so its wait says nothing about the others
            yield
            return
        gpus, key = submission.requests[0].least_gpus, object()
        with self._next_in_line, self._changed:
            while (seconds := self._seconds_to_wait(gpus)) > 0:
                self._changed.wait(seconds)
            self._under_way[key] = (time.monotonic(), gpus)
        try:
            yield
        finally:
            with self._changed:
                del self._under_way[key]
                self._changed.notify()

    def _seconds_to_wait(self, gpus: int) -> float:
        jobs = self._under_way.values()
        if not jobs or gpus + sum(held for _, held in jobs) <= self._budget:
            return 0
        return min(sent for sent, _ in jobs) + _PROMPT_JOB_SECONDS - time.monotonic()
