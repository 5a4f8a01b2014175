"""Looks at the nodes that a run's jobs have used, once those jobs have ended."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from grescheck.errors import Cause, GrescheckError, NoEvidence
from grescheck.jobs import bookkeeping
from grescheck.jobs.cleanup import jobs_that_stay
from grescheck.jobs.pool import Pool
from grescheck.jobs.work import Work
from grescheck.model.node import Node
from grescheck.model.snapshot import Snapshot
from grescheck.rules.claims import BrokenClaims, Claim, Code, claim
from grescheck.rules.judge import Violation
from grescheck.rules.wording import actual_in_words, expected_in_words
from grescheck.target.connection import Connection

# The reasons that Slurm gives when a job takes a node out. On a shared cluster any other may be an administrator's.
_SET_BY_A_JOB = re.compile("prolog|epilog|Kill task failed|batch job|launch|Duplicate jobid|SpoolDir", re.IGNORECASE)
_FAILED_BY_ITSELF = re.compile("Not responding|rebooted")


@dataclass
class _Harm:
    """The first two are by node and code, since each copy of a sandbox shows the same harm with its own job ids."""

    claims: dict[tuple[str, Code], Claim] = field(default_factory=dict)
    violations: dict[tuple[str, Code], Violation] = field(default_factory=dict)
    doubts: set[str] = field(default_factory=set)  # harm that others may have done
    older: set[str] = field(default_factory=set)  # faults from before the run


class Aftermath:
    """Make it before the first job is sent."""

    def __init__(self, pool: Pool) -> None:
        self._pool, self._target = pool, pool.target
        self._before = self._target.snapshot(self._target.connection)

    def examine(self) -> tuple[Work, list[str]]:
        """What our jobs left behind, and notes on what was wrong before them. The pool must be closed."""
        if self._pool.left_behind:
            return Work(error=NoEvidence(self._pool.left_behind, Cause.OUTAGE)), []
        harm = _Harm()
        try:
            for connection in (each for each in self._target.leases.connections if each.has_had_jobs):
                self._examine(connection, harm)
        except GrescheckError as error:
            return Work(error=error), []
        work = Work(violations=[harm.violations[key] for key in sorted(harm.violations)])
        work.doubt = lambda: self._pool.interference.restart_between(0, time.time())
        doubts = "; ".join(sorted(harm.doubts))
        if harm.claims:
            work.error = BrokenClaims([harm.claims[key] for key in sorted(harm.claims)], untested=doubts)
        elif doubts:
            work.error = NoEvidence(doubts, Cause.UNDECIDABLE)
        return work, [f"already before this run, {fault}" for fault in sorted(harm.older)]

    def _examine(self, connection: Connection, harm: _Harm) -> None:
        pool = self._pool
        for entry in jobs_that_stay(connection, pool.run_lock.owns):
            what = f"job {entry.job_id} is still {entry.state} after --queue-timeout, perhaps in a slow Epilog"
            harm.doubts.update(f"{name}: {what}" for name in entry.nodes or ["the queue"])
        now, violations = bookkeeping.examine(pool.nodes_used, lambda: self._target.snapshot(connection))
        new = bookkeeping.new_since(self._before, violations)
        harm.older.update(_described(each.claim) for each in violations if each not in new)
        for violation in new:
            node = violation.claim.node
            if others := pool.interference.other_jobs_on([node], self._before, now, connection):
                harm.doubts.add(f"{_described(violation.claim)}; job {min(others)}, not ours, ran there too")
            else:
                harm.violations.setdefault((node, violation.claim.code), violation)
        for found, is_ours in self._changed_nodes(now):
            if is_ours:
                harm.claims.setdefault((found.node, found.code), found)
            else:
                harm.doubts.add(f"{found.node}: {actual_in_words(found)}")

    def _changed_nodes(self, now: Snapshot) -> Iterator[tuple[Claim, bool]]:
        """What the snapshot rules cannot show, each with whether our jobs must be its cause."""
        scope = self._target.scope
        for node in (node for node in now.nodes if node.name in self._pool.nodes_used):
            earlier = scope.cluster.nodes_by_name.get(node.name)
            if earlier and earlier.in_service and not node.in_service:
                by_itself = "not_responding" in node.state or _FAILED_BY_ITSELF.search(node.reason)
                was_shared = earlier.used_cpus or node.used_cpus
                by_a_job = scope.whole_cluster or (_SET_BY_A_JOB.search(node.reason) and not was_shared)
                left_service = Claim(
                    False, earlier.state, node.state, node.name, Code.STAYS_IN_SERVICE, said=node.reason
                )
                yield left_service, bool(by_a_job and not by_itself)
            elif earlier and not now.sees_all_jobs and _is_idle_yet_used(node) and not _is_idle_yet_used(earlier):
                # A suspended job that PrivateData hides looks the same.
                leak = claim(
                    Code.HOLDS_NOTHING, False, 0, node.used_memory, node.name, gres=node.used_gres or "no GRES"
                )
                yield leak, scope.whole_cluster


def _is_idle_yet_used(node: Node) -> bool:
    return node.state == "idle" and bool(node.used_gres or node.used_memory)


def _described(broken: Claim) -> str:
    return f"{broken.node}: expected {expected_in_words(broken)}, got {actual_in_words(broken)}"
