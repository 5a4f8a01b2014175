"""Rules on CPUs."""

from __future__ import annotations

from grescheck.model.evidence import NodeGrant
from grescheck.model.gres import count_of
from grescheck.model.job import Part
from grescheck.model.release import Feature
from grescheck.model.units import divide_up, round_up
from grescheck.rules.capacity import cpus_per_gpu
from grescheck.rules.claims import Claims, Code, between, claim, exactly
from grescheck.rules.counts import task_count
from grescheck.rules.needs import Need
from grescheck.rules.registry import rule


def _per_gpu(part: Part) -> int:
    return cpus_per_gpu(part.request, part.cluster, part.partition) if part.request.wants_gpus else 0


def _tasks(part: Part) -> int:
    if part.request.overcommit:
        return len(part.nodes)
    return max(
        task_count(part) or 0, len(part.tasks), len(part.nodes), 0 if part.tasks else part.allocation.task_count or 0
    )


def most_cpus(part: Part, node: NodeGrant, tasks: int) -> int:
    """The most that whole cores, idle threads, sockets and MaxMemPerCPU can explain for that many tasks on the node."""
    request, offered = part.request, part.cluster.node(node.name)
    consumables, core = part.cluster.consumables(part.partition), offered.cpus_per_core
    threads = 1 if "one_task_per_core" in consumables else min(request.usable_threads or core, core)
    task_cpus = request.task_cpus or 1
    for_memory = 0
    if limit := part.cluster.memory_limits(part.partition).max_mem_per_cpu:
        # The CPUs that --mem needs are shared out among the tasks, rounding up.
        for_memory = 0 if request.mem_per_cpu else round_up(divide_up(node.memory, limit), max(tasks, 1))
    per_gpu = _per_gpu(part)
    if not (per_gpu or part.cluster.has(Feature.TASK_CPUS_REPLACE_THE_DEFAULT)):
        per_gpu = part.cluster.def_cpu_per_gpu(part.partition)
    cores = max(
        tasks * divide_up(task_cpus, threads),
        node.gpu_count * divide_up(per_gpu, threads),
        divide_up(for_memory, threads),
        request.sockets_per_node or 0,
        min(node.gpu_count, offered.sockets) if offered.has_affinity else 0,  # a core beside each GPU
    )
    if "cr_socket" in consumables:
        # Cores go to the sockets in turn, unless CR_CORE_DEFAULT_DIST_BLOCK packs them.
        in_turn = 0 if "dist_block" in part.cluster.settings.select_type_parameters else min(cores, offered.sockets)
        cores = max(in_turn, divide_up(cores, offered.cores_per_socket)) * offered.cores_per_socket
    return cores * core


@rule(
    "cpus.per_gpu",
    "srun(1) --cpus-per-gpu; slurm.conf(5) DefCpuPerGPU",
    needs=(Need.GPUS_BY_NODE, Need.NO_OVERCOMMIT, Need.CPUS_PER_GPU),
)
def per_gpu(part: Part) -> Claims:
    """Each node allocates at least --cpus-per-gpu, or DefCpuPerGPU, times the GPUs that it contributes."""
    # With --overcommit a node gives the CPUs of one task, and the manual does not say whether GPUs add to those.
    if (each := _per_gpu(part)) and not part.request.overcommit:
        for node in part.nodes:
            least = each * node.gpu_count
            least = min(least, part.cluster.node(node.name).usable_cpus) if part.takes_whole_nodes else least
            yield between(Code.CPUS_FOR_GPUS, least, None, node.cpus, node.name, each=each, gpus=node.gpu_count)


@rule("cpus.per_task", "srun(1) --cpus-per-task, --ntasks", needs=(Need.FIRST_SIZE, Need.NO_OVERCOMMIT))
def per_task(part: Part) -> Claims:
    """The job has --cpus-per-task CPUs, or else one, for each task."""
    each = part.request.task_cpus or 1
    tasks = len(part.nodes) if part.request.overcommit else task_count(part) or len(part.nodes)
    yield between(
        Code.CPUS_FOR_TASKS, each * tasks, None, sum(node.cpus for node in part.nodes), each=each, tasks=tasks
    )


