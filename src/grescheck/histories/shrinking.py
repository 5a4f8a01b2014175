"""Shortens a history that fails: first by dropping operations, then by dropping options."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from typing import Callable

from msgspec.structs import replace

from grescheck.model import operations as op

History = tuple[op.Operation, ...]
# Tries the candidates, and returns the operations that one of them performed until it failed in the same way.
FirstThatFails = Callable[[Sequence[History]], "History | None"]


def shrink(history: History, first_that_fails: FirstThatFails) -> History:
    tried = {history}
    while True:
        before = history
        for candidates_of in (_without_many, _without_one, _with_fewer_options):
            while True:
                candidates = [each for each in dict.fromkeys(candidates_of(history)) if each and each not in tried]
                if not (shorter := first_that_fails(candidates)):
                    tried.update(candidates)
                    break
                history = shorter
                tried.add(history)
        if history == before:
            return history


def _without_many(history: History) -> Iterator[History]:
    """Most of a long history has no bearing on its end."""
    last = op.job_of(history[-1])
    if last:
        yield tuple(each for each in history if op.job_of(each) == last)
        yield tuple(each for each in history if op.job_of(each) in (last, ""))
    size = len(history) // 2
    while size > 3:
        yield from (history[:at] + history[at + size :] for at in range(0, len(history) - size, size))
        size //= 2
    for label in filter(None, dict.fromkeys(map(op.job_of, history))):
        yield tuple(each for each in history if op.job_of(each) != label)


def _without_one(history: History) -> Iterator[History]:
    return (history[:at] + history[at + 1 :] for at in range(len(history) - 1))


def _with_fewer_options(history: History) -> Iterator[History]:
    for at, operation in enumerate(history):
        if isinstance(operation, (op.Submit, op.Update)):
            words = shlex.split(operation.options)
            for dropped in range(len(words) if isinstance(operation, op.Submit) or len(words) > 1 else 0):
                simpler = replace(operation, options=shlex.join(words[:dropped] + words[dropped + 1 :]))
                yield (*history[:at], simpler, *history[at + 1 :])
