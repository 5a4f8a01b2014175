"""The facts that a known defect's `when` can name. A file that names any other does not load."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable
from typing import Callable

from grescheck.defects.hazards import hazard
from grescheck.model.cluster import Cluster, Partition
from grescheck.model.gres import GPU, count_of
from grescheck.model.job import Job
from grescheck.model.node import Node
from grescheck.model.request import Request
from grescheck.model.units import divide_up
from grescheck.model.upgrade import Upgrade
from grescheck.rules.admission import admit
from grescheck.rules.capacity import cpus_per_gpu, memory_defaults
from grescheck.rules.judge import Violation

_BINDINGS = ("none", "closest", "map", "mask", "per_task", "single")


class _Case:
    """A job's broken claim, with the component and the nodes that it is about."""

    def __init__(self, job: Job, violation: Violation) -> None:
        self.job, self.cluster, self.node_name = job, job.cluster, violation.claim.node
        self.part = violation.part or next(iter(job.parts), None)
        self.request = self.part.request if self.part else job.request
        self.partition = self.cluster.partition(self.request.partition)
        self.granted = self.part.nodes if self.part else ()
        self.total_gpus = count_of(self.request.in_total)
        self.least_nodes, self.most_nodes = self.request.node_range or (1, 0)
        self.types = {item.type for item in self.request.all_gres if item.name == GPU}
        named = tuple(self.cluster.node(node.name) for node in self.granted if self.node_name in ("", node.name))
        # A job that got no nodes could have had any of its partition's.
        self.nodes = named or (self.cluster.nodes_of(self.partition) if self.partition else ())


def _several_nodes(case: _Case) -> bool:
    got = max(len(case.granted), case.part.allocation.node_count if case.part else 0)
    return got > 1 or case.least_nodes > 1 or case.total_gpus > _most_gpus(case.nodes)


def _uneven_gpus(case: _Case) -> bool:
    if case.granted:
        return len({node.gpu_count for node in case.granted}) > 1
    share, rest = divmod(case.total_gpus, case.least_nodes)
    return bool(rest) or sum(node.gpu_count >= share for node in case.nodes) < case.least_nodes


def _several_gpus(case: _Case) -> bool:
    return (sum(node.gpu_count for node in case.granted) if case.granted else count_of(case.request.all_gres)) > 1


def _needs_more_nodes(case: _Case) -> bool:
    if not case.request.in_total:
        return False
    for_gpus = divide_up(case.total_gpus, _most_gpus(case.cluster.nodes) or 1)
    return max(_fewest_nodes(case.request, case.cluster), for_gpus) > (case.most_nodes or case.request.ntasks or 1)


def _more_tasks_than_gpu_cpus(case: _Case, partition: Partition) -> bool:
    """On some node, --cpus-per-gpu may bring fewer CPUs than there are tasks."""
    request = case.request
    each = cpus_per_gpu(request, case.cluster, partition)
    tasks = max(request.ntasks or 1, request.ntasks_per_node or 1, request.ntasks_per_gpu or 1)
    return bool(each) and not request.per_task and tasks > each * (count_of(request.per_node) or 1)


def _no_default_memory(case: _Case, partition: Partition) -> bool:
    plain = case.request.but(mem=None, mem_per_cpu=None, mem_per_gpu=None)
    return memory_defaults(plain, case.cluster, partition) == [("mem", 0)]


def _fewest_nodes(request: Request, cluster: Cluster) -> int:
    """How many nodes its GPUs or its tasks need, without its own limits on nodes and tasks."""
    tasks = None if request.gpus else request.ntasks
    free = request.but(nodes=None, ntasks=tasks, ntasks_per_node=None, ntasks_per_gpu=None)
    return len(admit([free], cluster).placement)


def _most_gpus(nodes: Iterable[Node]) -> int:
    return max((node.gpu_count for node in nodes), default=0)


def _has_option(name: str, case: _Case) -> bool:
    return name in case.request.given()


def _is_bound_by(kind: str, case: _Case) -> bool:
    return case.request.binding[0] == kind


def _lost_its_gpus(upgrade: Upgrade) -> bool:
    return any(
        before.gpu_count and (after := upgrade.after.get(job_id)) and after.nodes and not after.nodes[0].gpu_indexes
        for job_id, before in upgrade.before.items()
    )


