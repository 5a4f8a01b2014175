"""Holds nodes to the snapshot rules while other people's jobs come and go. All nodes share each further reading."""

from __future__ import annotations

import itertools
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Callable

from grescheck.defects.circumstances import as_known
from grescheck.jobs.bookkeeping import described, examine, is_among
from grescheck.model.job import Job
from grescheck.model.request import Request
from grescheck.model.snapshot import Snapshot
from grescheck.rules.judge import Violation, judge
from grescheck.rules.needs import Need
from grescheck.rules.readings import job_with
from grescheck.workflows.recorded_jobs import Verdicts, rules_on_records

KEPT_CHANGING = "the node's jobs changed between any two readings"
UNREADABLE_JOB = "the record of one of the node's jobs cannot be read"
_TRIES_TO_SEE_ALL_JOBS = 3
_PAUSES = (0, 0, 0.2, 0.5, 1, 1, 1)  # seconds before each reading; the first has been made


@dataclass
class NodeVerdicts(Verdicts):
    snapshot: Snapshot | None = None  # of this node, as it was last read
    undecided: dict[str, str] = field(default_factory=dict)  # by rule: a fault in every reading, and never at rest


class _Readings:
    """Each is made when the first node needs it."""

    def __init__(self, first: Snapshot, read: Callable[[], Snapshot]) -> None:
        self._read, self._made = read, [(first, {node.name: node for node in first.nodes})]

    def of(self, name: str) -> Iterator[Snapshot]:
        for at, seconds in enumerate(_PAUSES):
            if at == len(self._made):
                time.sleep(seconds)
                snapshot = self._read()
                self._made.append((snapshot, {node.name: node for node in snapshot.nodes}))
            snapshot, nodes = self._made[at]
            # A node that was deleted meanwhile has no fault.
            yield snapshot.of(nodes[name]) if name in nodes else Snapshot(snapshot.cluster, (), (), False)


def judge_nodes(
    first: Snapshot,
    names: Collection[str],
    unreadable: Collection[str],
    read_again: Callable[[Collection[str]], Snapshot],
    job_of: Callable[[int], Job | None],
) -> Mapping[str, NodeVerdicts]:
    """`unreadable` are the nodes of jobs whose records cannot be read. A quiet, healthy cluster is not read again."""

    def is_unsettled(snapshot: Snapshot, name: str) -> bool:
        return snapshot.sees_all_jobs and name not in unreadable and not snapshot.knows_all_jobs_on(name)

    found, open_names = {}, set[str]()
    for node in (node for node in first.nodes if node.name in names):
        found[node.name] = _verdicts(first.of(node), node.name, unreadable)
        if found[node.name].violations or is_unsettled(first, node.name):
            open_names.add(node.name)
    readings = _Readings(first, lambda: read_again(open_names))
    for name in sorted(open_names):
        mine = readings.of(name)
        for snapshot in itertools.islice(mine, _TRIES_TO_SEE_ALL_JOBS):
            if not is_unsettled(snapshot, name):
                break
        seen = examine({name}, itertools.chain([snapshot], mine).__next__, pause=lambda _: None)
        found[name] = verdicts = _verdicts(seen.snapshot, name, unreadable)
        passing = {each.rule.id for each in verdicts.violations if not is_among(each, seen.confirmed)}
        broken = {each.rule.id for each in seen.confirmed}
        verdicts.not_judged.update(dict.fromkeys(passing, KEPT_CHANGING))
        verdicts.not_judged = {rule: why for rule, why in verdicts.not_judged.items() if rule not in broken}
        verdicts.kept = [rule for rule in verdicts.kept if rule not in broken]
        verdicts.undecided = {each.rule.id: described(each.claim) for each in seen.unconfirmed}
        verdicts.violations = [_with_its_defect(each, job_of) for each in seen.confirmed]
    return found


def _verdicts(snapshot: Snapshot, name: str, unreadable: Collection[str]) -> NodeVerdicts:
    judgement = judge(snapshot)
    found = NodeVerdicts(violations=list(judgement.violations), snapshot=snapshot)
    if snapshot.knows_all_jobs_on(name):
        found.kept = [rule.id for rule in judgement.kept]
        return found
    why = Need.ALL_JOBS.value if not snapshot.sees_all_jobs else UNREADABLE_JOB if name in unreadable else KEPT_CHANGING
    found.kept = [rule.id for rule in judgement.kept if Need.ALL_JOBS not in rule.needs]
    found.not_judged = {rule.id: why for rule in rules_on_records(Snapshot) if Need.ALL_JOBS in rule.needs}
    return found


def _with_its_defect(violation: Violation, job_of: Callable[[int], Job | None]) -> Violation:
    """Any of the node's jobs may have brought it about, or one that has given the node up."""
    snapshot = violation.subject
    assert isinstance(snapshot, Snapshot)
    resized = {each.partition: each for each in snapshot.resized if snapshot.cluster.partition(each.partition)}
    gone = (
        job_with(Request(), replace(each, nodes=(), former_nodes=()), snapshot.cluster) for each in resized.values()
    )
    jobs = itertools.chain(filter(None, map(job_of, violation.claim.about["jobs"])), gone)
    return next(filter(None, (as_known(violation, job) for job in jobs)), violation)
