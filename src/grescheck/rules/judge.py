"""Holds a job, a snapshot or an upgrade to every rule about it."""

from __future__ import annotations

from dataclasses import dataclass

from grescheck.model.history import Event
from grescheck.model.job import Job, Part
from grescheck.rules import (
    accounted,
    accounting,
    cluster,
    counts,
    cpus,
    devices,
    ended,
    enforcement,
    history,
    memory,
    outcome,
    physical,
    placement,
    plainer,
    rest,
    steps,
    upgrade,
    variables,
)
from grescheck.rules.claims import Claim
from grescheck.rules.registry import RULES, Rule, Subject

RULE_MODULES = (
    history,
    outcome,
    plainer,
    counts,
    memory,
    cpus,
    devices,
    physical,
    placement,
    variables,
    steps,
    ended,
    accounting,
    rest,
    enforcement,
    cluster,
    upgrade,
    accounted,
)


@dataclass(frozen=True)
class Violation:
    rule: Rule
    claim: Claim
    subject: Subject
    part: Part | None
    job: Job | None = None  # for a snapshot's violation, the job of ours that brought it about
    event: Event | None = None  # in a history, the operation that showed it


@dataclass(frozen=True)
class Judgement:
    kept: tuple[Rule, ...]
    violations: tuple[Violation, ...]
    unjudged: tuple[Rule, ...]  # because of options that we do not model


def all_rules() -> list[Rule]:
    return sorted(RULES.values(), key=lambda rule: rule.id)


def judge(subject: Subject) -> Judgement:
    kept, violations, unjudged = [], [], []
    unmodelled = isinstance(subject, Job) and any(request.unmodelled for request in subject.requests)
    for rule in (rule for rule in all_rules() if isinstance(subject, rule.judges)):
        if unmodelled and rule.needs_every_option:
            unjudged.append(rule)
            continue
        claims = list(rule.claims(subject))
        broken = [Violation(rule, claim, subject, part) for part, claim in claims if not claim.held]
        violations += broken
        if claims and not broken:
            kept.append(rule)
    return Judgement(tuple(kept), tuple(violations), tuple(unjudged))
