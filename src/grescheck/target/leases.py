"""Lends a target's clusters to jobs and scenarios: the one real cluster, or idle copies of a sandbox's layout."""

from __future__ import annotations

import contextlib
import threading
from collections import Counter, deque
from collections.abc import Iterator
from typing import Callable

from grescheck.target.connection import Connection


class Leases:
    """Serves in the order of asking. Work that does not need to be alone always gets the first cluster."""

    def __init__(self, first: Connection, start_another: Callable[[], Connection] | None = None, most: int = 1) -> None:
        self.connections = [first]
        self._start_another, self._to_start = start_another, most - 1
        self._users: Counter[Connection] = Counter()
        self._taken_alone: set[Connection] = set()
        self._changed = threading.Condition()
        self._waiting: deque[object] = deque()

    @contextlib.contextmanager
    def take(self, alone: bool) -> Iterator[Connection]:
        connection = self._wait_for(alone)
        if connection is None:
            assert self._start_another
            connection = self._start_another()
            with self._changed:
                self._lend(connection, alone)
                self.connections.append(connection)
        try:
            yield connection
        finally:
            with self._changed:
                self._users[connection] -= 1
                self._taken_alone.discard(connection)
                if connection.is_dead and not self._users[connection]:
                    self.connections.remove(connection)
                    self._to_start += 1
                self._changed.notify_all()

    def _wait_for(self, alone: bool) -> Connection | None:
        """None means that the caller is to start another cluster."""

        def can_be_served() -> bool:
            return bool(self._free(alone) or (self._to_start and (alone or not self.connections)))

        with self._changed:
            self._waiting.append(turn := object())
            self._changed.wait_for(lambda: self._waiting[0] is turn and can_be_served())
            self._waiting.popleft()
            self._changed.notify_all()
            if connection := self._free(alone):
                self._lend(connection, alone)
            else:
                self._to_start -= 1
            return connection

    def _lend(self, connection: Connection, alone: bool) -> None:
        self._users[connection] += 1
        if alone:
            self._taken_alone.add(connection)

    def _free(self, alone: bool) -> Connection | None:
        if alone:
            return next((each for each in self.connections if not self._users[each]), None)
        return next((each for each in self.connections[:1] if each not in self._taken_alone), None)
