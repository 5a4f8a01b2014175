"""The known defects of Slurm, and whether a broken promise is one of them."""

from __future__ import annotations

import re
from collections.abc import Iterable

from msgspec import Struct

from grescheck.errors import UsageError
from grescheck.model import tomlform
from grescheck.model.cluster import Name
from grescheck.model.release import Release
from grescheck.model.submission import LAUNCHERS
from grescheck.rules.facts import facts
from grescheck.rules.judge import Violation

FORMAT = 1


class Symptom(Struct, frozen=True, kw_only=True):
    rule: str
    actual: str = ""  # a regular expression, searched in what happened


class Defect(Struct, frozen=True, kw_only=True):
    id: Name
    title: str
    first: str  # the releases that have it
    last: str = ""  # empty until a release is seen without it
    inferred: str = ""  # which part of that range was not run, and what it rests on
    when: tuple[str, ...]  # facts about the job that must all hold: `a|b` for either, `!a` for its absence
    launchers: tuple[str, ...] = LAUNCHERS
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
        job = violation.job
        if not self.is_in(job.cluster.release) or job.launcher not in self.launchers:
            return False
        if not any(
            each.rule == violation.rule.id and re.search(each.actual, violation.claim.actual) for each in self.symptoms
        ):
            return False
        known = facts(violation)
        return all(
            any((fact.lstrip("!") in known) != fact.startswith("!") for fact in condition.split("|"))
            for condition in self.when
        )


class _DefectsFile(Struct, frozen=True):
    defects: tuple[Defect, ...] = ()


def parse_defects(text: str, source: str) -> tuple[Defect, ...]:
    defects = tomlform.decode(text, _DefectsFile, source, FORMAT).defects
    for defect in defects:
        try:
            defect.is_in(Release(99, 12))
            for symptom in defect.symptoms:
                re.compile(symptom.actual)
        except (ValueError, re.error) as error:
            raise UsageError(f"{source}: {defect.id}: {error}") from error
    return defects


def explaining(defects: Iterable[Defect], violation: Violation) -> Defect | None:
    return next((defect for defect in defects if defect.explains(violation)), None)
