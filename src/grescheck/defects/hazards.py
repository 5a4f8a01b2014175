"""Requests that have crashed a controller. They go only to a sandbox."""

from __future__ import annotations

from grescheck.model.cluster import Cluster
from grescheck.model.gres import count_of
from grescheck.model.release import Release
from grescheck.model.request import Request

_FIRST_SEEN_SAFE = Release(23, 11)


def hazard(request: Request, cluster: Cluster) -> str | None:
    total, per_node = count_of(request.in_total), count_of(request.per_node)
    tasks = request.ntasks or (None if request.nodes else request.ntasks_per_node)
    if tasks and per_node and total > tasks * per_node and cluster.release < _FIRST_SEEN_SAFE:
        return "a job with fewer tasks than the nodes that --gpus and its GPUs per node imply crashes slurmctld 22.05"
    return None
