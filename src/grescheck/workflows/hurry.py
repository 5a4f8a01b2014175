"""With --proven-within, a GPU that is not to be had now is left for another night."""

from __future__ import annotations

import time

from grescheck.jobs.others import is_in_use, waits_its_turn
from grescheck.jobs.scenario import Scenario
from grescheck.model.job import Job
from grescheck.model.node import Node
from grescheck.slurm.discovery import discover_nodes

_TWO_BACKFILL_PASSES = 70  # seconds
_BRIEFLY = 8
_READ_EVERY = 2


class Hurry:
    """One for the whole sweep. Once its jobs have waited in vain for one --queue-timeout in all, they wait briefly."""

    def __init__(self, queue_timeout: float) -> None:
        self._left = queue_timeout
        self._longest = min(_TWO_BACKFILL_PASSES, queue_timeout / 2)

    def allowance(self, has_no_room: bool) -> float:
        """Backfill may yet start a job that waits its turn, but not one for which its node has no room."""
        return min(_BRIEFLY, self._longest) if has_no_room or self._left <= 0 else self._longest

    def note_wait(self, seconds: float) -> None:
        self._left -= seconds


class Wait:
    """Decides, for the jobs on one node, when other jobs have kept one waiting for long enough."""

    def __init__(self, hurry: Hurry, scenario: Scenario, node: Node) -> None:
        self._hurry, self._scenario, self._node = hurry, scenario, node
        self._read = 0.0
        self._since: dict[int, float] = {}
        self._others_are_there = is_in_use(node) or any(map(is_in_use, scenario.scope.nodes))
        self.gave_up = False

    def __call__(self, job: Job) -> bool:
        now, reason = time.monotonic(), job.allocation.reason
        waited = now - self._since.setdefault(job.allocation.job_id, now)
        if not waits_its_turn(reason):
            return False
        if now - self._read > _READ_EVERY:
            self._node, self._read = node_now(self._scenario, self._node.name), now
            self._others_are_there |= is_in_use(self._node) and len(self._scenario.trackers) == 1
        is_taken = self._node.free_gpus < job.request.least_gpus and "completing" not in self._node.state
        has_no_room = reason == "Resources" and is_in_use(self._node)
        # A job that has just started has taken the GPUs itself, which the next look shows.
        if (is_taken and now > self._read) or (self._others_are_there and waited > self._hurry.allowance(has_no_room)):
            self._hurry.note_wait(waited)
            self.gave_up = True
            return True
        return False


def node_now(scenario: Scenario, name: str) -> Node:
    connection = scenario.connection
    return connection.patiently(lambda: discover_nodes(connection.client, name))[0]
