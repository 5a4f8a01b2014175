"""Decides which of the waiting pieces of work gets the next free thread."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Callable

from grescheck.jobs.work import Work


class Dispatcher:
    """In order, except that work which waits for backfill goes first, so that its wait overlaps the rest.

    Such work gets at most a quarter of the threads while other work waits, so that the other work can run.
    """

    def __init__(self, threads: int) -> None:
        self._executor = ThreadPoolExecutor(threads, thread_name_prefix="job")
        self._lock = threading.Lock()
        self._waiting: dict[bool, deque[tuple[Future[Work], Callable[[], Work]]]] = {True: deque(), False: deque()}
        self._threads_for_backfill = max(1, threads // 4)

    def add(self, work: Callable[[], Work], waits_for_backfill: bool) -> Future[Work]:
        """`work` must not raise."""
        future: Future[Work] = Future()
        self._waiting[waits_for_backfill].append((future, work))
        self._executor.submit(self._do_next)
        return future

    def gathering(self) -> contextlib.AbstractContextManager[object]:
        return self._lock

    def close(self) -> None:
        """Drops what has not begun, and waits for the rest."""
        self._executor.shutdown(cancel_futures=True)

    def _do_next(self) -> None:
        with self._lock:
            backfill = bool(self._waiting[True]) and (self._threads_for_backfill > 0 or not self._waiting[False])
            future, work = self._waiting[backfill].popleft()
            if backfill:
                self._threads_for_backfill -= 1
        if future.set_running_or_notify_cancel():
            future.set_result(work())
        if backfill:
            with self._lock:
                self._threads_for_backfill += 1
