"""Rules on the further steps of a job."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from grescheck.model.evidence import Step
from grescheck.model.gres import count_of
from grescheck.model.job import Job
from grescheck.model.release import Feature
from grescheck.rules.devices import physical_gpus, stays_within
from grescheck.rules.registry import Claim, Claims, exactly, job_rule, listed


def step_gpus(job: Job, step: Step) -> set[tuple[str, str]] | None:
    """Each (node, GPU) that the step's tasks saw, or None where they cannot tell GPUs apart."""
    seen = [(task.node, physical_gpus(task, job.cluster)) for task in step.tasks]
    if any(gpus is None for _, gpus in seen):
        return None
    return {(node, gpu) for node, gpus in seen for gpu in gpus or ()}


def _started(job: Job) -> Iterator[tuple[str, Step]]:
    return ((f"step `{' '.join(step.request.options())}`", step) for step in job.steps if step.ran)


@job_rule("steps.within_job", "srun(1) --gres")
def within_job(job: Job) -> Claims:
    """A step runs on its job's nodes, and sees only its job's GPUs."""
    nodes = {node.name: node for part in job.parts for node in part.nodes}
    for name, step in _started(job):
        for task in step.tasks:
            if task.node in nodes:
                yield from stays_within(task, nodes[task.node], job.cluster)
            else:
                yield Claim(False, f"{name} runs on {listed(nodes)}", f"a task on {task.node}", task.node)


@job_rule("steps.gpu_count", "srun(1) --gpus, --gres, --gpus-per-task")
def gpu_count(job: Job) -> Claims:
    """A step that names its GPUs gets that many; with --gres=none it sees none."""
    inherited = job.request
    for name, step in _started(job):
        request, seen = step.request, step_gpus(job, step)
        if request.gres == "none":
            yield exactly(0, len(step.devices), f"{name} sees {{}} GPU(s)")
        elif inherited.gpus_per_node and not request.gpus_per_node:
            # The step inherits the job's --gpus-per-node, and only later releases say which option wins.
            if request.gpus and seen is not None and job.cluster.has(Feature.STEP_GPUS_OVERRIDE_THE_JOBS):
                yield exactly(count_of(request.in_total), len(seen), f"{name} sees {{}} GPU(s)")
        elif request.per_task and job.cluster.has(Feature.PER_TASK_BINDING):
            for task in step.tasks:
                yield exactly(
                    count_of(request.per_task), len(task.devices), f"a task of {name} sees {{}} GPU(s)", task.node
                )
        elif seen is not None and (request.gpus or (count_of(request.per_node) and not inherited.gpus)):
            nodes = {task.node for task in step.tasks}
            expected = count_of(request.in_total) or count_of(request.per_node) * len(nodes)
            yield exactly(expected, len(seen), f"{name} sees {{}} GPU(s)")


@job_rule("steps.disjoint", "srun(1) --overlap")
def disjoint(job: Job) -> Claims:
    """Steps that run at the same time share no GPU, unless one has --overlap."""
    for (_, first), (_, second) in itertools.combinations(_started(job), 2):
        if first.group == second.group and not (first.request.overlap or second.request.overlap):
            mine, theirs = step_gpus(job, first), step_gpus(job, second)
            if mine and theirs:
                shared = sorted(mine & theirs)
                actual = f"both see {listed(f'{node}:{gpu}' for node, gpu in shared)}"
                yield Claim(not shared, "no GPU in both steps", actual, shared[0][0] if shared else "")
