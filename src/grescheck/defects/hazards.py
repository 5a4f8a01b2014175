"""Requests that have crashed a controller, or left GPUs booked. They go only to a sandbox."""

from __future__ import annotations

from grescheck.model import operations as op
from grescheck.model.cluster import Cluster
from grescheck.model.gres import SHARES_OF_A_GPU, count_of
from grescheck.model.release import Release, is_from
from grescheck.model.request import Request
from grescheck.rules.capacity import takes_whole_nodes

_FIRST_SEEN_SAFE = Release(23, 11)
_SEEN_SAFE_AROUND_24_11 = (Release(22, 5), Release(26, 5))


def hazard(request: Request, cluster: Cluster) -> str | None:
    total, per_node = count_of(request.in_total), count_of(request.per_node)
    tasks = request.ntasks or (None if request.nodes else request.ntasks_per_node)
    if tasks and per_node and total > tasks * per_node and cluster.release < _FIRST_SEEN_SAFE:
        return "a job with fewer tasks than the nodes that --gpus and its GPUs per node imply crashes slurmctld 22.05"
    on_several_sockets = request.per_task and (request.sockets_per_node or 0) > 1
    is_24_11_or_near = _SEEN_SAFE_AROUND_24_11[0] < cluster.release < _SEEN_SAFE_AROUND_24_11[1]
    if request.overcommit and on_several_sockets and is_24_11_or_near:
        return "--overcommit with --gpus-per-task and several --sockets-per-node can crash slurmctld 24.11"
    if "--spread-job" in request.unmodelled and total and is_24_11_or_near:
        return "--spread-job with --gpus crashes slurmctld 24.11"
    shares = [item for item in request.all_gres if item.name in SHARES_OF_A_GPU]
    is_exclusive = takes_whole_nodes(request, cluster.partition(request.partition))
    if shares and is_exclusive and _is_between(cluster, "23.11.4", "23.11.7"):
        return "--exclusive with shards or MPS crashes slurmctld 23.11.4 to 23.11.6"
    if request.binding[0] == "single" and request.gpu_bind and _is_between(cluster, "23.02.0", "23.02.2"):
        return "--gpu-bind=single can crash a step of Slurm 23.02.0 and 23.02.1"
    if any(item in shares for item in request.per_task) and _is_between(cluster, "23.02.0", "23.02.2"):
        return "Slurm 23.02.0 and 23.02.1 do not give back the shards or MPS of --tres-per-task"
    return None


def hazard_of(operation: op.Operation | op.OwnOperation, cluster: Cluster) -> str | None:
    if isinstance(operation, op.Shrink):
        return "Slurm has recorded a job that gives up a node on the GPUs of other jobs"
    if isinstance(operation, op.Requeue) and _is_between(cluster, "23.02.0", "23.02.2"):
        return "Slurm 23.02.0 and 23.02.1 do not give back the GRES of a requeued job"
    return None


def _is_between(cluster: Cluster, first: str, fixed: str) -> bool:
    return is_from(cluster.version, first) and not is_from(cluster.version, fixed)
