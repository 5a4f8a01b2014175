"""Shrinks a failing request to the fewest options and the smallest numbers.

Hypothesis shrinks one job at a time. Here all of a round's candidates go through the pool together.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Callable

from grescheck.model.request import MEMORY_OPTIONS, Request
from grescheck.model.states import Launcher
from grescheck.model.submission import Submission


def shrink(failing: Submission, first_that_fails: Callable[[list[Submission]], Submission | None]) -> Submission:
    while simpler := first_that_fails(list(dict.fromkeys(_simpler(failing)))):
        failing = simpler
    return failing


def size(submission: Submission) -> tuple[int, int]:
    options = submission.components[0].options()
    return len(options), sum(int(number).bit_length() for number in re.findall(r"[=:](\d+)", " ".join(options)))


def _simpler(submission: Submission) -> Iterator[Submission]:
    if submission.launcher is not Launcher.SRUN:
        yield submission.but(launcher=Launcher.SRUN)
    for request in _simpler_requests(submission.components[0]):
        if request.wants_gpus:
            yield submission.but(components=(request,))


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
    elif match := re.fullmatch(r"((?:gres/)?gpu:)?([\w.-]+:)?(\d+)", str(value) if name != "gpu_bind" else ""):
        prefix, kind, count = match[1] or "", match[2] or "", int(match[3])
        if kind:
            yield f"{prefix}{count}" if prefix else count
        yield from (f"{prefix}{kind}{less}" for less in (1, count - 1) if 0 < less < count)
