"""The clusters that jobs go to: the real one, or idle copies of a sandbox's layout."""

from __future__ import annotations

import contextlib
import dataclasses
import threading
import time
from collections import deque
from collections.abc import Iterator
from typing import Callable, TypeVar

from grescheck.errors import NoAnswer, NoEvidence
from grescheck.model.cluster import Node
from grescheck.slurm import messages
from grescheck.slurm.client import Client
from grescheck.slurm.discovery import discover_nodes
from grescheck.slurm.queue import Queue

T = TypeVar("T")


class Stopped(NoEvidence):
    """The run is ending."""

    def __init__(self) -> None:
        super().__init__("the run was stopped")


class ControllerDied(NoEvidence):
    """A sandbox's, which nobody will restart."""


class Lane:
    def __init__(self, client: Client, queue_timeout: float, stop: threading.Event, is_ours: bool = False) -> None:
        outage_patience = min(queue_timeout, 120)
        # For a command to answer or a job to end. Slurm's own MessageTimeout is 10 s.
        self.patience = max(outage_patience, 12)
        self.time_to_leave = max(queue_timeout, self.patience)  # for an ended job, whose Epilog may be slow
        self.client = dataclasses.replace(client, timeout=self.patience)
        self.queue, self.stop = Queue(self.client), stop
        self.users = 0
        self.taken_alone = False
        self.has_had_jobs = False
        self.is_dead = False
        self._is_ours = is_ours
        self._outage_patience = outage_patience
        self._down_since: float | None = None
        self._last_error = ""
        self._nodes: tuple[float, tuple[Node, ...]] = (float("-inf"), ())

    def pause(self, seconds: float) -> None:
        if self.stop.wait(seconds):
            raise Stopped

    def check_alive(self) -> None:
        """Once an outage has outlasted our patience, the remaining jobs do not each wait it out again."""
        if self.is_dead:
            raise ControllerDied("the sandbox's controller has died")
        if self._down_since is not None and time.monotonic() - self._down_since > self._outage_patience:
            raise NoEvidence(f"the controller has not answered for {self._outage_patience:g} s: {self._last_error}")

    def patiently(self, query: Callable[[], T]) -> T:
        """Asks again through a passing outage."""
        while True:
            self.check_alive()
            try:
                answer = query()
            except NoEvidence as error:
                if not (messages.OUTAGE.search(str(error)) or isinstance(error, NoAnswer)):
                    raise
                self._down_since, self._last_error = self._down_since or time.monotonic(), str(error)
                # Nothing listens on its port. A controller that is merely slow times out instead.
                self.is_dead = self._is_ours and "connect failure" in str(error)
                self.pause(0 if self.is_dead else 1)
            else:
                self._down_since = None
                return answer

    def nodes_now(self, no_older_than: float) -> tuple[Node, ...]:
        if time.monotonic() - self._nodes[0] > no_older_than:
            self._nodes = (time.monotonic(), self.patiently(lambda: discover_nodes(self.client)))
        return self._nodes[1]


class Lanes:
    """Hands out lanes in the order of asking. Work that shares a lane always gets the first."""

    def __init__(self, first: Lane, start_another: Callable[[], Lane] | None = None, most: int = 1) -> None:
        self.all = [first]
        self._start_another, self._to_start = start_another, most - 1
        self._changed = threading.Condition()
        self._waiting: deque[object] = deque()

    @contextlib.contextmanager
    def take(self, alone: bool) -> Iterator[Lane]:
        lane = self._wait_for(alone)
        if lane is None:
            assert self._start_another
            lane = self._start_another()
            lane.users, lane.taken_alone = 1, alone
            with self._changed:
                self.all.append(lane)
        try:
            yield lane
        finally:
            with self._changed:
                lane.users -= 1
                if lane.is_dead and not lane.users:
                    self.all.remove(lane)
                    self._to_start += 1
                self._changed.notify_all()

    def _wait_for(self, alone: bool) -> Lane | None:
        """None means that the caller is to start a lane."""
        with self._changed:
            self._waiting.append(turn := object())
            self._changed.wait_for(
                lambda: self._waiting[0] is turn and (self._free(alone) or (self._to_start and (alone or not self.all)))
            )
            self._waiting.popleft()
            self._changed.notify_all()
            lane = self._free(alone)
            if lane:
                lane.users, lane.taken_alone = lane.users + 1, alone
            else:
                self._to_start -= 1
            return lane

    def _free(self, alone: bool) -> Lane | None:
        if alone:
            return next((lane for lane in self.all if not lane.users), None)
        return next((lane for lane in self.all[:1] if not (lane.users and lane.taken_alone)), None)
