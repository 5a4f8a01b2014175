"""What `grescheck trend` shows of a folder of runs, cluster by cluster."""

from __future__ import annotations

import datetime
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from grescheck.results.episodes import Failure, Flaky, failures_and_flaky
from grescheck.results.history import History, Past
from grescheck.results.proof_map import ProofMap, proof_map
from grescheck.results.proofs import CLOCK_SLACK
from grescheck.results.record import Excuse
from grescheck.results.timeline import Timeline, timeline

FILE_NAME = "trend.html"


class Known(NamedTuple):
    excuse: Excuse
    runs: list[Past]  # in which it showed


class ClusterTrend(NamedTuple):
    title: str
    runs: list[Past]
    timeline: Timeline
    failures: list[Failure]
    flaky: list[Flaky]
    known: list[Known]
    gpus: ProofMap | None  # None without a sweep

    @property
    def open_failures(self) -> list[Failure]:
        return [failure for failure in self.failures if not failure.mended]


class Trend(NamedTuple):
    folder: Path
    now: datetime.datetime
    clusters: list[ClusterTrend]  # real ones first
    problems: list[str]


def trend_of(history: History, folder: Path, now: datetime.datetime) -> Trend:
    ordered = sorted(_by_cluster(history.runs).items(), key=lambda entry: (entry[0][0], -len(entry[1])))
    clusters = [_cluster_trend(is_sandbox, name, runs, now) for (is_sandbox, name), runs in ordered]
    problems = [*history.problems, *(problem for each in clusters if each.gpus for problem in each.gpus.problems)]
    problems += [
        f"{run.file}: it is dated in the future, so its proofs do not count"
        for run in history.runs
        if run.started > now + CLOCK_SLACK
    ]
    return Trend(folder, now, clusters, problems)


def _by_cluster(runs: Sequence[Past]) -> dict[tuple[bool, str | None], list[Past]]:
    """A cluster that did not answer gave no name. It is taken for the only one in the nearest folder that has any."""
    names: dict[tuple[bool, Path], set[str]] = defaultdict(set)
    for run in runs:
        for parent in run.file.parents:
            names[run.sandbox, parent].update([run.setup.name] if run.setup else [])
    grouped = defaultdict(list)
    for run in runs:
        near = next(filter(None, (names.get((run.sandbox, parent)) for parent in run.file.parents)), set())
        grouped[run.sandbox, run.setup.name if run.setup else next(iter(near)) if len(near) == 1 else None].append(run)
    return grouped


def _cluster_trend(is_sandbox: bool, name: str | None, runs: list[Past], now: datetime.datetime) -> ClusterTrend:
    setup = next((run.setup for run in reversed(runs) if run.setup), None)
    kind = "sandbox" if is_sandbox else "cluster"
    title = f"{kind} {name} (Slurm {setup.version})" if setup else f"a {kind} that did not answer"
    known: dict[str, Known] = {}
    for run in runs:
        for excuse in run.excuses:
            known.setdefault(excuse.title, Known(excuse, [])).runs.append(run)
    latest_first = sorted(known.values(), key=lambda each: each.runs[0].started, reverse=True)
    gpus = proof_map(runs, setup, now) if setup and any(run.swept for run in runs) else None
    return ClusterTrend(title, runs, timeline(runs), *failures_and_flaky(runs), latest_first, gpus)
