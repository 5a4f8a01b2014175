"""What the audit's file of checks imports."""

from __future__ import annotations

from collections.abc import Sequence

import pytest

from grescheck.errors import Cause, GrescheckError, NoEvidence, NotApplicable
from grescheck.model.plural import counted
from grescheck.rules.judge import Violation
from grescheck.rules.registry import Rule
from grescheck.workflows.audit import Tallies
from grescheck.workflows.recorded_jobs import rules_on_records

_MOST_NAMED = 5


class BrokenRule(GrescheckError):
    def __init__(self, violations: Sequence[Violation], doubt: NoEvidence | None) -> None:
        super().__init__(counted(len(violations), "finding"))
        self.violations, self.doubt = violations, doubt


def for_each_rule_on(judges: type) -> pytest.MarkDecorator:
    """The ids are the rules', so they are the same every night."""
    return pytest.mark.parametrize("rule", rules_on_records(judges), ids=lambda rule: rule.id)


def assert_kept(rule: Rule, tallies: Tallies) -> None:
    tally, doubt = tallies.by_rule[rule.id], tallies.problem
    if tally.undecided and not doubt:
        doubt = NoEvidence(
            f"a node's jobs kept changing, and every reading shows: {some(tally.undecided)}", Cause.OTHER_JOBS
        )
    if tally.violations:
        raise BrokenRule(tally.violations, doubt)
    if doubt:
        raise doubt
    if not tally.kept:
        raise NotApplicable("; ".join(tally.not_judged) or "it applies to nothing that the audit saw")


def some(problems: Sequence[str]) -> str:
    more = f"; and {len(problems) - _MOST_NAMED:,} more" if len(problems) > _MOST_NAMED else ""
    return "; ".join(problems[:_MOST_NAMED]) + more