@rule(
    "cpus.no_surplus",
    "srun(1) --cpus-per-gpu, --cpus-per-task",
    needs_every_option=True,
    needs=(Need.FIRST_SIZE, Need.GPUS_BY_NODE, Need.NO_OVERCOMMIT, Need.CPU_OPTIONS),
)
def no_surplus(part: Part) -> Claims:
    """A job holds no more CPUs than its tasks and GPUs need, once rounded up to whole cores."""
    if part.takes_whole_nodes or "cr_" not in part.cluster.consumables(part.partition).replace("cr_memory", ""):
        return
    if (part.request.task_cpus or part.request.ntasks_per_node) and not task_count(part):
        return  # the manual leaves the number of tasks open
    if count_of(part.request.per_node) and part.request.per_task:
        return  # the two imply a number of tasks for each node
    if 0 < part.cluster.memory_limits(part.partition).max_mem_per_cpu < (part.request.mem_per_cpu or 0):
        return  # the manual calls that increase "best-effort"
    # The allocation may have planned for other task counts than its step then chose.
    spare = _tasks(part) - len(part.nodes)
    total = 0
    for node in part.nodes:
        most = most_cpus(part, node, 1 + spare)
        total += most_cpus(part, node, 1) if spare and len(part.nodes) > 1 else most
        yield between(Code.MOST_CPUS_ON_NODE, 0, most, node.cpus, node.name, gpus=node.gpu_count)
    if len(part.nodes) > 1:
        total += max(_cost_of_a_task(part, node) for node in part.nodes) * spare
        yield between(Code.MOST_CPUS_IN_ALL, 0, total, sum(node.cpus for node in part.nodes))


def _cost_of_a_task(part: Part, node: NodeGrant) -> int:
    return most_cpus(part, NodeGrant(node.name, 0, node.memory, ()), 1)


@rule("cpus.total", "scontrol(1) show job; slurm.conf(5) CPUs", needs=())
def total(part: Part) -> Claims:
    """The job's CPU count is that of its nodes, and no node gives more than it has."""
    summed = sum(node.cpus for node in part.nodes)
    # With idle threads, releases differ in whether the total counts them.
    idle_threads = part.request.usable_threads or "one_task_per_core" in part.cluster.consumables(part.partition)
    threads = max(part.cluster.node(node.name).cpus_per_core for node in part.nodes)
    if idle_threads or "cr_cpu" in part.cluster.consumables(part.partition):
        yield between(Code.NUM_CPUS, summed // threads, summed, part.allocation.cpu_count)
    else:
        yield exactly(Code.NUM_CPUS, summed, part.allocation.cpu_count)
    for node in part.nodes:
        offered = part.cluster.node(node.name)
        least = offered.usable_cpus if part.request.exclusive and part.partition.over_subscribe[:5] != "force" else 1
        least = min(least, part.partition.max_cpus_per_node // offered.cpus_per_core * offered.cpus_per_core or least)
        yield between(Code.NODE_CPUS, least, offered.total_cpus, node.cpus, node.name)


@rule("cpus.beside_gpus", "srun(1) --gres-flags=enforce-binding", needs=(Need.GPUS_BY_NODE,))
def beside_gpus(part: Part) -> Claims:
    """With enforce-binding, a job's CPUs lie on no more sockets than its GPUs can be attached to."""
    if part.request.enforces_binding and not part.takes_whole_nodes:
        for node in part.nodes:
            offered = part.cluster.node(node.name)
            if offered.has_affinity and node.gpu_count:
                sockets = offered.sockets_of(node.cpu_ids)
                held = {item.type for item in node.gres if item.count}
                attached = {each for item in offered.gpus if item.type in held or None in held for each in item.sockets}
                near = sockets <= attached and len(sockets) <= node.gpu_count
                expected, actual = tuple(sorted(attached)), tuple(sorted(sockets))
                yield claim(Code.CPU_SOCKETS, near, expected, actual, node.name, gpus=node.gpu_count)
