"""Rules on where a task runs: within its job's cores, and beside its GPUs."""

from __future__ import annotations

from collections.abc import Iterator

from grescheck.model.evidence import NodeGrant, Task
from grescheck.model.gpu import Gpu
from grescheck.model.job import Part
from grescheck.model.locality import cpus_of, is_as_slurm_says, local_cpus, packages_of
from grescheck.rules.claims import Claims, Code, claim
from grescheck.rules.devices import binding_of, bound_tasks
from grescheck.rules.physical import gpus_at
from grescheck.rules.registry import rule


def _pinned_tasks(part: Part, node: NodeGrant) -> Iterator[Task]:
    """Those that task/affinity has bound."""
    for task in part.tasks_on(node):
        is_bound = task.variables.get("SLURM_CPU_BIND_TYPE", "").startswith(("mask_cpu", "map_cpu"))
        if is_bound and task.cpu_mask and is_as_slurm_says(task.machine, part.cluster.node(node.name)):
            yield task


@rule("cpus.mask", "srun(1) --cpu-bind", needs_every_option=True)
def mask(part: Part) -> Claims:
    """With task/affinity, a task may run only on cores that its job holds."""
    for node in part.nodes:
        for task in _pinned_tasks(part, node):
            allowed = cpus_of(task.machine, part.cluster.node(node.name), node.cpu_ids)
            held = allowed.issuperset(task.cpu_mask)
            yield claim(Code.CPU_MASK, held, tuple(sorted(allowed)), task.cpu_mask, node.name, rank=task.rank)


@rule("devices.local", "srun(1) --gpu-bind=closest, --gres-flags=enforce-binding", needs_every_option=True)
def local(part: Part) -> Claims:
    """With task/affinity, closest and enforce-binding give a task GPUs that the hardware calls local."""
    for node in (node for node in part.nodes if part.cluster.node(node.name).has_affinity):
        seen = [gpu for task in part.tasks_on(node) for gpu in task.view.gpus or ()]
        for task in _pinned_tasks(part, node):
            held = gpus_at(node.gpu_indexes, task, part.cluster) or seen
            if not (task.view.gpus and all(gpu.local_cpus for gpu in held)):
                continue
            near = [gpu for gpu in held if _is_beside(gpu, task)]
            if part.request.enforces_binding and not part.takes_whole_nodes:
                names = tuple(dict.fromkeys(gpu.name for gpu in held))
                yield claim(Code.BESIDE_A_GPU, bool(near), names, task.cpu_mask, node.name, rank=task.rank)
            # A task that has none beside it gets any. Where the step has fewer GPUs than its job, we cannot tell.
            has_a_choice = near and not (part.takes_whole_nodes or part.has_surplus_gpus)
            if has_a_choice and binding_of(part)[0] == "closest" and task in bound_tasks(part, node):
                expected, actual = (tuple(dict.fromkeys(gpu.name for gpu in each)) for each in (near, task.view.gpus))
                yield claim(
                    Code.CLOSEST_GPUS, set(actual) <= set(expected), expected, actual, node.name, rank=task.rank
                )


def _is_beside(gpu: Gpu, task: Task) -> bool:
    """Slurm pairs GPUs with whole sockets, so a finer locality is not its to keep."""
    return bool(packages_of(task.machine, local_cpus(gpu)) & packages_of(task.machine, task.cpu_mask))