_OF_A_JOB: dict[str, Callable[[_Case], object]] = {
    **{field.name: functools.partial(_has_option, field.name) for field in dataclasses.fields(Request)},
    **{f"bind_{kind}": functools.partial(_is_bound_by, kind) for kind in _BINDINGS},
    "affinity": lambda case: any(node.has_affinity for node in case.nodes),
    "cluster_has_shards": lambda case: any(count_of(node.resources, "shard") for node in case.cluster.nodes),
    "fewer_tasks_than_nodes_needed": lambda case: (
        case.total_gpus > (case.request.ntasks or 10**6) * _most_gpus(case.nodes)
    ),
    "hazard": lambda case: hazard(case.request, case.cluster),
    "heterogeneous": lambda case: len(case.job.requests) > 1,
    "idle_threads": lambda case: case.request.usable_threads,
    "later_component": lambda case: case.part and case.part.allocation.het_offset,
    "lone_task": lambda case: case.part and len(case.part.tasks_by_node.get(case.node_name, ())) == 1,
    "more_memory_per_gpu_later": lambda case: any(
        (later.mem_per_gpu or 0) > (case.job.request.mem_per_gpu or 0) > 0 for later in case.job.requests[1:]
    ),
    "more_nodes_than_gpus": lambda case: (
        _fewest_nodes(case.request.but(gpus=None, mem_per_gpu=None), case.cluster) > case.total_gpus
    ),
    "mps": lambda case: count_of(case.request.all_gres, "mps"),
    "needs_more_nodes": _needs_more_nodes,
    "no_gpus": lambda case: not case.request.wants_gpus,
    "node_range": lambda case: "-" in str(case.request.nodes),
    "per_gpu_cpus": lambda case: (
        case.request.cpus_per_gpu or (case.partition and cpus_per_gpu(case.request, case.cluster, case.partition))
    ),
    "per_node": lambda case: count_of(case.request.per_node),
    "per_task": lambda case: case.request.per_task,
    "several_gpus": _several_gpus,
    "several_nodes": _several_nodes,
    "several_tasks": lambda case: (
        (case.request.task_count or case.request.ntasks_per_node or case.request.ntasks_per_gpu or 1) > 1
    ),
    "several_types_in_a_node": lambda case: any(len(node.gpu_types) > 1 for node in case.nodes),
    "step_without_gres": lambda case: any(step.request.gres == "none" for step in case.job.steps),
    "threads": lambda case: any(node.cpus_per_core > 1 for node in case.nodes),
    "type_list": lambda case: len(case.types) > 1,
    "typed": lambda case: case.types - {None},
    "uneven_gpus": _uneven_gpus,
}
_OF_ITS_PARTITION: dict[str, Callable[[_Case, Partition], object]] = {
    "by_cpu": lambda case, partition: "cr_cpu" in case.cluster.consumables(partition),
    "cores_in_blocks": lambda case, _: "dist_block" in case.cluster.settings.select_type_parameters,
    "def_cpu_per_gpu": lambda case, partition: case.cluster.def_cpu_per_gpu(partition),
    "max_mem_per_cpu": lambda case, partition: case.cluster.memory_limits(partition).max_mem_per_cpu,
    "max_mem_per_node": lambda case, partition: case.cluster.memory_limits(partition).max_mem_per_node,
    "more_tasks_than_gpu_cpus": _more_tasks_than_gpu_cpus,
    "no_default_memory": _no_default_memory,
    "one_task_per_core": lambda case, partition: "one_task_per_core" in case.cluster.consumables(partition),
    "per_gpu_memory": lambda case, partition: (
        "mem_per_gpu" in dict(memory_defaults(case.request, case.cluster, partition))
    ),
    "whole_sockets": lambda case, partition: "cr_socket" in case.cluster.consumables(partition),
}
_OF_AN_UPGRADE: dict[str, Callable[[Upgrade], object]] = {
    "upgraded_job_lost_its_gpus": _lost_its_gpus,
    "upgraded_jobs_untyped": lambda upgrade: not upgrade.typed,
}


def _holds(name: str, violation: Violation) -> bool:
    """A fact about a job does not hold of an upgrade, nor the other way round."""
    subject = violation.subject
    if isinstance(subject, Upgrade):
        return name in _OF_AN_UPGRADE and bool(_OF_AN_UPGRADE[name](subject))
    if not isinstance(subject, Job):
        return False
    case = _Case(subject, violation)
    if name in _OF_ITS_PARTITION:
        return bool(case.partition and _OF_ITS_PARTITION[name](case, case.partition))
    return name in _OF_A_JOB and bool(_OF_A_JOB[name](case))


FACTS = {name: functools.partial(_holds, name) for name in (*_OF_A_JOB, *_OF_ITS_PARTITION, *_OF_AN_UPGRADE)}
