"""Tells when a job did not run because nodes were absent, which says nothing about the arithmetic."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from grescheck.errors import NoEvidence
from grescheck.jobs.lanes import Lane
from grescheck.model import hostlist
from grescheck.model.cluster import Node
from grescheck.model.request import Request
from grescheck.model.scope import Scope
from grescheck.rules.admission import Decision, admit


def waits_for_nodes_to_register(requests: Sequence[Request], scope: Scope, lane: Lane) -> bool:
    """A restarted controller refuses GPU jobs until it has heard from their nodes."""
    if admit(requests, scope.cluster).decision is Decision.MUST_BE_REFUSED:
        return False
    return _some_are_yet_to_register(lane.nodes_now(0), scope)


def _some_are_yet_to_register(nodes: Sequence[Node], scope: Scope) -> bool:
    were_up = {node.name for node in scope.nodes}
    return any(node.state == "unknown" and node.name in were_up for node in nodes)


def rule_out_lost_nodes(
    requests: Sequence[Request], scope: Scope, lane: Lane, no_older_than: float, can_wait: bool = False
) -> None:
    """A job that needs a node which is out of service proves nothing by not running."""
    cluster = scope.cluster
    if admit(requests, cluster).decision is Decision.MUST_BE_REFUSED:
        return
    nodes = lane.nodes_now(no_older_than)
    if can_wait and _some_are_yet_to_register(nodes, scope):
        return
    partition = cluster.partition(requests[0].partition)
    members = set(hostlist.expand(partition.nodes if partition else ""))
    lost = {node.name: node.reason or node.state for node in nodes if not node.in_service and node.name in members}
    if lost and admit(requests, replace(cluster, nodes=nodes)).decision is not Decision.MUST_RUN:
        raise NoEvidence(f"the job may need {hostlist.fold(lost)}, out of service: {next(iter(lost.values()))}")
