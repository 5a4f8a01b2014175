"""Holds a cluster to the snapshot rules. Its nodes and jobs are not read at one instant, so a fault must show twice."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Callable

from grescheck.model.snapshot import Snapshot
from grescheck.rules.cluster import same_fault
from grescheck.rules.judge import Violation, judge

_MOST_READINGS = 5


def violations_on(nodes: Collection[str], snapshot: Snapshot) -> tuple[Violation, ...]:
    return judge(replace(snapshot, nodes=tuple(node for node in snapshot.nodes if node.name in nodes))).violations


def confirmed(nodes: Collection[str], earlier: Snapshot, later: Snapshot) -> list[Violation]:
    """What two readings agree on, on nodes where no job came, went or changed between them."""
    quiet = {name for name in nodes if earlier.listings_on(name) == later.listings_on(name)}
    seen_before = [each.claim for each in violations_on(quiet, earlier)]
    return [each for each in violations_on(quiet, later) if each.claim in seen_before]


def examine(nodes: Collection[str], read: Callable[[], Snapshot]) -> tuple[Snapshot, list[Violation]]:
    """The last reading, and what is wrong on those nodes. A healthy, quiet cluster is read once."""
    snapshot, found = read(), list[Violation]()
    suspects = {each.claim.node for each in violations_on(nodes, snapshot)}
    for _ in range(_MOST_READINGS - 1):
        if not suspects:
            break
        earlier, snapshot = snapshot, read()
        found += confirmed(suspects, earlier, snapshot)
        suspects = {each.claim.node for each in violations_on(suspects, snapshot)} - {each.claim.node for each in found}
    return snapshot, found


def new_since(before: Snapshot, violations: Iterable[Violation]) -> list[Violation]:
    """Without the faults that the cluster already had."""
    return [
        violation
        for violation in violations
        if not any(same_fault(old.claim, violation.claim) for old in violations_on({violation.claim.node}, before))
    ]
