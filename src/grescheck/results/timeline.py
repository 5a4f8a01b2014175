"""The trend page's plots of verdicts over time. No I/O."""

from __future__ import annotations

import datetime
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from grescheck.errors import ExitCode
from grescheck.results.history import Past
from grescheck.results.past_changes import configuration_changes
from grescheck.results.record import Verdict

_A_BAR_FOR_EACH = 60  # up to this many runs; with more, the axis is time
_MOST_BARS = 400
_NARROWING = ("-k", "paths", "--deselect", "--ignore", "--lf", "--sw", "--nodelist")
_HOUR, _DAY = 3600, 86400
_THINNEST = 4  # percent of a plot's height
_WORST_FIRST = ("failed", "unfinished", "inconclusive", "passed")
_FROM_THE_BOTTOM = (Verdict.FAIL, Verdict.KNOWN, Verdict.PASS, Verdict.INCONCLUSIVE, Verdict.NOT_APPLICABLE)


class Bar(NamedTuple):
    slot: int
    run: Past  # the worst of those in its slot
    runs: int

    def parts(self, most: int) -> list[tuple[Verdict, float, float]]:
        """Each verdict's top and height, in percent of `most`. One failure among thousands of checks still shows."""
        heights = {each: 100 * self.run.counts[each] / most for each in _FROM_THE_BOTTOM if self.run.counts[each]}
        drawn = {verdict: max(height, _THINNEST) for verdict, height in heights.items()}
        scale = min(1, 100 / (sum(drawn.values()) or 1))
        tops = itertools.accumulate(drawn.values())
        return [(each, round(100 - top * scale, 1), round(drawn[each] * scale, 1)) for each, top in zip(drawn, tops)]


class Lane(NamedTuple):
    """Runs that can be compared."""

    name: str
    runs: list[Past]
    bars: list[Bar]

    @property
    def tally(self) -> str:
        found = Counter(map(outcome, self.runs))
        return ", ".join(f"{found[name]:,} {name}" for name in reversed(_WORST_FIRST) if found[name])

    @property
    def most_checks(self) -> int:
        return max(sum(bar.run.counts.values()) for bar in self.bars)


class Timeline(NamedTuple):
    lanes: list[Lane]
    slots: int
    ticks: list[tuple[int, str]]  # a slot and its date
    unit: str  # what a bar stands for
    changes: dict[int, list[str]]  # of the cluster's configuration, by slot


def outcome(run: Past) -> str:
    """`passed`, `failed`, `inconclusive` or, for a run that did not get to its end, `unfinished`."""
    if run.exit_code == ExitCode.FAILED or run.failed:
        return "failed"
    names: dict[int, str] = {ExitCode.OK: "passed", ExitCode.INCONCLUSIVE: "inconclusive"}
    return names.get(run.exit_code, "unfinished") if run.finished else "unfinished"


def timeline(runs: Sequence[Past]) -> Timeline:
    first, span = runs[0].started, (runs[-1].started - runs[0].started).total_seconds()
    if len(runs) <= _A_BAR_FOR_EACH or (span < _DAY and len(runs) <= _MOST_BARS):
        places, times, unit = list(range(len(runs))), [run.started for run in runs], "a run"
    else:
        step = _HOUR if span < 5 * _DAY else _DAY * math.ceil((span + _DAY) / _DAY / _MOST_BARS)
        start = first.replace(hour=0, minute=0, second=0) if step > _HOUR else first.replace(minute=0, second=0)
        places = [int((run.started - start).total_seconds() // step) for run in runs]
        times = [start + datetime.timedelta(seconds=step * at) for at in range(places[-1] + 1)]
        unit = "the worst run of " + {_HOUR: "an hour", _DAY: "a day"}.get(step, f"{step // _DAY} days")
    by_lane: dict[str, dict[int, list[Past]]] = defaultdict(lambda: defaultdict(list))
    for place, run in zip(places, runs):
        by_lane[_lane_of(run)][place].append(run)
    lanes = [
        Lane(
            name,
            [run for members in slots.values() for run in members],
            [Bar(slot, min(reversed(members), key=_severity), len(members)) for slot, members in slots.items()],
        )
        for name, slots in sorted(by_lane.items())
    ]
    form = "%Y-%m-%d" if span > 3 * _DAY else "%m-%d %H:%M"
    parts = min(4, len(times) // 8)  # a few bars do not fill the plot, and leave no room for more dates
    marked = sorted({round(part * (len(times) - 1) / max(parts, 1)) for part in range(parts + 1)})
    return Timeline(
        lanes, len(times), [(slot, times[slot].strftime(form)) for slot in marked], unit, _changes(runs, places)
    )


def _changes(runs: Sequence[Past], places: Sequence[int]) -> dict[int, list[str]]:
    seen = [(place, run.setup) for place, run in zip(places, runs) if run.setup]
    found: dict[int, list[str]] = {}
    for (_, old), (place, new) in zip(seen, seen[1:]):
        if old is not new and (changes := configuration_changes(old, new)):
            found.setdefault(place, []).extend(changes)
    return found


def _lane_of(run: Past) -> str:
    narrowing = [name for name in _NARROWING if name in run.selection]
    is_narrowed = narrowing and not (
        run.kind == "sweep" and narrowing in (["-k"], ["paths"]) and "-m" not in run.selection
    )
    return f"{run.kind}, narrowed" if is_narrowed else run.kind


def _severity(run: Past) -> int:
    return _WORST_FIRST.index(outcome(run))
