"""The facts about a job that a known defect's `when` can name."""

from __future__ import annotations

from collections.abc import Iterable

from grescheck.model.cluster import Cluster, Node, Partition
from grescheck.model.gres import GPU, count_of
from grescheck.model.request import Request
from grescheck.model.units import divide_up
from grescheck.rules.admission import admit
from grescheck.rules.hazards import hazard
from grescheck.rules.judge import Violation
from grescheck.rules.room import cpus_per_gpu, memory_defaults


def facts(violation: Violation) -> set[str]:
    """The names of the request's options, and what else holds of the job and of the nodes in question."""
    job, part, cluster = violation.job, violation.part or next(iter(violation.job.parts), None), violation.job.cluster
    request = part.request if part else job.request
    partition = cluster.partition(request.partition)
    granted = part.nodes if part else ()
    named = [node.name for node in granted if violation.claim.node in ("", node.name)]
    nodes = [cluster.node(name) for name in named] or (cluster.nodes_of(partition) if partition else ())
    types = {item.type for item in request.all_gres if item.name == GPU}
    least, most = request.node_range or (1, 0)
    widest = max((node.gpu_count for node in cluster.nodes), default=0) or 1
    holding = {
        "heterogeneous": len(job.requests) > 1,
        "later_component": part and part.allocation.het_offset,
        "several_nodes": max(len(granted), part.allocation.node_count if part else 0) > 1
        or least > 1
        or count_of(request.in_total) > max((node.gpu_count for node in nodes), default=0),
        "uneven_gpus": len({node.gpu_count for node in granted}) > 1
        or (not granted and not _divides_evenly(count_of(request.in_total), least, nodes)),
        "several_gpus": sum(node.gpu_count for node in granted) > 1 or (not granted and count_of(request.all_gres) > 1),
        "per_task": request.per_task,
        "per_node": count_of(request.per_node),
        "per_gpu_cpus": request.cpus_per_gpu
        or (partition and not request.task_cpus and cluster.def_cpu_per_gpu(partition)),
        "per_gpu_memory": partition and "mem_per_gpu" in dict(memory_defaults(request, cluster, partition)),
        "more_memory_per_gpu_later": any(
            (later.mem_per_gpu or 0) > (job.request.mem_per_gpu or 0) > 0 for later in job.requests[1:]
        ),
        "cluster_has_shards": any(count_of(node.resources, "shard") for node in cluster.nodes),
        "several_tasks": (request.task_count or request.ntasks_per_node or request.ntasks_per_gpu or 1) > 1,
        "more_tasks_than_gpu_cpus": partition and _more_tasks_than_gpu_cpus(request, cluster, partition),
        "lone_task": part and len(part.tasks_by_node.get(violation.claim.node, ())) == 1,
        "hazard": hazard(request, cluster),
        "needs_more_nodes": request.in_total
        and max(_fewest_nodes(request, cluster), divide_up(count_of(request.in_total), widest))
        > (most or request.ntasks or 1),
        "more_nodes_than_gpus": _fewest_nodes(request.but(gpus=None, mem_per_gpu=None), cluster)
        > count_of(request.in_total),
        "no_gpus": not request.wants_gpus,
        "fewer_tasks_than_nodes_needed": count_of(request.in_total)
        > (request.ntasks or 10**6) * max((node.gpu_count for node in nodes), default=0),
        "step_without_gres": any(step.request.gres == "none" for step in job.steps),
        "typed": types - {None},
        "type_list": len(types) > 1,
        "node_range": "-" in str(request.nodes),
        "several_types_in_a_node": any(len(node.gpu_types) > 1 for node in nodes),
        "affinity": any(node.has_affinity for node in nodes),
        "threads": any(node.cpus_per_core > 1 for node in nodes),
        "idle_threads": request.usable_threads,
        "mps": count_of(request.all_gres, "mps"),
        f"bind_{request.binding[0]}": True,
    }
    if partition:
        limits, plain = cluster.memory_limits(partition), request.but(mem=None, mem_per_cpu=None, mem_per_gpu=None)
        consumables = cluster.consumables(partition)
        holding.update(
            def_cpu_per_gpu=cluster.def_cpu_per_gpu(partition),
            no_default_memory=memory_defaults(plain, cluster, partition) == [("mem", 0)],
            max_mem_per_cpu=limits.max_mem_per_cpu,
            max_mem_per_node=limits.max_mem_per_node,
            by_cpu="cr_cpu" in consumables,
            cores_in_blocks="dist_block" in cluster.settings.select_type_parameters,
            whole_sockets="cr_socket" in consumables,
            one_task_per_core="one_task_per_core" in consumables,
        )
    return request.given().keys() | {name for name, value in holding.items() if value}


def _more_tasks_than_gpu_cpus(request: Request, cluster: Cluster, partition: Partition) -> bool:
    """On some node, --cpus-per-gpu may bring fewer CPUs than there are tasks."""
    each = cpus_per_gpu(request, cluster, partition)
    tasks = max(request.ntasks or 1, request.ntasks_per_node or 1, request.ntasks_per_gpu or 1)
    return bool(each) and not request.per_task and tasks > each * (count_of(request.per_node) or 1)


def _fewest_nodes(request: Request, cluster: Cluster) -> int:
    """That its GPUs or its tasks need, were it free to choose."""
    tasks = None if request.gpus else request.ntasks
    return len(
        admit([request.but(nodes=None, ntasks=tasks, ntasks_per_node=None, ntasks_per_gpu=None)], cluster).placement
    )


def _divides_evenly(gpus: int, node_count: int, nodes: Iterable[Node]) -> bool:
    return not gpus % node_count and sum(node.gpu_count >= gpus // node_count for node in nodes) >= node_count
