"""Says in numbers why a step does not fit its job. It explains a step that did not start, and decides nothing."""

from __future__ import annotations

from collections.abc import Iterator

from grescheck.model import hostlist
from grescheck.model.gres import count_of
from grescheck.model.job import Job
from grescheck.model.request import MEMORY_OPTIONS, Request
from grescheck.rules.admission import contradiction


def step_shortage(step: Request, job: Job) -> str:
    """Empty where nothing in its options explains it."""
    short = (f"it needs {needs} {what}, and the job has {has}" for what, needs, has in _needs(step, job) if needs > has)
    outside = set(hostlist.expand(step.nodelist or "")).difference(*(part.allocation.node_list for part in job.parts))
    if outside:
        return f"it names {hostlist.fold(outside)}, which the job does not have"
    return next(short, "") or contradiction(_with_inherited(step, job), job.cluster) or ""


def _with_inherited(step: Request, job: Job) -> Request:
    return step.over(job.request.but(**dict.fromkeys(MEMORY_OPTIONS)))


def _needs(step: Request, job: Job) -> Iterator[tuple[str, int, int]]:
    nodes = [node for part in job.parts for node in part.nodes]
    whole = _with_inherited(step, job)
    least_nodes = step.node_range[0] if step.node_range else 1
    tasks = whole.ntasks or (whole.ntasks_per_node or 1) * (least_nodes if step.nodes else len(nodes))
    cpus, gpus = tasks * (whole.task_cpus or 1), count_of(whole.in_total) or count_of(whole.per_task) * tasks
    yield "nodes", least_nodes, len(nodes)
    largest = sorted(nodes, key=lambda node: node.cpus, reverse=True)[: step.node_range and step.node_range[1]]
    if not whole.overcommit:
        yield "CPUs", max(cpus, gpus * (step.cpus_per_gpu or 0)), sum(node.cpus for node in largest)
    for item in whole.in_total:
        has = sum(count_of(node.gres, item.name, item.type) for node in nodes)
        yield f"of {item.name}:{item.type}" if item.type else "GPUs", item.count, has
    yield "GPUs", gpus, sum(node.gpu_count for node in nodes)
    for item in step.per_node:
        has = max(count_of(node.gres, item.name, item.type) for node in nodes)
        yield f"of {':'.join(filter(None, (item.name, item.type)))} on a node", item.count, has
    yield "MiB on a node", step.mem or 0, max(node.memory for node in nodes)
    in_all = max((step.mem_per_cpu or 0) * cpus, (step.mem_per_gpu or 0) * gpus)
    yield "MiB", in_all, sum(node.memory for node in nodes)
