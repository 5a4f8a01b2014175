"""Shrinks a failing request to the fewest options and the smallest numbers, beside the fewest and smallest holders.

Hypothesis shrinks one job at a time. Here all of a round's candidates go through the pool together.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Callable

from msgspec.structs import replace

from grescheck.explore.trial import Trial
from grescheck.model.occupancy import Holder, by_node, folded
from grescheck.model.request import GPU_COUNT_OPTIONS, MEMORY_OPTIONS, Request
from grescheck.model.states import Launcher
from grescheck.model.submission import Submission
from grescheck.model.units import divide_up

Steps = tuple[tuple[Request, ...], ...]

_MOST_HOLDERS_TRIED = 8


def shrink(failing: Trial, first_that_fails: Callable[[list[Trial]], Trial | None]) -> Trial:
    """One kind of step at a time, since each change of the holders costs time."""
    while True:
        before = failing
        for kind in (_on_an_idle_cluster, _with_fewer_holders, _with_a_simpler_request, _with_smaller_holders):
            while simpler := first_that_fails(list(dict.fromkeys(kind(failing)))):
                failing = simpler
        if failing == before:
            return failing


def size(submission: Submission) -> tuple[int, int]:
    requests = (submission.components[0], *(step for group in submission.steps for step in group))
    options = [option for request in requests for option in request.options()]
    return len(options), sum(int(number).bit_length() for number in re.findall(r"[=:](\d+)", " ".join(options)))


def _on_an_idle_cluster(trial: Trial) -> Iterator[Trial]:
    if trial.occupancy:
        yield Trial(trial.submission)


def _with_fewer_holders(trial: Trial) -> Iterator[Trial]:
    holders = _each_holder(trial)
    # Of many, whole stretches go at once, so that a round stays small.
    step = divide_up(len(holders), _MOST_HOLDERS_TRIED) or 1
    for at in range(0, len(holders), step):
        yield Trial(trial.submission, folded(holders[:at] + holders[at + step :]))


def _with_a_simpler_request(trial: Trial) -> Iterator[Trial]:
    return (Trial(each, trial.occupancy) for each in _simpler(trial.submission))


def _with_smaller_holders(trial: Trial) -> Iterator[Trial]:
    holders = _each_holder(trial)
    for at, holder in enumerate(holders[:_MOST_HOLDERS_TRIED]):
        for smaller in (each for each in _smaller_holders(holder) if each != holder and not each.holds_nothing):
            yield Trial(trial.submission, folded([*holders[:at], smaller, *holders[at + 1 :]]))


def _each_holder(trial: Trial) -> list[Holder]:
    return [holder for holders in by_node(trial.occupancy).values() for holder in holders]


def _smaller_holders(holder: Holder) -> Iterator[Holder]:
    yield replace(holder, gpus=0, gpu_type="", gpu_indexes=())
    yield replace(holder, gres="")
    yield replace(holder, memory=0)
    yield replace(holder, cores=0)
    yield replace(holder, gpus=holder.gpu_count, gpu_type="", gpu_indexes=())
    if len(holder.gpu_indexes) > 1:
        yield from (
            replace(holder, gpus=0, gpu_indexes=each) for each in (holder.gpu_indexes[1:], holder.gpu_indexes[:-1])
        )
    elif holder.gpus > 1:
        yield replace(holder, gpus=holder.gpus - 1)
    yield from (replace(holder, cores=count) for count in (holder.cores // 2, holder.cores - 1) if count > 0)
    yield replace(holder, memory=holder.memory // 2000 * 1000)


def _simpler(submission: Submission) -> Iterator[Submission]:
    yield from (submission.but(steps=steps) for steps in _simpler_steps(submission.steps))
    if submission.launcher is not Launcher.SRUN and not submission.steps:
        yield submission.but(launcher=Launcher.SRUN)
    for request in _simpler_requests(submission.components[0]):
        if request.wants_gpus or request.all_gres:
            yield submission.but(components=(request,))


def _simpler_steps(groups: Steps) -> Iterator[Steps]:
    for at, group in enumerate(groups):
        fewer = [group[:place] + group[place + 1 :] for place in range(len(group))]
        simpler = [
            (*group[:place], each, *group[place + 1 :])
            for place, step in enumerate(group)
            for each in _simpler_requests(step)
        ]
        for changed in fewer + simpler:
            yield tuple(filter(None, (*groups[:at], changed, *groups[at + 1 :])))


def _simpler_requests(request: Request) -> Iterator[Request]:
    given = request.given()
    for name in given:
        yield Request(**{other: value for other, value in given.items() if other != name})
    for name, value in given.items():
        for smaller in _smaller(name, value):
            yield request.but(**{name: smaller})
    # Counts often fail only in proportion to each other.
    counts = {
        name: value for name, value in given.items() if type(value) is int and value > 1 and name not in MEMORY_OPTIONS
    }
    for first, second in ((first, second) for first in counts for second in counts if first < second):
        yield request.but(**{first: counts[first] - 1, second: counts[second] - 1})


def _smaller(name: str, value: object) -> Iterator[object]:
    if name in MEMORY_OPTIONS and isinstance(value, int):
        # Round sizes only: a bisection to the last MiB would cost many jobs and explain nothing.
        yield from (size for size in (100, value // 2000 * 1000, (value - 1) // 1000 * 1000) if 0 < size < value)
    elif type(value) is int:
        yield from (count for count in (1, value // 2, value - 1) if 0 < count < value)
    elif name == "nodes":
        yield from map(int, str(value).split("-"))
    elif name in (*GPU_COUNT_OPTIONS, "gres") and "," in str(value):
        items = str(value).split(",")
        yield from items
        for at, item in enumerate(items):
            if not item.endswith(":1"):
                yield ",".join([*items[:at], re.sub(r":\d+$", ":1", item), *items[at + 1 :]])
    elif match := re.fullmatch(
        r"((?:gres/)?(?:gpu|shard):)?([\w.-]+:)?(\d+)", str(value) if name != "gpu_bind" else ""
    ):
        prefix, kind, count = match[1] or "", match[2] or "", int(match[3])
        if kind:
            yield f"{prefix}{count}" if prefix else count
        yield from (f"{prefix}{kind}{less}" for less in (1, count - 1) if 0 < less < count)
