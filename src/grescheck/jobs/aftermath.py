"""Looks at the nodes that a run's jobs have used, once those jobs have ended."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from grescheck.errors import Cause, GrescheckError, NoEvidence
from grescheck.jobs import bookkeeping
from grescheck.jobs.cleanup import jobs_that_stay
from grescheck.jobs.pool import Pool
from grescheck.jobs.work import Work
from grescheck.model import hostlist
from grescheck.model.node import Node
from grescheck.model.snapshot import Snapshot
from grescheck.rules.claims import BrokenClaims, Claim, Code, claim
from grescheck.rules.judge import Violation
from grescheck.rules.wording import actual_in_words
from grescheck.target.base import Target
from grescheck.target.connection import Connection

# The reasons that Slurm gives when a job takes a node out. On a shared cluster any other may be an administrator's.
_SET_BY_A_JOB = re.compile("prolog|epilog|Kill task failed|batch job|launch|Duplicate jobid|SpoolDir", re.IGNORECASE)
_TRIES = 3
_KEPT_CHANGING, _NOT_OURS = "its jobs kept changing while we read it", "not ours, ran there too"
_FAILED_BY_ITSELF = re.compile("Not responding|rebooted")


@dataclass
class _Findings:
    """Claims and violations are by node and code, so that a fault in several copies of a sandbox is reported once."""

    claims: dict[tuple[str, Code], Claim] = field(default_factory=dict)
    violations: dict[tuple[str, Code], Violation] = field(default_factory=dict)
    doubts: set[str] = field(default_factory=set)  # what may be a fault, or may not be ours
    notes: set[str] = field(default_factory=set)


class Aftermath:
    """Compares the nodes before and after a run. Create it before the first job is sent."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._before: bookkeeping.Examination | None = None
        nodes = {node.name for node in target.scope.cluster.nodes if target.scope.includes(node.name)}
        # This is needed only to tell an old fault from a new one, so the run goes on without it.
        with contextlib.suppress(GrescheckError):
            self._before = bookkeeping.examine(nodes, lambda: target.snapshot_at_once(target.connection))

    def examine(self, pool: Pool) -> tuple[Work, list[str]]:
        """What the closed pool's jobs left behind, and notes for the summary."""
        if pool.left_behind:
            return Work(error=NoEvidence(pool.left_behind, Cause.OUTAGE)), []
        found = _Findings(notes=set(pool.notes))
        try:
            for connection in (each for each in self._target.leases.connections if each.has_had_jobs):
                self._examine(pool, connection, found)
        except GrescheckError as error:
            return Work(error=error), []
        work = Work(violations=[found.violations[key] for key in sorted(found.violations)])
        work.doubt = lambda: pool.interference.restart_between(0, time.time())
        doubts = "; ".join(sorted(found.doubts))
        work.kept_out = bool(doubts) and all(each.endswith((_KEPT_CHANGING, _NOT_OURS)) for each in found.doubts)
        if found.claims:
            work.error = BrokenClaims([found.claims[key] for key in sorted(found.claims)], untested=doubts)
        elif doubts:
            work.error = NoEvidence(doubts, Cause.UNDECIDABLE)
        return work, sorted(found.notes)

    def faults_on(self, nodes: set[str]) -> dict[str, str]:
        """What is wrong with each of these nodes now, however old it is."""
        now = self._read(nodes, self._target.connection)
        faults = {each.claim.node: bookkeeping.described(each.claim) for each in (*now.unconfirmed, *now.confirmed)}
        for node in (node for node in now.snapshot.nodes if node.name in nodes):
            if not node.in_service:
                faults[node.name] = f"{node.name} is {node.state}: {node.reason or 'no reason given'}"
            elif _is_idle_yet_used(node) and not now.snapshot.knows_all_jobs_on(node.name):
                faults[node.name] = f"{node.name} is idle and still holds resources"
        return faults

    def _examine(self, pool: Pool, connection: Connection, found: _Findings) -> None:
        for entry in jobs_that_stay(connection, pool.run_lock.owns):
            what = f"job {entry.job_id} is still {entry.state} after --queue-timeout, perhaps in a slow Epilog"
            found.doubts.update(f"{name}: {what}" for name in entry.nodes or ["the queue"])
        now = self._read(pool.nodes_used, connection)
        for violation in (*now.confirmed, *now.unconfirmed):
            fault, node = bookkeeping.described(violation.claim), violation.claim.node
            if self._before is None:
                found.doubts.add(f"{fault}; we could not read how it was before the run")
            elif bookkeeping.is_among(violation, (*self._before.confirmed, *self._before.unconfirmed)):
                found.notes.add(f"already before this run, {fault}")
            elif not bookkeeping.is_among(violation, now.confirmed):
                found.doubts.add(f"{fault}; {_KEPT_CHANGING}")
            elif others := pool.interference.other_jobs_on([node], self._before.snapshot, now.snapshot, connection):
                found.doubts.add(f"{fault}; job {min(others)}, {_NOT_OURS}")
            else:
                found.violations.setdefault((node, violation.claim.code), violation)
        if partly_known := [name for name in pool.nodes_used if not now.snapshot.knows_all_jobs_on(name)]:
            why = "a job there could not be read" if now.snapshot.sees_all_jobs else "PrivateData may hide jobs"
            found.notes.add(f"a leak on {hostlist.fold(partly_known)} could go unnoticed, since {why}")
        for change, is_ours in self._changed_nodes(pool.nodes_used, now.snapshot):
            if is_ours:
                found.claims.setdefault((change.node, change.code), change)
            else:
                found.doubts.add(f"{change.node}: {actual_in_words(change)}")

    def _read(self, nodes: set[str], connection: Connection) -> bookkeeping.Examination:
        """A job that starts or ends while we read has no record that we trust, so that is worth another try."""
        for _ in range(_TRIES):
            now = bookkeeping.examine(nodes, lambda: self._target.snapshot(connection))
            if now.confirmed or not now.snapshot.sees_all_jobs or all(map(now.snapshot.knows_all_jobs_on, nodes)):
                break
        return now

    def _changed_nodes(self, used: set[str], now: Snapshot) -> Iterator[tuple[Claim, bool]]:
        """Nodes that left service, or are idle and still hold resources, with whether our jobs must be the cause."""
        scope = self._target.scope
        for node in (node for node in now.nodes if node.name in used):
            earlier = scope.cluster.nodes_by_name.get(node.name)
            if earlier and earlier.in_service and not node.in_service:
                by_itself = "not_responding" in node.state or _FAILED_BY_ITSELF.search(node.reason)
                was_shared = earlier.used_cpus or node.used_cpus
                by_a_job = scope.whole_cluster or (_SET_BY_A_JOB.search(node.reason) and not was_shared)
                left_service = Claim(
                    False, earlier.state, node.state, node.name, Code.STAYS_IN_SERVICE, said=node.reason
                )
                yield left_service, bool(by_a_job and not by_itself)
            elif (
                earlier
                and not now.knows_all_jobs_on(node.name)
                and _is_idle_yet_used(node)
                and not _is_idle_yet_used(earlier)
            ):
                # A suspended job that PrivateData hides looks the same.
                leak = claim(
                    Code.HOLDS_NOTHING, False, 0, node.used_memory, node.name, gres=node.used_gres or "no GRES"
                )
                yield leak, scope.whole_cluster


def _is_idle_yet_used(node: Node) -> bool:
    return node.state == "idle" and bool(node.used_gres or node.used_memory)
