"""What a step asks for, once it has inherited its job's options. Where the manual leaves that open, nothing is said."""

from __future__ import annotations

from grescheck.model.evidence import NodeGrant, Step
from grescheck.model.gres import GPU, Gres, count_of, parse_gres
from grescheck.model.job import Job
from grescheck.model.release import Feature
from grescheck.model.request import Request

# A step with only these options, in a job with only those, is simple enough to say that it must start.
_GPU_OPTIONS = {"gpus", "gres", "gpus_per_node", "gpus_per_task", "tres_per_task"}
_OF_A_SIMPLE_STEP = {*_GPU_OPTIONS, "nodes", "ntasks", "cpus_per_task", "cpus_per_gpu", "exact", "overlap"}
_OF_A_SIMPLE_JOB = {*_OF_A_SIMPLE_STEP, "mem", "mem_per_cpu", "mem_per_gpu", "nodelist", "exclude", "neutral"}
_OF_A_SIMPLE_JOB |= {"partition", "account", "qos", "reservation", "constraint", "time", "time_min"}


def wants_no_gpus(step: Request, job: Job) -> bool:
    """By --gres=none, or by a count of 0 where it inherits no other."""
    if step.wants_gpus:
        return False
    if step.gres == "none":
        return True
    whole = with_inherited(step, job)
    return bool(whole and not whole.all_gres and not whole.wants_gpus and parse_gres(step.gres or ""))


def with_inherited(step: Request, job: Job) -> Request | None:
    """With the GPU and CPU options that srun reads from the job's variables. --gres is not among those."""
    if len(job.requests) > 1 or len(job.parts) > 1 or step.unmodelled or job.request.unmodelled:
        return None
    its = job.request
    inherited = Request(
        gpus=its.gpus,
        gpus_per_node=None if step.gpus and job.cluster.has(Feature.STEP_GPUS_OVERRIDE_THE_JOBS) else its.gpus_per_node,
        gpus_per_socket=its.gpus_per_socket,
        ntasks_per_gpu=its.ntasks_per_gpu,
        gpu_bind=its.gpu_bind,
        tres_bind=its.tres_bind,
    )
    if not step.per_task:
        if step.tres_per_task and its.per_task:
            return None  # it replaces a variable that may hold the job's GPUs too
        inherited = inherited.but(gpus_per_task=its.gpus_per_task, tres_per_task=its.tres_per_task)
    elif its.per_task and _types(its.per_task) != _types(step.per_task):
        return None
    if not (step.task_cpus or step.cpus_per_gpu):
        inherited = inherited.but(cpus_per_task=its.task_cpus, cpus_per_gpu=its.cpus_per_gpu)
    return step.over(inherited)


def has_one_gpu_option(whole: Request) -> bool:
    """The manual does not say how a step's several counts of GPUs combine."""
    given = [items for items in (whole.in_total, whole.per_node, whole.per_task) if items]
    is_twice = whole.names_gpus_per_node_twice or (whole.gpus_per_task and "gpu" in (whole.tres_per_task or ""))
    if len(given) != 1 or is_twice or whole.per_socket or whole.ntasks_per_gpu:
        return False
    kinds = [item.type for item in given[0]]
    return all(item.name == GPU for item in given[0]) and (len(kinds) == 1 or len(set(kinds) - {None}) == len(kinds))


def must_start(step: Step, job: Job) -> bool:
    """Whether it fits on whichever of its job's nodes Slurm puts it, and no other step holds anything."""
    request, whole = step.request, with_inherited(step.request, job)
    is_first = step is next(each for each in job.steps if each.group == step.group)
    if not (whole and is_first and job.allocation.nodes and all(each.ran for each in job.evidence.own_steps)):
        return False
    if request.given().keys() - _OF_A_SIMPLE_STEP or job.request.given().keys() - _OF_A_SIMPLE_JOB:
        return False
    if request.given() == {"gres": "none"}:
        return job.request.given().keys().isdisjoint(("cpus_per_gpu", "mem_per_gpu")) and len(job.allocation.nodes) == 1
    if 0 < count_of(job.request.per_task) < count_of(request.per_task) and not job.cluster.has(Feature.TRES_BIND):
        return False  # older releases refuse it on purpose, and say so
    if not (whole.all_gres or whole.gres):
        whole = whole.but(gres=job.request.gres)
    if not (request.ntasks and has_one_gpu_option(whole) and _has_a_plain_cpu_option(request, job)):
        return False
    if request.tres_per_task and not (
        job.cluster.has(Feature.SLASH_IN_TRES_PER_TASK) and "gres:" not in request.tres_per_task
    ):
        return False
    if job.parts[0].takes_whole_nodes or request.gres == "none" or (request.gres and not request.per_node):
        return False
    nodes = job.allocation.nodes
    count = request.nodes or len(nodes)
    if not isinstance(count, int) or count > min(len(nodes), request.ntasks):
        return False
    if count > 1 and (request.ntasks > count or len(whole.in_total) > 1):
        return False
    if 0 < count_of(whole.in_total) < count and not job.cluster.has(Feature.STEP_MAY_LEAVE_NODES_WITHOUT_GPUS):
        return False
    return all(_fits(whole, request.ntasks // count, count, node, job) for node in nodes)


def _has_a_plain_cpu_option(step: Request, job: Job) -> bool:
    """Only later releases say that a step's CPU option replaces the other one of its job."""
    its = job.request
    is_mixed = (step.task_cpus and its.cpus_per_gpu) or (step.cpus_per_gpu and its.task_cpus)
    is_twice = step.task_cpus and (step.cpus_per_gpu or (step.cpus_per_task and "cpu" in (step.tres_per_task or "")))
    return not is_twice and (not is_mixed or job.cluster.has(Feature.STEP_CPUS_PER_GPU))


def _fits(whole: Request, tasks: int, node_count: int, node: NodeGrant, job: Job) -> bool:
    needs = [(item, item.count) for item in whole.per_node] + [(item, item.count * tasks) for item in whole.per_task]
    needs += [(item, -(-item.count // node_count)) for item in whole.in_total]
    # A step may name a type only if its job did.
    if not _types(whole.all_gres) <= {None, *_types(job.request.all_gres)}:
        return False
    if any(count > count_of(node.gres, GPU, item.type) for item, count in needs):
        return False
    gpus = node.gpu_count if whole.in_total and node_count > 1 else sum(count for _, count in needs)
    each = whole.cpus_per_gpu or (0 if whole.task_cpus else job.cluster.def_cpu_per_gpu(job.partition))
    if each and (tasks > gpus * each or 0 < count_of(whole.in_total) < node_count):
        return False
    return max(tasks * (whole.task_cpus or 1), gpus * each) <= node.cpus // job.cluster.node(node.name).cpus_per_core


def _types(items: tuple[Gres, ...]) -> set[str | None]:
    return {item.type for item in items}
