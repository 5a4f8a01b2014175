"""Changes a real job's evidence as another fault would have. Each returns None where the job has nothing to spoil."""

from dataclasses import replace

from grescheck.model.evidence import DEVICE_VARIABLES, Evidence, Outcome
from grescheck.model.gres import Gres, count_of
from grescheck.rules.capacity import memory_defaults


def _with(job, step=None, scripts=None, **record):
    """Only the first part changes."""
    evidence = job.evidence
    return replace(
        job,
        evidence=replace(
            evidence,
            allocations=(replace(job.allocation, **record), *evidence.allocations[1:]),
            own_steps=(step, *evidence.own_steps[1:]) if step else evidence.own_steps,
            scripts=evidence.scripts if scripts is None else scripts,
        ),
    )


def _grants(job):
    return job.allocation.nodes or job.allocation.former_nodes if job.ran else ()


def _with_node(job, at, **changes):
    """The totals follow, so that only the size is wrong."""
    nodes = list(_grants(job))
    before, nodes[at] = nodes[at], replace(nodes[at], **changes)
    return _with(
        job,
        **{"nodes" if job.allocation.nodes else "former_nodes": tuple(nodes)},
        cpu_count=job.allocation.cpu_count + nodes[at].cpus - before.cpus,
        tres={**job.allocation.tres, "mem": f"{sum(node.memory for node in nodes)}M"},
    )


def _seeing(task, indexes, **more):
    seen = dict.fromkeys(task.variables.keys() & DEVICE_VARIABLES or DEVICE_VARIABLES, ",".join(map(str, indexes)))
    return replace(task, variables={**task.variables, **seen, **more})


def _with_tasks(job, change):
    step = job.parts[0].step
    return _with(job, step=replace(step, tasks=tuple(map(change, step.tasks))))


def _memory_for(job, name):
    return dict(memory_defaults(job.request, job.cluster, job.partition)).get(name, 0)


def other_gpus(change, at):
    """The job's memory and variables follow, as after a job_submit plugin that changed the count."""

    def spoil(job):
        if not _grants(job) or job.request.exclusive:
            return None
        node, total = _grants(job)[at], count_of(job.allocation.job_gres) or job.allocation.gpu_count
        kind = next((item.type for item in (*node.gres, *job.allocation.job_gres) if item.count), None)
        memory = node.memory + change * _memory_for(job, "mem_per_gpu")
        count = (node.gpu_count if job.allocation.nodes else total) + change
        if count < 0 or total + change == job.request.gpu_count:
            return None
        job = _with(job, job_gres=(Gres("gpu", kind, total + change),))
        if not job.allocation.nodes:
            return _with_node(job, at, memory=memory)
        indexes = (*node.gpu_indexes, *(each for each in range(64) if each not in node.gpu_indexes))[:count]
        job = _with_node(job, at, memory=memory, gres=(Gres("gpu", kind, count, indexes),))

        def told(task):
            had_all = task.node == node.name and len(task.devices) == node.gpu_count
            variables = {"SLURM_GPUS_ON_NODE": str(count), "SLURM_JOB_GPUS": ",".join(map(str, sorted(indexes)))}
            return _seeing(task, sorted(indexes), **variables) if had_all else task

        return _with(_with_tasks(job, told), scripts=tuple(map(told, job.evidence.scripts)))

    return spoil


def none_seen(job):
    if job.ran and any(task.devices for task in job.tasks):
        return _with_tasks(job, lambda task: _seeing(task, ()))
    return None


def all_on_one_gpu(job):
    firsts = {node.name: node.gpu_indexes[:1] for node in job.allocation.nodes} if job.ran else {}
    if firsts and len(job.parts[0].step.devices) > len(job.parts[0].tasks_by_node):
        return _with_tasks(job, lambda task: _seeing(task, firsts[task.node]))
    return None


def other_memory(change):
    def spoil(job):
        if job.evidence.outcome is Outcome.WAITING:
            size = int(job.allocation.requested_tres.get("mem", "0M")[:-1]) + abs(change)
            return _with(job, requested_tres={**job.allocation.requested_tres, "mem": f"{size}M"})
        if job.request.mem_per_gpu and job.ran and job.allocation.nodes and not job.allocation.gpu_count:
            return None  # nothing says what memory such a job has
        tracked = _grants(job) and job.cluster.tracks_memory(job.partition) and _grants(job)[0].memory + change >= 0
        if tracked and change < 0 < job.cluster.memory_limits(job.partition).max_mem_per_cpu < _memory_for(
            job, "mem_per_cpu"
        ):
            return None  # Slurm may round each CPU's share down
        return _with_node(job, 0, memory=_grants(job)[0].memory + change) if tracked else None

    return spoil


def other_cpus(count, at):
    """`count` is given the CPUs that the job holds on the node, and those of one core."""

    def spoil(job):
        if not _grants(job):
            return None
        node = _grants(job)[at]
        cpus = count(node.cpus, job.cluster.node(node.name).cpus_per_core)
        memory = node.memory * cpus // node.cpus if _memory_for(job, "mem_per_cpu") and node.cpus else node.memory
        return _with_node(job, at, cpus=cpus, memory=memory)

    return spoil


def half_the_cpus(job):
    """Of a job that ended with its step. Not where a node has only the core that any job gets."""
    grants = _grants(job)
    if (
        not grants
        or job.allocation.nodes
        or any(each.cpus < 2 * job.cluster.node(each.name).cpus_per_core for each in grants)
    ):
        return None
    for at in range(len(grants)):
        job = other_cpus(lambda cpus, core: cpus // core // 2 * core, at)(job)
    return job


def other_words(job):
    """Slurm gives another reason why the job or its step does not start."""
    words = "error: Invalid feature specification"
    if job.evidence.outcome is Outcome.WAITING or (job.ran and job.parts[0].step.ran):
        return None
    if job.ran and job.parts[0].has_more_nodes_than_tasks:  # the manual leaves its step open
        return None
    if job.ran:
        return _with(job, step=replace(job.parts[0].step, messages=words, uncreated_after=0))
    if job.refused:
        return replace(job, evidence=Evidence(Outcome.REFUSED, messages=words))
    waiting = tuple(replace(each, reason="Priority") for each in job.evidence.allocations)
    return replace(job, evidence=Evidence(Outcome.STUCK, waiting))


SPOILS = {
    "more GPUs on the first node": other_gpus(+1, 0),
    "more GPUs on the last node": other_gpus(+1, -1),
    "fewer GPUs on the first node": other_gpus(-1, 0),
    "fewer GPUs on the last node": other_gpus(-1, -1),
    "none seen": none_seen,
    "all tasks on one GPU": all_on_one_gpu,
    "more memory": other_memory(+1),
    "less memory": other_memory(-1),
    "far more CPUs": other_cpus(lambda cpus, core: 3 * cpus + 8 * core, 0),
    "half the CPUs": half_the_cpus,
    "other words": other_words,
}
# The rules themselves allow a core more or less in some placements.
SMALL_SPOILS = {
    "a core more": other_cpus(lambda cpus, core: cpus + core, -1),
    "a core less": other_cpus(lambda cpus, core: max(cpus - core, 0), -1),
}
