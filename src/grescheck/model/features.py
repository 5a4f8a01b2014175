"""The grammar of --constraint."""

from __future__ import annotations

import functools
import re
from collections.abc import Collection
from typing import Callable

Test = Callable[[Collection[str]], bool]  # of a node's features

_NAME = r"[^\s&|,()\[\]*]+"
_LONGEST = 400  # which also bounds how deep parentheses go


def features_in(constraint: str) -> list[str]:
    """The names in a constraint of any form."""
    return list(dict.fromkeys(re.findall(_NAME, re.sub(r"\*\d+", "", constraint))))


@functools.lru_cache(maxsize=256)
def parse_constraint(text: str) -> Test:
    """For the forms that each node meets by itself. Counts and square brackets, which do not, raise ValueError."""
    tokens = re.findall(rf"{_NAME}|.", text[:_LONGEST], re.DOTALL)[::-1]
    test = _expression(tokens, text)
    if tokens or len(text) > _LONGEST:
        raise _unread(text)
    return test


def meets(features: Collection[str], constraint: str | None) -> bool:
    return not constraint or parse_constraint(constraint)(features)


def _expression(tokens: list[str], text: str) -> Test:
    """Slurm reads from left to right, with no precedence."""
    test = _term(tokens, text)
    while tokens and tokens[-1] in "&,|":
        test = _combined(any if tokens.pop() == "|" else all, test, _term(tokens, text))
    return test


def _term(tokens: list[str], text: str) -> Test:
    token = tokens.pop() if tokens else ""
    if re.fullmatch(_NAME, token):
        return lambda features: token in features
    if token == "(":
        test = _expression(tokens, text)
        if tokens and tokens.pop() == ")":
            return test
    raise _unread(text)


def _combined(operator: Callable[[list[bool]], bool], first: Test, second: Test) -> Test:
    return lambda features: operator([first(features), second(features)])


def _unread(text: str) -> ValueError:
    return ValueError(f"{text[:_LONGEST]!r} is not a constraint such as a100&(ib|roce)")
