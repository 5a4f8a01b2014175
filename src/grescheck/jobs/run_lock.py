"""Names a run's jobs, and notes that the run is alive so that `grescheck cleanup` leaves them alone."""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import os
import re
import secrets
import shutil
import socket
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from grescheck.errors import UsageError

_RUN_ID = re.compile(r"[0-9a-f]{12}")


def is_job_of(run_id: str, job_name: str) -> bool:
    return bool(re.fullmatch(rf"grescheck-{run_id}-\d+", job_name))


def _homes() -> list[Path]:
    """Where a run's folder may go. The user's home comes first, since the nodes most likely share it."""
    return [
        platformdirs.user_state_path("grescheck") / "runs",
        Path(tempfile.gettempdir(), f"grescheck-runs-{os.geteuid()}"),
    ]


def _is_private(home: Path) -> bool:
    status = home.lstat()
    return status.st_uid == os.geteuid() and not status.st_mode & 0o022


class RunLock:
    """A folder that is locked for as long as the run lives."""

    def __init__(self, cluster_name: str, home: Path | None = None) -> None:
        self.run_id = secrets.token_hex(6)
        self._numbers = itertools.count(1)
        problems = []
        for candidate in [home] if home else _homes():
            self.folder = candidate / self.run_id
            try:
                self._open(cluster_name)
                return
            except OSError as error:
                shutil.rmtree(self.folder, ignore_errors=True)
                problems.append(f"{candidate}: {error.strerror}")
        raise UsageError(f"cannot keep a record of the run's jobs ({'; '.join(problems)})")

    def _open(self, cluster_name: str) -> None:
        self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _is_private(self.folder.parent):
            raise PermissionError(0, "others can write there")
        self.folder.mkdir(mode=0o700)
        self._lock = (self.folder / "owner").open("w")
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        print(socket.gethostname(), cluster_name, file=self._lock, flush=True)

    def next_name(self) -> str:
        return f"grescheck-{self.run_id}-{next(self._numbers)}"

    def owns(self, job_name: str) -> bool:
        return is_job_of(self.run_id, job_name)

    def close(self, jobs_are_gone: bool) -> None:
        """A run that may have left jobs keeps its entry, for `grescheck cleanup`."""
        self._lock.close()
        if jobs_are_gone:
            shutil.rmtree(self.folder, ignore_errors=True)


@dataclass(frozen=True)
class PastRun:
    folder: Path
    host: str
    cluster_name: str
    is_alive: bool | None  # None for a run on another host, whose lock we cannot trust to see

    @property
    def run_id(self) -> str:
        return self.folder.name


def recorded_runs() -> Iterator[PastRun]:
    for owner in (path for home in _homes() for path in sorted(home.glob("*/owner")) if _is_private(home)):
        with contextlib.suppress(OSError, ValueError), owner.open("r+") as file:
            host, cluster_name = file.read().split()
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                alive = False if host == socket.gethostname() else None
            except BlockingIOError:
                alive = True
            if _RUN_ID.fullmatch(owner.parent.name):
                yield PastRun(owner.parent, host, cluster_name, alive)
