"""Rules on the further steps of a job."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from grescheck.model.evidence import Step
from grescheck.model.gres import count_of, names_shares
from grescheck.model.job import Job
from grescheck.model.release import Feature
from grescheck.model.request import Request
from grescheck.rules.claims import Claim, Claims, Code, between, claim, exactly
from grescheck.rules.devices import stays_within
from grescheck.rules.outcome import errors_in
from grescheck.rules.physical import physical_gpus
from grescheck.rules.registry import rule_on
from grescheck.rules.step_requests import has_one_gpu_option, must_start, wants_no_gpus, with_inherited


def step_gpus(job: Job, step: Step) -> set[tuple[str, str]] | None:
    """Each (node, GPU) that the step's tasks saw, or None where they cannot tell GPUs apart."""
    seen = [(task.node, physical_gpus(task, job.cluster)) for task in step.tasks]
    if any(gpus is None for _, gpus in seen):
        return None
    return {(node, gpu) for node, gpus in seen for gpu in gpus or ()}


def _started(job: Job) -> Iterator[Step]:
    return (step for step in job.steps if step.ran)


@rule_on(Job, "steps.within_job", "srun(1) --gres")
def within_job(job: Job) -> Claims:
    """A step runs on its job's nodes, and sees only its job's GPUs."""
    nodes = {node.name: node for part in job.parts for node in part.nodes}
    for step in _started(job):
        for task in step.tasks:
            if task.node in nodes:
                yield stays_within(task, nodes[task.node], job.cluster)
            else:
                yield claim(Code.STEP_NODES, False, tuple(nodes), task.node, task.node, step=step.request)


@rule_on(Job, "steps.start", "srun(1) --gres, --gpus, --gpus-per-task, --cpus-per-gpu")
def start(job: Job) -> Claims:
    """A step that asks for a part of what its job holds starts."""
    for step in (step for step in job.steps if must_start(step, job)):
        about, said = {"step": step.request}, errors_in(step.messages)
        yield Claim(step.ran, 0, step.status, code=Code.FITTING_STEP_STARTS, about=about, said=said)


@rule_on(Job, "steps.gpu_count", "srun(1) --gpus, --gres, --gpus-per-task")
def gpu_count(job: Job) -> Claims:
    """A step that names its GPUs gets that many, and any other gets its job's; with --gres=none it sees none."""
    for step in _started(job):
        request, whole = step.request, with_inherited(step.request, job)
        if wants_no_gpus(request, job):
            yield exactly(Code.STEP_WITHOUT_GRES, 0, len(step.devices), step=request)
        elif whole and (whole.all_gres or whole.wants_gpus or whole.gres):
            yield from _as_many_as_named(step, whole, job) if has_one_gpu_option(whole) else ()
        elif whole and job.request.per_node:
            yield from _as_many_as_named(step, whole.but(gres=job.request.gres), job)


def _as_many_as_named(step: Step, whole: Request, job: Job) -> Claims:
    kind, seen = whole.binding[0], step_gpus(job, step)
    if not count_of(whole.all_gres) or (job.parts[0].takes_whole_nodes and not step.request.wants_gpus):
        return
    if whole.per_task and not (whole.gpu_bind or whole.tres_bind):
        binds = Feature.TRES_PER_TASK_BINDS if whole.tres_per_task else Feature.PER_TASK_BINDING
        for task in step.tasks if job.cluster.has(binds) else ():
            each = count_of(whole.per_task)
            yield exactly(Code.STEP_TASK_GPU_COUNT, each, len(task.devices), task.node, step=step.request)
    elif kind == "none" and not whole.per_task and seen is not None:
        nodes = {task.node for task in step.tasks}
        expected = count_of(whole.in_total) or count_of(whole.per_node) * len(nodes)
        if expected >= len(nodes) or job.cluster.has(Feature.STEP_MAY_LEAVE_NODES_WITHOUT_GPUS):
            yield exactly(Code.STEP_GPU_COUNT, expected, len(seen), step=step.request)


@rule_on(Job, "steps.gpu_type", "srun(1) --gres, --gpus")
def gpu_type(job: Job) -> Claims:
    """A step that names a GPU type gets those of its job's GPUs that have the type."""
    for step in _started(job):
        whole = with_inherited(step.request, job)
        if not (whole and has_one_gpu_option(whole)) or None in (types := {item.type for item in whole.all_gres}):
            continue
        for node in (node for node in job.allocation.nodes if all(item.type for item in node.gres if item.count)):
            of_the_type = {str(index) for item in node.gres if item.type in types for index in item.indexes}
            if told := {index for task in step.tasks if task.node == node.name for index in task.step_gpus}:
                expected, actual = tuple(sorted(of_the_type)), tuple(sorted(told))
                yield claim(Code.STEP_GPU_TYPE, told <= of_the_type, expected, actual, node.name, step=step.request)


@rule_on(Job, "steps.cpus", "srun(1) --cpus-per-task, --cpus-per-gpu")
def cpus(job: Job) -> Claims:
    """A step that fits its job has the CPUs that it asks for its tasks or its GPUs."""
    for step in (step for step in _started(job) if must_start(step, job)):
        request = step.request
        per_gpu = (request.cpus_per_gpu or 0) if job.cluster.has(Feature.STEP_CPUS_PER_GPU) else 0
        for node, tasks in itertools.groupby(step.tasks, key=lambda task: task.node):
            first, *others = tasks
            least = (request.task_cpus or 0) * (1 + len(others)) or per_gpu * (first.number("SLURM_GPUS_ON_NODE") or 0)
            if least:
                yield between(Code.STEP_CPUS, least, None, first.number("SLURM_CPUS_ON_NODE") or 0, node, step=request)


@rule_on(Job, "steps.disjoint", "srun(1) --overlap")
def disjoint(job: Job) -> Claims:
    """Steps that run at the same time share no GPU, unless one has --overlap."""
    if any(names_shares(request.all_gres) for request in job.requests):
        return  # its steps have shares of the same GPU
    for first, second in itertools.combinations(_started(job), 2):
        if first.group == second.group and not (first.request.overlap or second.request.overlap):
            mine, theirs = step_gpus(job, first), step_gpus(job, second)
            if mine and theirs:
                shared = sorted(mine & theirs)
                yield exactly(Code.STEPS_DISJOINT, (), tuple(shared), shared[0][0] if shared else "")
