"""When each failure of a cluster first showed, what changed then, and which checks are flaky. No I/O."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from grescheck.results.audit_record import AUDIT_FILE
from grescheck.results.history import Outcome, Past
from grescheck.results.past_changes import changes, configuration_changes, fold, our_changes
from grescheck.results.record import INVENTORY_FILE, Finding, Verdict, swept_node
from grescheck.results.text import short_id
from grescheck.rules.registry import OWN_ASSERTION

_PLACE = ("--partition", "--nodelist", "--reservation")


class _Fault(NamedTuple):
    check: str
    rule: str
    node: str  # only for the inventory, one check of which is about all nodes


@dataclass(eq=False)
class _Spell:
    """The runs in a row in which one check had one fault. Runs that did not execute the check do not count."""

    fault: _Fault
    findings: list[Finding]
    before: Past | None  # the last run in which the check did not have it
    first: Past
    last: Past
    runs: int = 1
    mended: Past | None = None


@dataclass
class Failure:
    """The checks that began to break one rule in one run, and that still do or no longer do."""

    name: str
    example: Finding
    first: Past
    before: Past | None  # the run that the changes are against
    is_first_result: bool  # no earlier run had executed its checks
    changes: list[str]
    last: Past
    mended: Past | None
    checks: list[str] = field(default_factory=list)
    nodes: str = ""


class Flaky(NamedTuple):
    check: str
    why: str
    last: Past  # the last run in which it failed


def failures_and_flaky(runs: Sequence[Past]) -> tuple[list[Failure], list[Flaky]]:
    """Open failures come first, the latest at the top. A flaky check has only its first failure, and an open one."""
    spells = list(_spells(runs))
    by_check = defaultdict(list)
    for spell in spells:
        by_check[spell.fault.check].append(spell)
    flaky = {each.check: each for each in (*_flaky_across_runs(by_check, runs), *_flaky_within_a_run(runs))}
    groups = defaultdict(list)
    for spell in spells:
        check, rule, _ = spell.fault
        if check not in flaky or not spell.mended or spell.first is by_check[check][0].first:
            name = short_id(check).partition("[")[0] if rule == OWN_ASSERTION else rule
            groups[spell.first, name, spell.mended is None].append(spell)
    previous = _runs_before(runs)
    failures = [_failure(name, members, previous.get(first)) for (first, name, _), members in groups.items()]
    failures.sort(key=lambda each: (each.mended is None, each.first.started), reverse=True)
    return failures, sorted(flaky.values(), key=lambda each: each.last.started, reverse=True)


def _runs_before(runs: Sequence[Past]) -> dict[Past, Past]:
    """For each run the one before it of the same kind, or else of any kind."""
    answered = [run for run in runs if run.setup]
    previous = dict(zip(answered[1:], answered))
    for kind in {run.kind for run in answered}:
        alike = [run for run in answered if run.kind == kind]
        previous.update(zip(alike[1:], alike))
    return previous


def _spells(runs: Sequence[Past]) -> Iterator[_Spell]:
    """In the order in which they began. Each is complete only once all have been taken."""
    open_: dict[_Fault, _Spell] = {}
    for at, run in enumerate(runs):
        faults = defaultdict(list)
        for outcome in run.failed:
            for finding in _decisive(outcome):
                node = finding.node if outcome.id.startswith(INVENTORY_FILE) else ""
                faults[_Fault(outcome.id, finding.rule, node)].append(finding)
        for fault in [fault for fault in open_ if fault not in faults and _would_show(open_[fault], run)]:
            open_.pop(fault).mended = run
        for fault, findings in faults.items():
            if spell := open_.get(fault):
                spell.last, spell.runs = run, spell.runs + 1
            else:
                before = next((runs[back] for back in reversed(range(at)) if fault.check in runs[back].executed), None)
                open_[fault] = _Spell(fault, findings, before, run, run)
                yield open_[fault]


def _would_show(spell: _Spell, run: Past) -> bool:
    """A run that asks less than the one that failed, or that ran elsewhere, mends nothing."""
    was, now = spell.last.selection, run.selection
    return (
        spell.fault.check in run.executed
        and all(name in now for name in ("--payload", "--strict") if name in was)
        and (bool(swept_node(spell.fault.check)) or all(now.get(name) in (None, was.get(name)) for name in _PLACE))
    )


def _decisive(outcome: Outcome) -> list[Finding]:
    """A check without findings failed because its rounds disagreed, which the flaky checks show."""
    return [finding for finding in outcome.findings if not finding.excused_by] or list(outcome.findings)


def _failure(name: str, spells: list[_Spell], previous: Past | None) -> Failure:
    first = spells[0].first
    earlier = [spell.before for spell in spells if spell.before]
    before = max(earlier, key=lambda run: run.started, default=previous)
    mended = [spell.mended for spell in spells if spell.mended]
    return Failure(
        name=name,
        example=spells[0].findings[0],
        first=first,
        before=before,
        is_first_result=not earlier,
        changes=list(changes(before, first, same_checks=bool(earlier))) if before else [],
        last=max((spell.last for spell in spells), key=lambda run: run.started),
        mended=max(mended, key=lambda run: run.started, default=None),
        checks=list(dict.fromkeys(spell.fault.check for spell in spells)),
        nodes=fold(each.node for spell in spells for each in spell.findings),
    )


def _flaky_across_runs(by_check: dict[str, list[_Spell]], runs: Sequence[Past]) -> Iterator[Flaky]:
    """A failure that came and went with no change is flaky if it lasted one run, or came again."""
    for check, spells in by_check.items():
        came = [each for each in spells if each.before and _passed_alike(check, each.before, each.first)]
        went = [each for each in spells if each.mended and _passed_alike(check, each.mended, each.last)]
        came_again = came and went and came[-1].first.started > went[0].last.started
        was_brief = any(spell.runs == 1 and spell in came for spell in went)
        if (came_again or was_brief) and not check.startswith(AUDIT_FILE):  # each audit judges other jobs
            failed = [run for run in runs if check in run.failed_ids]
            executed = sum(check in run.executed for run in runs)
            why = f"failed in {len(failed):,} of {executed:,} runs, and passed in between with no change in the cluster"
            yield Flaky(check, why, failed[-1])


def _flaky_within_a_run(runs: Sequence[Past]) -> Iterator[Flaky]:
    for run in runs:
        for each in (each for each in run.failed if len(set(each.flaky) - {Verdict.INCONCLUSIVE}) > 1):
            yield Flaky(each.id, f"its rounds of --repeat gave {', '.join(v.value for v in each.flaky)}", run)


def _passed_alike(check: str, old: Past, new: Past) -> bool:
    """Whether it passed in `old`, on a cluster like `new`'s. A drained node is too common to count as a change."""
    if check in old.failed_ids:
        return False
    same_setup = old.setup is new.setup or not (old.setup and new.setup and configuration_changes(old.setup, new.setup))
    return same_setup and not any(our_changes(old, new))
