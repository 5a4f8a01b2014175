"""What a run prints beside pytest's own output."""

from __future__ import annotations

import sys
import time
from concurrent import futures
from typing import TYPE_CHECKING, Callable

import pytest

from grescheck import output
from grescheck.errors import GrescheckError
from grescheck.jobs.safety import JOB_MINUTES, minutes_of
from grescheck.jobs.work import Work
from grescheck.model.plural import counted
from grescheck.plugin.planning import Plan, most_gpus
from grescheck.plugin.recorder import Recorder
from grescheck.results import audit_text, text
from grescheck.results.record import Result, Run, Verdict
from grescheck.target.base import Target

if TYPE_CHECKING:
    from _pytest.terminal import TerminalReporter

_LOG_PROGRESS_EVERY = 10  # seconds, where there is no terminal


def wait_showing(future: futures.Future[Work], progress: Callable[[], str], log: Callable[[str], None]) -> Work:
    """On a terminal the progress shows after the cursor, and is wiped again."""
    on_terminal, logged, shown = sys.stdout.isatty(), time.monotonic(), False
    try:
        while not futures.wait([future], timeout=1).done:
            output.stop_if_lost()
            if on_terminal:
                # Saves the cursor, and writes without wrapping.
                print(f"\x1b7\x1b[?7l\x1b[K [jobs: {text.printable(progress())}]\x1b[?7h\x1b8", end="", flush=True)
                shown = True
            elif time.monotonic() - logged > _LOG_PROGRESS_EVERY:
                log(f"waiting for jobs: {progress()}")
                logged = time.monotonic()
    finally:
        if shown:
            print("\x1b[K", end="", flush=True)
    return future.result()


class Console:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.aftermath: Result | None = None
        self.comparison = ""
        self.about_the_rerun = ""

    @property
    def _reporter(self) -> TerminalReporter | None:
        return self._config.pluginmanager.get_plugin("terminalreporter")

    def line(self, line: str, **markup: bool) -> None:
        if self._reporter:
            self._reporter.write_line(text.printable(line), **markup)

    def plan(self, plans: dict[pytest.Item, Plan], target: Target) -> None:
        rows: dict[str, tuple[int, int]] = {}  # jobs and GPU-minutes
        for item, plan in plans.items():
            if plan.submission or plan.action or plan.history:
                name = str(plan.submission or f"{item.name}: up to {counted(plan.own_jobs, 'job')}")
                minutes = minutes_of(plan.submission, target.scope) if plan.submission else JOB_MINUTES
                rows[name] = (plan.own_jobs or 1, most_gpus(plan, target.scope) * minutes)
        self.line("GPU-minutes  job")
        for name, (_, gpu_minutes) in rows.items():
            self.line(f"{gpu_minutes:11,}  {name}")
        rounds = self._config.option.repeat
        jobs, total = (rounds * sum(row[at] for row in rows.values()) for at in (0, 1))
        in_rounds = f" in {rounds} rounds" if rounds > 1 else ""
        self.line(
            f"plan: {counted(jobs, 'job')}{in_rounds}, {target.max_jobs} at a time, at most "
            f"{total:,} GPU-minutes if each reached its time limit"
        )
        blocked = sum(plan.obstacle is not None for plan in plans.values())
        self.line(f"{counted(blocked, 'check')} cannot run here. Nothing was submitted.")

    def summary(self, run: Run) -> None:
        if self.aftermath and self.aftermath.verdict is Verdict.FAIL:
            self._section(self.aftermath.id, text.describe(self.aftermath).splitlines())
        self._section("against the baseline", self.comparison.splitlines())
        self._section("grescheck", audit_text.summary(run, run.audit) if run.audit else text.summary(run))

    def last_lines(self, recorder: Recorder | None, target: Target, problem: GrescheckError | None) -> None:
        if problem:
            self.line(f"grescheck: {problem}", red=True)
        if recorder is None:
            self.line(f"grescheck: no job was sent to {target.label}")
            return
        run = recorder.run
        self.line(text.where_saved(recorder.folder, recorder.write_error))
        rounds = f" over {self._config.option.repeat} rounds" if self._config.option.repeat > 1 else ""
        swept = f"; {text.coverage_line(run)}" if run.coverage else ""
        swept += f"; {audit_text.extent(run.audit)}" if run.audit else ""
        colour = {0: "green", 1: "red"}.get(run.exit_code, "yellow")
        self.line(
            f"grescheck: {text.headline(run)} on {target.label}{rounds}: {text.tally(run)}{swept}",
            bold=True,
            **{colour: True},
        )

    def _section(self, title: str, lines: list[str]) -> None:
        if lines and self._reporter:
            self._reporter.write_sep("=", title)
            for line in lines:
                self.line(line)
