"""Holds a job to every rule."""

from __future__ import annotations

from dataclasses import dataclass

from grescheck.model.job import Job, Part
from grescheck.rules import accounting, counts, cpus, devices, enforcement, memory, outcome, steps, variables
from grescheck.rules.registry import RULES, Claim, Rule

RULE_MODULES = (outcome, counts, memory, cpus, devices, variables, steps, accounting, enforcement)


@dataclass(frozen=True)
class Violation:
    rule: Rule
    claim: Claim
    job: Job
    part: Part | None


@dataclass(frozen=True)
class Judgement:
    kept: tuple[Rule, ...]
    violations: tuple[Violation, ...]
    unjudged: tuple[Rule, ...]  # because of options that we do not model


def all_rules() -> list[Rule]:
    return sorted(RULES.values(), key=lambda rule: rule.id)


def judge(job: Job) -> Judgement:
    kept, violations, unjudged = [], [], []
    unmodelled = any(request.unmodelled for request in job.requests)
    for rule in all_rules():
        if unmodelled and rule.needs_every_option:
            unjudged.append(rule)
            continue
        claims = list(rule.claims(job))
        broken = [Violation(rule, claim, job, part) for part, claim in claims if not claim.held]
        violations += broken
        if claims and not broken:
            kept.append(rule)
    return Judgement(tuple(kept), tuple(violations), tuple(unjudged))
