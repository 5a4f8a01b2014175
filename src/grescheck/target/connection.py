"""A run's way to one controller. It waits through outages, and stops when the run does."""

from __future__ import annotations

import dataclasses
import threading
import time
from typing import Callable, TypeVar

from grescheck.errors import Cause, NoEvidence
from grescheck.model.node import Node
from grescheck.model.occupancy import Occupancy
from grescheck.model.snapshot import Snapshot
from grescheck.slurm import messages
from grescheck.slurm.client import Client
from grescheck.slurm.discovery import discover_nodes
from grescheck.slurm.queue import Queue
from grescheck.slurm.rest import RestApi, no_slurmrestd

T = TypeVar("T")


class Connection:
    def __init__(self, client: Client, queue_timeout: float, stop: threading.Event, stays_down: bool = False) -> None:
        """`stays_down` is for a sandbox's controller, which nobody restarts once it has died."""
        outage_patience = min(queue_timeout, 120)
        # For a command to answer or a job to end. Slurm's own MessageTimeout is 10 s.
        self.patience = max(outage_patience, 12)
        self.time_to_leave = max(queue_timeout, self.patience)  # for an ended job, whose Epilog may be slow
        self.client = dataclasses.replace(client, timeout=self.patience)
        self.queue = Queue(self.client)
        self.rest: Callable[[], RestApi] = no_slurmrestd  # in a sandbox, the first call starts the daemon
        self.has_had_jobs = False
        self.is_dead = False
        self.last_snapshot: tuple[float, Snapshot] | None = None  # of all nodes, with its monotonic time
        self.occupancy: Occupancy = ()  # what a sandbox's holder jobs hold
        self.nodes_at_rest: tuple[Node, ...] = ()  # with those holders, and none of our jobs
        self._stop, self._stays_down = stop, stays_down
        self._outage_patience = outage_patience
        self._down_since: float | None = None
        self._last_error = ""
        self._nodes: tuple[float, tuple[Node, ...]] = (float("-inf"), ())

    def pause(self, seconds: float) -> None:
        if self._stop.wait(seconds):
            raise NoEvidence("the run was stopped", Cause.STOPPED)

    def check_alive(self) -> None:
        """Once an outage has outlasted our patience, the remaining jobs do not each wait it out again."""
        if self.is_dead:
            raise NoEvidence("the sandbox's controller has died", Cause.CONTROLLER_DIED)
        if self._down_since is not None and time.monotonic() - self._down_since > self._outage_patience:
            problem = f"the controller has not answered for {self._outage_patience:g} s: {self._last_error}"
            raise NoEvidence(problem, Cause.OUTAGE)

    def patiently(self, query: Callable[[], T]) -> T:
        """Asks again through a passing outage."""
        while True:
            self.check_alive()
            try:
                answer = query()
            except NoEvidence as error:
                if error.cause not in (Cause.OUTAGE, Cause.NO_ANSWER):
                    raise
                self._down_since, self._last_error = self._down_since or time.monotonic(), str(error)
                self.is_dead = self._stays_down and bool(messages.NO_CONTROLLER.search(error.said))
                self.pause(0 if self.is_dead else 1)
            else:
                self._down_since = None
                return answer

    def nodes_now(self, no_older_than: float) -> tuple[Node, ...]:
        if time.monotonic() - self._nodes[0] > no_older_than:
            self._nodes = (time.monotonic(), self.patiently(lambda: discover_nodes(self.client)))
        return self._nodes[1]
