"""Was it other people's jobs that left a check without evidence? Then a baseline must not count it as lost."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Iterable

from grescheck.errors import Cause, GrescheckError, NoEvidence
from grescheck.jobs.tracker import Tracker
from grescheck.model import hostlist
from grescheck.model.node import Node
from grescheck.model.scope import Scope
from grescheck.slurm import messages
from grescheck.target.connection import Connection

# Slurm's reasons for a job that waits its turn, or at a limit that it shares with other jobs.
_ITS_TURN = re.compile(
    r"^(Resources|Priority|None|Licenses|Nodes.required|ReqNodeNotAvail(?!.*maintenance))"
    rf"|^(QOS|Assoc)?(Grp|Max\w*Per(User|Account)|MaxJobs|JobLimit|ResourceLimit)|{messages.SUBMIT_LIMIT.pattern}"
    r"|^(srun|salloc): (Pending job allocation|job \d+ queued)",
    re.IGNORECASE,
)
_PREEMPTED = re.compile("PREEMPT|preempted|SUSPENDED|REQUEUE|PENDING")


def waits_its_turn(reason: str) -> bool:
    return bool(_ITS_TURN.search(reason))


def is_in_use(node: Node) -> bool:
    return bool(node.used_cpus or node.used_gres)


def _out_of_service(nodes: Iterable[Node]) -> set[str]:
    return {node.name for node in nodes if not node.in_service}


class Others:
    """Knows whether other jobs have used a partition during this run. Where none has, they explain nothing."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._used = {node.name for node in scope.cluster.nodes if is_in_use(node)}
        self._last_timeout_was_theirs = False

    def explain(self, error: NoEvidence, last: Tracker | None, ours: Collection[str], connection: Connection) -> bool:
        """`last` follows the check's last job, and `ours` are the nodes on which this run's own jobs are."""
        if error.cause is Cause.QUEUE_TIMEOUT and not last:  # never sent, after many timeouts in a row
            return self._last_timeout_was_theirs
        partition = last.submission.requests[0].partition if last else None
        is_theirs = self._could_be_theirs(error, last, connection) and self._are_there(partition, ours, connection)
        if error.cause is Cause.QUEUE_TIMEOUT:
            self._last_timeout_was_theirs = is_theirs
        return is_theirs

    def _could_be_theirs(self, error: NoEvidence, last: Tracker | None, connection: Connection) -> bool:
        if error.cause is Cause.QUEUE_TIMEOUT:
            return not error.said or waits_its_turn(error.said)  # Slurm may not have given a reason yet
        if error.cause is Cause.JOB_LOST:
            return bool(self._scope.cluster.settings.preempt_type and _PREEMPTED.search(str(error)))
        if error.cause is Cause.NODES_UNAVAILABLE and last and waits_its_turn(last.progress.waiting_for):
            # Slurm also names drained nodes to a job that the others could hold. Planning has allowed for those.
            with contextlib.suppress(GrescheckError):
                return _out_of_service(connection.nodes_now(10)) <= _out_of_service(self._scope.cluster.nodes)
        return error.cause is Cause.JOB_TABLE_FULL

    def _are_there(self, partition: str | None, ours: Collection[str], connection: Connection) -> bool:
        members = hostlist.expand((self._scope.cluster.partition(partition) or self._scope.partition).nodes)
        if self._used.isdisjoint(members):
            with contextlib.suppress(GrescheckError):
                self._note(connection.nodes_now(1), ours)
        return not self._used.isdisjoint(members)

    def _note(self, nodes: Iterable[Node], ours: Collection[str]) -> None:
        self._used |= {node.name for node in nodes if is_in_use(node) and node.name not in ours}
