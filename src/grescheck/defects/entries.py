"""One known defect: what it excuses, and where."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Optional, Union

from msgspec import Struct

from grescheck.defects.facts import FACTS
from grescheck.errors import UsageError
from grescheck.model import tomlform
from grescheck.model.evidence import Outcome
from grescheck.model.forms import Name
from grescheck.model.job import Job
from grescheck.model.release import Release
from grescheck.model.states import JobState, Launcher
from grescheck.rules.claims import Code
from grescheck.rules.judge import Violation
from grescheck.rules.registry import RULES

FORMAT = 1


class Symptom(Struct, frozen=True, kw_only=True):
    """A broken claim matches if it agrees with all that is given."""

    rule: str
    code: Optional[Code] = None
    actual: Union[int, str, tuple[int, ...], None] = None  # a number, an outcome, a job state or a list of indexes
    least: Optional[int] = None  # bounds on the actual number
    most: Optional[int] = None
    said: str = ""  # a regular expression, searched in Slurm's own words

    def matches(self, violation: Violation) -> bool:
        claim = violation.claim
        return (
            self.rule == violation.rule.id
            and self.code in (None, claim.code)
            and self.actual in (None, claim.actual)
            and (self.least is None or (isinstance(claim.actual, int) and claim.actual >= self.least))
            and (self.most is None or (isinstance(claim.actual, int) and claim.actual <= self.most))
            and bool(re.search(self.said, claim.said))
        )


class Defect(Struct, frozen=True, kw_only=True):
    id: Name
    title: str
    first: str  # the releases that have it
    last: str = ""  # empty until a release is seen without it
    inferred: str = ""  # which part of that range was not run, and what it rests on
    when: tuple[str, ...]  # facts that must all hold: `a|b` for either, `!a` for its absence
    launchers: tuple[Launcher, ...] = tuple(Launcher)
    symptoms: tuple[Symptom, ...]
    checks: tuple[str, ...] = ()  # the checks whose own assertions it breaks as well
    layout: str = "mixed"
    reproducer: str
    other_reproducers: tuple[str, ...] = ()  # as `LAYOUT: COMMAND`, for releases in which the first does not show it
    workaround: str

    @property
    def reproducers(self) -> list[tuple[str, str]]:
        """Each with its layout."""
        others = (each.partition(": ") for each in self.other_reproducers)
        return [(self.layout, self.reproducer), *((layout, command) for layout, _, command in others)]

    def is_in(self, release: Release) -> bool:
        return Release.parse(self.first) <= release <= (Release.parse(self.last) if self.last else release)

    def explains(self, violation: Violation) -> bool:
        subject = violation.subject
        if isinstance(subject, Job) and subject.launcher not in self.launchers:
            return False
        return (
            any(symptom.matches(violation) for symptom in self.symptoms)
            and self.is_in(subject.cluster.release)
            and all(any(_holds(fact, violation) for fact in condition.split("|")) for condition in self.when)
        )


class _DefectsFile(Struct, frozen=True):
    defects: tuple[Defect, ...] = ()


def parse_defects(text: str, source: str) -> tuple[Defect, ...]:
    defects = tomlform.decode(text, _DefectsFile, source, FORMAT).defects
    for defect in defects:
        try:
            _validate(defect)
        except (ValueError, re.error) as error:
            raise UsageError(f"{source}: {defect.id}: {error}") from error
    return defects


def explaining(defects: Iterable[Defect], violation: Violation) -> Defect | None:
    return next((defect for defect in defects if defect.explains(violation)), None)


def _holds(fact: str, violation: Violation) -> bool:
    return FACTS[fact.removeprefix("!")](violation) != fact.startswith("!")


def _validate(defect: Defect) -> None:
    for release in (defect.first, defect.last or defect.first):
        Release.parse(release)
    for fact in (fact for condition in defect.when for fact in condition.split("|")):
        _require_known("fact", fact.removeprefix("!"), FACTS)
    for symptom in defect.symptoms:
        _require_known("rule", symptom.rule, RULES)
        if isinstance(symptom.actual, str):
            _require_known("outcome or job state", symptom.actual, [each.value for each in (*Outcome, *JobState)])
        re.compile(symptom.said)


def _require_known(kind: str, name: str, known: Iterable[str]) -> None:
    if name not in known:
        raise ValueError(f"there is no {kind} {name!r}; {tomlform.suggestion(name, known)}")
