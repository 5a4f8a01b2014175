"""Tells whether the controller restarted under a job, so that what went wrong then is not blamed on arithmetic.

Until its nodes have registered again, a restarted controller can start a job without its GPUs (seen on 22.05).
"""

from __future__ import annotations

import contextlib
import time

from grescheck.errors import NoEvidence
from grescheck.jobs.lanes import Lane
from grescheck.slurm.discovery import controller_started

_SETTLES_WITHIN = 60  # seconds


class Restarts:
    """Those since this object was made. The controller is asked only about work that failed."""

    def __init__(self) -> None:
        self._since = self._asked = time.time()
        self._known: set[int] = set()

    def disturbing(self, lane: Lane, began: float, ended: float) -> str:
        """The restart that may have disturbed work between those times, in words; empty if there was none."""
        if self._asked < ended:
            self._asked = time.time()
            with contextlib.suppress(NoEvidence):  # the failure then stands
                self._known.add(lane.patiently(lambda: controller_started(lane.client)))
        for moment in sorted(self._known):
            if max(self._since, began - _SETTLES_WITHIN) < moment <= ended:
                return f"the controller restarted at {time.strftime('%H:%M:%S', time.localtime(moment))}"
        return ""
