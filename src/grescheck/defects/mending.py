"""A job as it would have been without its known defects.

A check that fails on the real job and passes on this one has asserted the same thing as the broken rule.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import replace
from typing import Callable

from msgspec import structs

from grescheck.model.evidence import DEVICE_VARIABLES, Evidence, NodeGrant, Outcome, Task
from grescheck.model.gres import GPU, Gres, count_of
from grescheck.model.job import Job, Part
from grescheck.model.machine import Machine
from grescheck.model.request import Request
from grescheck.model.units import divide_up, round_up
from grescheck.rules.capacity import cpus_per_gpu
from grescheck.rules.claims import Claim, Code
from grescheck.rules.judge import Violation


def mended(job: Job, excused: Iterable[Violation], expects_refusal: bool) -> Job:
    """Only what the excused claims are about is changed."""
    excused = sorted(excused, key=lambda each: each.claim.code is not Code.GRES_COUNT)  # the rest follows the GPUs
    if expects_refusal and any(each.claim.code is Code.IS_REFUSED for each in excused):
        return replace(job, evidence=Evidence(Outcome.REFUSED))
    for violation in excused:
        claim = violation.claim
        if claim.code is Code.MEMORY_WITHIN_NODE:
            job = _with_a_larger_node(job, claim)
        elif claim.code is Code.STEP_WITHOUT_GRES:
            job = _with_blind_step(job, claim.about["step"])
        elif claim.code is Code.FITTING_STEP_STARTS:
            job = _with_a_started_step(job, claim.about["step"])
        elif violation.part and (mend := _OF_A_PART.get(claim.code)):
            at = violation.part.job.parts.index(violation.part)
            job = _with_part(job, at, mend(job.parts[at], claim))
    return job


def _with_a_larger_node(job: Job, claim: Claim) -> Job:
    nodes = tuple(
        structs.replace(node, memory=claim.actual + node.reserved_memory) if node.name == claim.node else node
        for node in job.cluster.nodes
    )
    return replace(job, cluster=structs.replace(job.cluster, nodes=nodes))


def _with_blind_step(job: Job, request: Request) -> Job:
    steps = tuple(
        replace(step, tasks=tuple(_seeing(task, ()) for task in step.tasks)) if step.request == request else step
        for step in job.steps
    )
    return replace(job, evidence=replace(job.evidence, steps=steps))


def _with_a_started_step(job: Job, request: Request) -> Job:
    """Its tasks are those of the job's own step."""
    tasks = job.tasks[: request.ntasks]
    steps = tuple(replace(step, status=0, tasks=tasks) if step.request == request else step for step in job.steps)
    job = replace(job, evidence=replace(job.evidence, steps=steps))
    return _with_blind_step(job, request) if request.gres == "none" else job


def _with_part(job: Job, at: int, part: Part) -> Job:
    parts = (*job.parts[:at], part, *job.parts[at + 1 :])
    allocations, steps = tuple(each.allocation for each in parts), tuple(each.step for each in parts if each.step)
    return replace(job, evidence=replace(job.evidence, allocations=allocations, own_steps=steps))


def _with_nodes(part: Part, change: Callable[[NodeGrant], NodeGrant]) -> Part:
    nodes = tuple(map(change, part.nodes))
    tres = {**part.allocation.tres, "mem": f"{sum(node.memory for node in nodes)}M"}
    cpus = sum(node.cpus for node in nodes)
    return replace(part, allocation=replace(part.allocation, nodes=nodes, cpu_count=cpus, tres=tres))


def _with_tasks(part: Part, tasks: Iterable[Task]) -> Part:
    return replace(part, step=replace(part.step, tasks=tuple(tasks))) if part.step else part


def _seeing(task: Task, devices: Iterable[int]) -> Task:
    listed = ",".join(map(str, devices))
    variables = {**task.variables, **dict.fromkeys(DEVICE_VARIABLES, listed)}
    # Without the hardware, the numbers stand for themselves.
    return replace(task, variables=variables, machine=Machine(), tools=(), device_files=(), opened=())


