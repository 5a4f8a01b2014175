"""How a rule is declared, and the claims that it makes."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Callable, NamedTuple

from grescheck.model.evidence import Outcome
from grescheck.model.job import Job, Part

OWN_ASSERTION = "check"  # in place of a rule's id


class Claim(NamedTuple):
    held: bool
    expected: str
    actual: str
    node: str = ""


Claims = Iterator[Claim]


@dataclass(frozen=True)
class Rule:
    id: str
    promise: str
    source: str  # the manual's entry
    claims: Callable[[Job], Iterable[tuple[Part | None, Claim]]]
    needs_every_option: bool  # an option that we do not model could make it wrong


RULES: dict[str, Rule] = {}


def rule(
    id: str, source: str, needs_every_option: bool = False, outcome: Outcome = Outcome.RAN
) -> Callable[[Callable[[Part], Claims]], Rule]:
    """A rule about each allocation of a job. Its docstring is its promise. It applies where it yields a claim."""

    def register(function: Callable[[Part], Claims]) -> Rule:
        def claims(job: Job) -> Iterator[tuple[Part, Claim]]:
            parts = job.parts if job.evidence.outcome is outcome else ()
            # The per-node lines go blank when a job ends, as an srun job does whose step fails.
            parts = tuple(part for part in parts if part.nodes or outcome is not Outcome.RAN)
            return ((part, claim) for part in parts for claim in function(part))

        return _register(Rule(id, inspect.getdoc(function) or "", source, claims, needs_every_option))

    return register


def job_rule(id: str, source: str, needs_every_option: bool = False) -> Callable[[Callable[[Job], Claims]], Rule]:
    """A rule about a job as a whole, whether it ran or not."""

    def register(function: Callable[[Job], Claims]) -> Rule:
        def claims(job: Job) -> Iterator[tuple[None, Claim]]:
            return ((None, claim) for claim in function(job))

        return _register(Rule(id, inspect.getdoc(function) or "", source, claims, needs_every_option))

    return register


def exactly(expected: object, actual: object, what: str, node: str = "", why: str = "") -> Claim:
    """`what` holds {} where the value goes, as in `{} GPUs`."""
    return Claim(expected == actual, _said(what.format(expected), why), what.format(actual), node)


def between(least: int, most: int | None, actual: int, what: str, node: str = "", why: str = "") -> Claim:
    if least == most:
        return exactly(least, actual, what, node, why)
    span = f"at least {least}" if most is None else f"{least} to {most}" if least else f"at most {most}"
    held = least <= actual and (most is None or actual <= most)
    return Claim(held, _said(what.format(span), why), what.format(actual), node)


def listed(items: Iterable[object]) -> str:
    return ",".join(map(str, items)) or "none"


def _said(expected: str, why: str) -> str:
    return f"{expected} ({why})" if why else expected


def _register(new: Rule) -> Rule:
    assert new.id not in RULES
    RULES[new.id] = new
    return new
