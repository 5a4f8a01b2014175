"""A command's results folder. No command writes over another's files."""

from __future__ import annotations

import contextlib
import datetime
import fcntl
import glob
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from grescheck.errors import UsageError
from grescheck.files import read_text, write_atomically
from grescheck.results import gpu_csv, record
from grescheck.results.audit_record import FINDINGS_FILE
from grescheck.results.junit import junit

DEFAULT_PARENT = "grescheck-results"
RUN_FILES = (
    record.FILE_NAME,
    "junit.xml",
    "report.html",
    gpu_csv.FILE_NAME,
    FINDINGS_FILE,
    "comparison.txt",
    "comparison.html",
    "payload/*-gpu*.log",
)
METRICS_FILE = "metrics.prom"  # it is never set aside, so that node_exporter always finds one
LOG_FILE = "output.log"  # of a run that is part of an upgrade or a matrix


@dataclass(frozen=True)
class Folder:
    path: Path
    home: Path  # --out or grescheck-results/, which is the same for every run and holds the earlier ones
    notice: str = ""  # for the user: what was done about another run's results


@contextlib.contextmanager
def claimed(out: str | None, base: Path, patterns: Iterable[str]) -> Iterator[Folder]:
    """--out, or else a new folder in grescheck-results/. `patterns` match the files that the command writes."""
    path, now = base / (out or DEFAULT_PARENT), datetime.datetime.now()
    with contextlib.ExitStack() as held:
        try:
            path.mkdir(parents=True, exist_ok=True)
            if not out:
                folder = Folder(_new_folder(path, "", now), path)
            elif held.enter_context(locked(path / ".lock", wait=False)):
                aside = _set_earlier_aside(path, patterns)
                folder = Folder(path, path, f"the earlier results in {path} have moved to {aside}" if aside else "")
            else:
                own = _new_folder(path, "meanwhile-", now)
                folder = Folder(own, path, f"another run is writing to {path}, so these results go to {own}")
        except OSError as error:
            raise UsageError(
                f"cannot make the results folder {path}, or write in it: {error.strerror}; choose another with --out"
            ) from error
        yield folder


@contextlib.contextmanager
def locked(file: Path, wait: bool) -> Iterator[bool]:
    """False if another process has the lock. It ends with its process, so a killed run leaves none behind."""
    try:
        descriptor = os.open(file, os.O_RDWR | os.O_CREAT, 0o666)
    except PermissionError:  # a colleague's file, in a shared folder
        descriptor = os.open(file, os.O_RDONLY | os.O_CREAT, 0o666)
    try:
        is_ours = True
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except OSError as error:  # any other error is a file system without locks, which must not stop a run
            is_ours = not isinstance(error, BlockingIOError)
        yield is_ours
    finally:
        os.close(descriptor)


def files_of_runs(names: Iterable[str]) -> list[str]:
    """The patterns for runs in these subfolders."""
    return [f"{glob.escape(name)}/{pattern}" for name in names for pattern in (*RUN_FILES, LOG_FILE)]


def save(folder: Path, files: Mapping[str, str | bytes]) -> str:
    """Writes all that it can. Returns the first error, or an empty string."""
    errors = []
    for name, content in files.items():
        try:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(folder / name, content.encode(errors="replace") if isinstance(content, str) else content)
        except OSError as error:
            errors.append(f"cannot write {folder / name}: {error.strerror}")
    return errors[0] if errors else ""


def save_metrics(out: Folder, run: record.Run) -> str:
    """In the run's folder, and at a path that does not change. Returns the first error, or an empty string."""
    from grescheck.results import metrics  # the Prometheus client is slow to import

    file = out.home / METRICS_FILE
    error = "" if out.path == out.home else save(out.path, {METRICS_FILE: metrics.exposition(run)})
    try:
        with locked(out.home / ".metrics.lock", wait=True):
            earlier = ""
            with contextlib.suppress(UsageError):  # there is none, or it is not ours
                earlier = read_text(file)
            # A link into the collector's folder stays a link.
            write_atomically(Path(os.path.realpath(file)), metrics.exposition(run, earlier))
    except OSError as problem:
        return error or f"cannot write {file}: {problem.strerror}"
    return error


def record_file(run: record.Run) -> dict[str, str | bytes]:
    return {record.FILE_NAME: record.encode(run)}


def files_for_programs(run: record.Run) -> dict[str, str | bytes]:
    gpus = {gpu_csv.FILE_NAME: gpu_csv.gpu_csv(run)} if run.coverage else {}
    return {**record_file(run), "junit.xml": junit({"grescheck": run}), **gpus}


def report_file(run: record.Run) -> dict[str, str | bytes]:
    from grescheck.results import pages  # Jinja is slow to import, so a run does that while its first jobs start

    return {"report.html": pages.report(run)}


def _set_earlier_aside(folder: Path, patterns: Iterable[str]) -> Path | None:
    """Of an earlier run's files, none may be lost, or taken for this one's."""
    earlier = [path for pattern in patterns for path in folder.glob(pattern)]
    if not earlier:
        return None
    aside = _new_folder(folder, "earlier-", datetime.datetime.fromtimestamp(earlier[0].stat().st_mtime))
    for path in earlier:
        os.renames(path, aside / path.relative_to(folder))
    return aside


def _new_folder(parent: Path, prefix: str, time: datetime.datetime) -> Path:
    return Path(tempfile.mkdtemp(prefix=f"{prefix}{time:%Y%m%d-%H%M%S}-", dir=parent))