def _gpus(part: Part, claim: Claim) -> Part:
    """The node of the claim, or else the last nodes, make up the difference."""
    kind, counts = claim.about.get("gres", Gres(GPU)).type, {node.name: node.gpu_count for node in part.nodes}
    missing = claim.expected.least - sum(
        count_of(node.gres, GPU, kind) for node in part.nodes if claim.node in ("", node.name)
    )
    for name in [claim.node] if claim.node else reversed(counts):
        change = max(missing, -counts[name])
        counts[name], missing = counts[name] + change, missing - change

    def changed(node: NodeGrant) -> NodeGrant:
        count = counts[node.name]
        if count == node.gpu_count:
            return node
        memory = part.request.mem_per_gpu * count if part.request.mem_per_gpu else node.memory
        return replace(node, gres=(Gres(GPU, kind, count, tuple(range(count))),), memory=memory)

    result = _with_nodes(part, changed)
    if part.request.binding[0] == "none":
        return _with_tasks(result, (_seeing(task, range(counts[task.node])) for task in part.tasks))
    return result


def _cpus(part: Part, _: Claim) -> Part:
    """Each node has what its tasks and GPUs need, in whole cores."""
    per_gpu = cpus_per_gpu(part.request, part.cluster, part.partition)

    def as_needed(node: NodeGrant) -> NodeGrant:
        tasks = 1 if part.request.overcommit else max(len(part.tasks_on(node)), 1)
        needed = max(tasks * (part.request.task_cpus or 1), node.gpu_count * per_gpu)
        return replace(node, cpus=round_up(needed, part.cluster.node(node.name).cpus_per_core))

    return _with_nodes(part, as_needed)


def _cpus_for_memory(part: Part, claim: Claim) -> Part:
    cpus = divide_up(claim.actual, part.cluster.memory_limits(part.partition).max_mem_per_cpu)
    return _with_nodes(part, lambda node: replace(node, cpus=cpus) if node.name == claim.node else node)


def _memory(part: Part, claim: Claim) -> Part:
    size = claim.expected[0].size if claim.code is Code.NODE_MEMORY else claim.expected.most
    return _with_nodes(part, lambda node: replace(node, memory=size) if node.name == claim.node else node)


def _requested_memory(part: Part, claim: Claim) -> Part:
    requested = {**part.allocation.requested_tres, "mem": f"{claim.expected}M"}
    return replace(part, allocation=replace(part.allocation, requested_tres=requested))


def _task_count(part: Part, claim: Claim) -> Part:
    chosen = [task for task in part.tasks if claim.node in ("", task.node)]
    others = [task for task in part.tasks if claim.node not in ("", task.node)]
    return _with_tasks(part, [*others, *itertools.islice(itertools.cycle(chosen), claim.expected)])


def _devices(part: Part, claim: Claim) -> Part:
    devices = claim.expected if claim.code is Code.OWN_GPUS else range(claim.expected.least)
    rank = claim.about["rank"]
    return _with_tasks(part, (_seeing(task, devices) if task.rank == rank else task for task in part.tasks))


def _shared_out(part: Part, claim: Claim) -> Part:
    """The node's tasks take its GPUs in turn."""
    share, each = part.request.ntasks_per_gpu or 1, count_of(part.request.per_task) or 1
    firsts = (place // share * each for place in itertools.count())
    return _with_tasks(
        part,
        (
            _seeing(task, range(first := next(firsts), first + each)) if task.node == claim.node else task
            for task in part.tasks
        ),
    )


def _variable(part: Part, claim: Claim) -> Part:
    right = {claim.about["variable"]: str(getattr(claim.expected, "least", claim.expected))}
    return _with_tasks(
        part,
        (
            replace(each, variables={**each.variables, **right}) if each.node == claim.node else each
            for each in part.tasks
        ),
    )


_OF_A_PART: dict[Code, Callable[[Part, Claim], Part]] = {
    **dict.fromkeys((Code.GRES_COUNT, Code.GPU_COUNT), _gpus),
    **dict.fromkeys((Code.CPUS_FOR_GPUS, Code.CPUS_FOR_TASKS, Code.MOST_CPUS_ON_NODE, Code.MOST_CPUS_IN_ALL), _cpus),
    **dict.fromkeys((Code.NODE_MEMORY, Code.MAX_MEM_PER_NODE), _memory),
    **dict.fromkeys((Code.TASK_COUNT, Code.TASKS_ON_NODE), _task_count),
    **dict.fromkeys((Code.TASK_GPU_COUNT, Code.VARIABLE_IS_SET, Code.OWN_GPUS), _devices),
    Code.MAX_MEM_PER_CPU: _cpus_for_memory,
    Code.TRES_MEMORY: _requested_memory,
    Code.TASKS_ON_GPU: _shared_out,
    Code.VARIABLE: _variable,
}
