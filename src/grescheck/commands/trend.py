"""`grescheck trend`: a folder of runs over time, as one page and in short."""

from __future__ import annotations

import argparse
import datetime
import gc
from pathlib import Path

from grescheck.errors import ExitCode, UsageError, exit_code_after_saving
from grescheck.results import folder, pages, text
from grescheck.results.history import read_history
from grescheck.results.trend import FILE_NAME, trend_of


def main(options: argparse.Namespace) -> int:
    if options.folder is not None and not options.folder.strip():
        raise UsageError("DIR is empty")
    path = Path(options.folder or folder.DEFAULT_PARENT)
    if not path.is_dir():
        problem = "not a folder" if path.exists() else "no such folder"
        raise UsageError(f"{path}: {problem}; name the folder that holds the runs")
    gc.disable()  # millions of small objects, and no cycles
    history = read_history(path)
    if not history.runs:
        raise UsageError(text.printable("\n  ".join([f"{path} holds no run that can be read", *history.problems[:10]])))
    trend = trend_of(history, path, datetime.datetime.now().astimezone())
    error = folder.save(path, {FILE_NAME: pages.trend(trend, "html")})
    print(pages.trend(trend, "txt"), end="")
    print(f"grescheck: {error}" if error else f"page: {path / FILE_NAME}")
    return exit_code_after_saving(ExitCode.OK, error)
