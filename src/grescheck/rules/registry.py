"""How a rule is declared."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Callable, TypeVar, Union

from grescheck.model.evidence import Outcome
from grescheck.model.history import Event
from grescheck.model.job import Job, Part
from grescheck.model.recorded import Accounted
from grescheck.model.snapshot import Snapshot
from grescheck.model.upgrade import Upgrade
from grescheck.rules.claims import Claim, Claims
from grescheck.rules.needs import Need

OWN_ASSERTION = "check"  # in place of a rule's id

Subject = Union[Job, Snapshot, Upgrade, Accounted, Event]
S = TypeVar("S", Job, Snapshot, Upgrade, Accounted, Event)


@dataclass(frozen=True)
class Rule:
    id: str
    promise: str
    source: str  # the manual's entry
    judges: type[Subject]
    claims: Callable[[Any], Iterable[tuple[Part | None, Claim]]]
    needs_every_option: bool  # an option that we do not model could make it wrong
    needs: tuple[Need, ...]  # the evidence that it needs beyond Slurm's records. A job that we send has all of it
    of_a_part: Callable[[Part], Claims] | None = None  # for a caller that has only parts which hold nodes


RULES: dict[str, Rule] = {}


def rule(
    id: str,
    source: str,
    needs_every_option: bool = False,
    outcome: Outcome = Outcome.RAN,
    needs: tuple[Need, ...] = (Need.OUR_JOB,),
) -> Callable[[Callable[[Part], Claims]], Rule]:
    """A rule about each allocation of a job. Its docstring is its promise. It applies where it yields a claim."""

    def register(function: Callable[[Part], Claims]) -> Rule:
        def claims(job: Job) -> Iterator[tuple[Part, Claim]]:
            parts = job.parts if job.evidence.outcome is outcome else ()
            # The per-node lines go blank when a job ends, as an srun job does whose step fails.
            parts = tuple(part for part in parts if part.nodes or outcome is not Outcome.RAN)
            return ((part, claim) for part in parts for claim in function(part))

        return _register(
            Rule(id, inspect.getdoc(function) or "", source, Job, claims, needs_every_option, needs, function)
        )

    return register


def rule_on(
    judges: type[S], id: str, source: str, needs_every_option: bool = False, needs: tuple[Need, ...] = (Need.OUR_JOB,)
) -> Callable[[Callable[[S], Claims]], Rule]:
    """A rule about a job as a whole, whether it ran or not, or about a snapshot or an upgrade."""

    def register(function: Callable[[S], Claims]) -> Rule:
        def claims(subject: S) -> Iterator[tuple[None, Claim]]:
            return ((None, claim) for claim in function(subject))

        return _register(Rule(id, inspect.getdoc(function) or "", source, judges, claims, needs_every_option, needs))

    return register


def _register(new: Rule) -> Rule:
    assert new.id not in RULES
    RULES[new.id] = new
    return new
