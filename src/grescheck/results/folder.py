"""A run's results folder."""

from __future__ import annotations

import datetime
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from grescheck.errors import UsageError
from grescheck.files import write_atomically
from grescheck.results import record
from grescheck.results.junit import junit

DEFAULT_PARENT = "grescheck-results"


def make_folder(out: str | None, base: Path) -> Path:
    """--out, or else a new folder in grescheck-results/."""
    folder = base / (out or DEFAULT_PARENT)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if out:
            return folder
        return _new_folder(folder, "", datetime.datetime.now())
    except OSError as error:
        raise UsageError(
            f"cannot make the results folder {folder}: {error.strerror}; choose another with --out"
        ) from error


def set_earlier_aside(folder: Path) -> None:
    """Of an earlier run's files, none may be lost, or taken for this one's."""
    patterns = (record.FILE_NAME, "junit.xml", "report.html", "comparison.txt", "comparison.html", "payload/*-gpu*.log")
    earlier = [path for pattern in patterns for path in folder.glob(pattern)]
    try:
        if earlier:
            written = datetime.datetime.fromtimestamp(earlier[0].stat().st_mtime)
            aside = _new_folder(folder, "earlier-", written)
            for path in earlier:
                os.renames(path, aside / path.relative_to(folder))
    except OSError as error:
        raise UsageError(f"cannot write in {folder}: {error.strerror}") from error


def save(folder: Path, files: Mapping[str, str | bytes]) -> None:
    for name, content in files.items():
        try:
            (folder / name).parent.mkdir(exist_ok=True)
            write_atomically(folder / name, content.encode(errors="replace") if isinstance(content, str) else content)
        except OSError as error:
            raise UsageError(f"cannot write {folder / name}: {error.strerror}") from error


def save_record(folder: Path, run: record.Run) -> None:
    save(folder, {record.FILE_NAME: record.encode(run)})


def save_run(folder: Path, run: record.Run) -> None:
    save_for_programs(folder, run)
    save_report(folder, run)


def save_for_programs(folder: Path, run: record.Run) -> None:
    save_record(folder, run)
    save(folder, {"junit.xml": junit({"grescheck": run})})


def save_report(folder: Path, run: record.Run) -> None:
    from grescheck.results import pages  # Jinja is slow to import, so a run does that while its first jobs start

    save(folder, {"report.html": pages.report(run)})


def _new_folder(parent: Path, prefix: str, time: datetime.datetime) -> Path:
    return Path(tempfile.mkdtemp(prefix=f"{prefix}{time:%Y%m%d-%H%M%S}-", dir=parent))
