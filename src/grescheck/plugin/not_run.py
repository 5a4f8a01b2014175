"""A scheduled run whose site file or baseline has gone bad must not leave its last pass in metrics.prom."""

from __future__ import annotations

import contextlib
from pathlib import Path

import pytest

from grescheck import __version__
from grescheck.errors import ExitCode, UsageError
from grescheck.files import read_text
from grescheck.plugin import selection
from grescheck.results import folder
from grescheck.results.record import Run


def note_in_the_metrics(config: pytest.Config) -> None:
    """Only where such a run has left its series before. A mistyped command makes no files."""
    option = config.option
    if option.plan or option.collectonly:
        return
    home = Path(option.invoked_from or config.invocation_params.dir, option.out or folder.DEFAULT_PARENT)
    is_sandbox = option.target == "sandbox" or bool(option.slurm or option.layout or option.occupancy)
    chosen = {"audit": "yes"} if option.read_only else selection.description(config)
    run = Run(grescheck=__version__, started="", target="", sandbox=is_sandbox, selection=chosen)
    run.exit_code = ExitCode.USAGE.value
    with contextlib.suppress(UsageError):
        earlier = read_text(home / folder.METRICS_FILE)
        from grescheck.results import metrics  # see folder.save_metrics

        if metrics.has_series_of(run, earlier):
            folder.save_metrics(folder.Folder(home, home), run)
