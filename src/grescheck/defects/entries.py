"""One known defect: exactly what goes wrong, and where."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Optional

from msgspec import Struct

from grescheck.defects.facts import OF_AN_ASSERTION, OF_AN_UPGRADE, Facts, facts_of, job_of
from grescheck.defects.fixes import FixId, has_fix
from grescheck.defects.formulas import facts_in, require_known_facts, value_of
from grescheck.defects.history_facts import OF_A_HISTORY
from grescheck.defects.job_facts import OF_A_JOB
from grescheck.errors import UsageError
from grescheck.model import tomlform
from grescheck.model.forms import Name
from grescheck.model.operations import Operation
from grescheck.model.release import Release
from grescheck.model.states import Launcher
from grescheck.model.upgrade import Upgrade
from grescheck.rules.claims import Claim, Code
from grescheck.rules.judge import Violation
from grescheck.rules.registry import OWN_ASSERTION, RULES

FORMAT = 2
_SLURM_SAYS_WHY = (
    Code.RUNS,
    Code.IS_DECIDED,
    Code.STEP_STARTS,
    Code.IS_ACCEPTED,
    Code.NEW_STEP_STARTS,
    Code.FITTING_STEP_STARTS,
)


class Symptom(Struct, frozen=True, kw_only=True):
    """One wrong result. All but `said` are formulas."""

    rule: str
    code: Code
    actual: Optional[str] = None
    least: Optional[str] = None  # with `most`, in place of `actual`
    most: Optional[str] = None
    said: str = ""  # a regular expression, searched in Slurm's own words
    when: str = "True"

    def matches(self, rule_id: str, claim: Claim, facts: Facts) -> bool:
        if (self.rule, self.code) != (rule_id, claim.code):
            return False
        if not (re.search(self.said, claim.said) and value_of(self.when, facts)):
            return False
        if self.least and self.most:
            least, most = value_of(self.least, facts), value_of(self.most, facts)
            return None not in (least, most) and least <= claim.actual <= most
        return self.actual is None or bool(value_of(self.actual, facts) == claim.actual)


class Defect(Struct, frozen=True, kw_only=True):
    id: Name
    formerly: tuple[Name, ...] = ()  # the ids of entries with the same cause, which stored runs may name
    title: str
    manual: str  # the place that promises otherwise, and what it promises
    first: str  # the releases that have it
    last: str = ""  # empty until a release is seen without it
    fix: Optional[FixId] = None  # in place of `last`, its entry in slurm-fixes.toml: it ends just before that version
    inferred: str = ""  # which part of that range was not run, and what it rests on
    when: tuple[str, ...]  # formulas that must all hold
    launchers: tuple[Launcher, ...] = tuple(Launcher)
    symptoms: tuple[Symptom, ...]
    layout: str = "mixed"
    reproducer: str
    other_reproducers: tuple[str, ...] = ()  # as `LAYOUT: COMMAND`, for other symptoms or releases
    history: tuple[Operation, ...] = ()  # if it needs one. Its formulas may then also name the facts of a history
    workaround: str

    @property
    def reproducers(self) -> list[tuple[str, str]]:
        """Each with its layout."""
        others = (each.partition(": ") for each in self.other_reproducers)
        return [(self.layout, self.reproducer), *((layout, command) for layout, _, command in others)]

    def is_in(self, version: Release | str) -> bool:
        """A release without a patch level stands for its last version."""
        release = Release.parse(str(version))
        if self.fix and has_fix(str(version), self.fix):
            return False
        return Release.parse(self.first) <= release <= (Release.parse(self.last) if self.last else release)

    def explains(self, violation: Violation) -> bool:
        return self.symptom_of(violation) is not None

    def symptom_of(self, violation: Violation) -> Symptom | None:
        has_the_rule = any(each.rule == violation.rule.id for each in self.symptoms)
        is_in_range = has_the_rule and self.is_in(violation.subject.cluster.version)
        facts = facts_of(violation, bool(self.history)) if is_in_range else None
        if facts is None or ((job := job_of(violation)) and job.launcher not in self.launchers):
            return None
        return self._matching(violation.rule.id, violation.claim, facts)

    @property
    def is_of_an_assertion(self) -> bool:
        return any(each.rule == OWN_ASSERTION for each in self.symptoms)

    def explains_assertion(self, claim: Claim, version: str) -> bool:
        is_in_range = self.is_of_an_assertion and self.is_in(version)
        return is_in_range and self._matching(OWN_ASSERTION, claim, Facts(claim)) is not None

    def _matching(self, rule_id: str, claim: Claim, facts: Facts) -> Symptom | None:
        if not all(value_of(condition, facts) for condition in self.when):
            return None
        return next((each for each in self.symptoms if each.matches(rule_id, claim, facts)), None)


class Withdrawn(Struct, frozen=True, kw_only=True):
    """An entry of an earlier release of grescheck that was no defect."""

    id: Name
    why: str


class DefectList(Struct, frozen=True):
    defects: tuple[Defect, ...] = ()
    withdrawn: tuple[Withdrawn, ...] = ()


def parse_defects(text: str, source: str) -> DefectList:
    listed = tomlform.decode(text, DefectList, source, FORMAT)
    for defect in listed.defects:
        try:
            _validate(defect)
        except (ValueError, re.error) as error:
            raise UsageError(f"{source}: {defect.id}: {error}") from error
    return listed


def explaining(defects: Iterable[Defect], violation: Violation) -> Defect | None:
    return next((defect for defect in defects if defect.explains(violation)), None)


def _validate(defect: Defect) -> None:
    for release in (defect.first, defect.last or defect.first):
        Release.parse(release)
    if not (defect.symptoms and defect.manual and any(map(facts_in, defect.when))):
        raise ValueError("it needs a symptom, the manual's promise, and a condition that names a fact")
    for symptom in defect.symptoms:
        known = _facts_for(symptom, defect)
        for formula in filter(None, (*defect.when, symptom.when, symptom.actual, symptom.least, symptom.most)):
            require_known_facts(formula, known)
        _require_exact(symptom)


def _facts_for(symptom: Symptom, defect: Defect) -> Iterable[str]:
    if defect.is_of_an_assertion:
        if (symptom.rule, symptom.code) != (OWN_ASSERTION, Code.STATED_VALUE):
            raise ValueError(f"beside the rule {OWN_ASSERTION!r}, each symptom needs it and the code 'stated_value'")
        return OF_AN_ASSERTION
    if symptom.rule not in RULES:
        raise ValueError(f"there is no rule {symptom.rule!r}; {tomlform.suggestion(symptom.rule, RULES)}")
    if defect.history:
        return {*OF_A_HISTORY, *OF_A_JOB}
    return OF_AN_UPGRADE if RULES[symptom.rule].judges is Upgrade else OF_A_JOB


def _require_exact(symptom: Symptom) -> None:
    """An entry that took any wrong result would hide every other fault of its rule."""
    if symptom.code in _SLURM_SAYS_WHY and any(re.search(symptom.said, text) for text in ("", "srun: error: x")):
        raise ValueError(f"{symptom.code} needs `said`, with the words that Slurm gives as its reason")
    if symptom.least or symptom.most:
        if symptom.actual or not (facts_in(symptom.least or "0") and facts_in(symptom.most or "0")):
            raise ValueError(f"{symptom.code} needs either `actual`, or a `least` and a `most` that follow from facts")
    elif not symptom.actual and symptom.code not in (Code.STEP_STARTS, Code.STEP_IS_CREATED, Code.FITTING_STEP_STARTS):
        raise ValueError(f"{symptom.code} does not say what the wrong result is; give `actual`")
