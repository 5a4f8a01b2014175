"""Recognises, on a cluster that others use too, a job that pends for ever by a known defect.

Waiting proves nothing there by itself, so the defect must fit the job, and idle nodes must have stood ready for it.
"""

from __future__ import annotations

import time

from msgspec.structs import replace

from grescheck.defects.entries import explaining
from grescheck.defects.shipped import known_defects
from grescheck.model.job import Job
from grescheck.rules.admission import admit
from grescheck.rules.judge import judge
from grescheck.target.connection import Connection

_SEVERAL_SCHEDULER_PASSES = 65  # seconds, at Slurm's default intervals
_IDLE = ("idle", "idle+planned")  # the backfill scheduler may have planned them for this very job


class StuckWatch:
    def __init__(self, as_if_stuck: Job, connection: Connection, queue_timeout: float) -> None:
        self._job, self._connection = as_if_stuck, connection
        violations = judge(as_if_stuck).violations
        self._fits_a_defect = bool(violations) and all(explaining(known_defects(), each) for each in violations)
        self._patience = min(_SEVERAL_SCHEDULER_PASSES, queue_timeout / 2)
        self._ready_since: float | None = None

    def is_stuck(self, reason: str) -> bool:
        if not (self._fits_a_defect and self._idle_nodes_would_do()):
            self._ready_since = None
            return False
        self._ready_since = self._ready_since or time.monotonic()
        # With any other reason, such as Priority, the scheduler has not tried it.
        return reason == "Resources" and time.monotonic() - self._ready_since > self._patience

    def _idle_nodes_would_do(self) -> bool:
        requests, cluster = self._job.requests, self._job.cluster
        idle = tuple(node for node in self._connection.nodes_now(self._patience / 6) if node.state in _IDLE)
        return admit(requests, replace(cluster, nodes=idle)).decision is admit(requests, cluster).decision
