"""On an occupied sandbox: is it the holders that keep a job waiting? They never end, so its check does not apply."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from grescheck.errors import HeldByOthers
from grescheck.model.cluster import Cluster
from grescheck.model.node import Node
from grescheck.model.request import Request
from grescheck.rules.admission import COMPONENTS_MAY_NEVER_START, Decision, admit
from grescheck.rules.capacity import memory_defaults, takes_whole_nodes

HELD_BY_OTHERS = "other jobs hold what it needs"


def require_free_room(requests: Sequence[Request], cluster: Cluster, nodes: Sequence[Node]) -> None:
    """Before a job is sent. One that must be refused, or that asks to be held, needs no room.

    One that lacks only memory for its GPUs is sent all the same, because Slurm has been seen to overbook that.
    """
    if requests[0].hold or admit(requests, cluster).decision is Decision.MUST_BE_REFUSED:
        return
    if all(_takes_whole_nodes(request, cluster) for request in requests):
        nodes = _idle(nodes)
    elif len(requests) == 1 and "mem_per_gpu" in dict(_memory_options(requests[0], cluster)):
        nodes = [replace(node, used_memory=0) for node in nodes]
    _require_to_fit(requests, cluster, nodes)


def require_idle_room(requests: Sequence[Request], cluster: Cluster, nodes: Sequence[Node]) -> None:
    """For a job that waits. Slurm does not promise to find every fit on nodes that are partly used."""
    # One that Slurm should have refused may be waiting for the holders just the same.
    if admit(requests, cluster).decision is not Decision.MUST_BE_REFUSED:
        _require_to_fit(requests, cluster, nodes)
    on_idle_nodes = admit(requests, replace(cluster, nodes=_idle(nodes)))
    if requests[0].array or on_idle_nodes.decision is not Decision.MUST_RUN:
        raise HeldByOthers("it waits behind other jobs, and the idle nodes alone need not hold it")


def _require_to_fit(requests: Sequence[Request], cluster: Cluster, nodes: Sequence[Node]) -> None:
    now = admit(requests, replace(cluster, nodes=tuple(node.what_is_free() for node in nodes)))
    if now.decision is Decision.MUST_BE_REFUSED or now == COMPONENTS_MAY_NEVER_START != admit(requests, cluster):
        raise HeldByOthers(HELD_BY_OTHERS)


def _idle(nodes: Sequence[Node]) -> tuple[Node, ...]:
    return tuple(node for node in nodes if not node.used_cpus)


def _takes_whole_nodes(request: Request, cluster: Cluster) -> bool:
    is_exclusive = takes_whole_nodes(request, cluster.partition(request.partition))
    return is_exclusive or _memory_options(request, cluster) == [("mem", 0)]


def _memory_options(request: Request, cluster: Cluster) -> list[tuple[str, int]]:
    partition = cluster.partition(request.partition)
    return memory_defaults(request, cluster, partition) if partition and cluster.tracks_memory(partition) else []
