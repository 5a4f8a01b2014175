"""Rules on how many GPUs, nodes and tasks a job gets, and where."""

from __future__ import annotations

from collections import Counter

from grescheck.model import hostlist
from grescheck.model.features import meets
from grescheck.model.gres import GPU, SHARES_OF_A_GPU, Gres, count_of, names_shares
from grescheck.model.job import Job, Part
from grescheck.model.release import Feature
from grescheck.model.units import divide_up
from grescheck.rules.claims import Claim, Claims, Code, between, claim, exactly
from grescheck.rules.needs import Need
from grescheck.rules.registry import rule, rule_on


def task_count(part: Part) -> int | None:
    """How many tasks the options ask for, given the nodes that the job got."""
    request = part.request
    if request.task_count:
        return request.task_count
    if request.ntasks_per_gpu and request.names_gpus_per_node_twice:
        return None
    if request.ntasks_per_gpu:
        return count_of(request.per_node) * len(part.nodes) * request.ntasks_per_gpu or None
    if request.ntasks_per_node:
        # It is "meant to be used with --nodes", and with a range the step takes the least.
        is_defined = (isinstance(request.nodes, int) or len(part.nodes) == 1) and not request.overcommit
        return request.ntasks_per_node * len(part.nodes) if is_defined else None
    implicit = request.task_cpus or request.per_task or request.sockets_per_node or request.usable_threads
    raised = request.mem_per_cpu or request.mem  # MaxMemPerCPU may set --cpus-per-task
    if implicit or request.hint or (raised and part.cluster.memory_limits(part.partition).max_mem_per_cpu):
        return None
    return len(part.nodes)


def fills_its_cpus(part: Part) -> bool:
    """Whether it has more tasks than --ntasks-per-gpu implies, because -c without -n starts as many as fit."""
    request = part.request
    if not (request.ntasks_per_gpu and request.task_cpus) or request.ntasks:
        return False
    fitting = sum(node.cpus // request.task_cpus for node in part.nodes)
    cores = sum(node.cpus // part.cluster.node(node.name).cpus_per_core for node in part.nodes)
    on_usable_threads = cores * (request.usable_threads or 0) // request.task_cpus
    return (task_count(part) or 0) < len(part.tasks) in (fitting, on_usable_threads)


def _granted(part: Part, held: tuple[Gres, ...], item: Gres, count: int, node: str = "", exact: bool = True) -> Claim:
    """A job on whole nodes may get more than it asked for."""
    most = count if exact and not part.takes_whole_nodes else None
    return between(Code.GRES_COUNT, count, most, count_of(held, item.name, item.type), node, gres=item)


def _everything(part: Part) -> tuple[Gres, ...]:
    return tuple(item for node in part.nodes for item in node.gres)


def _plain(items: tuple[Gres, ...]) -> bool:
    """False for a list with both an untyped and a typed count, which has no documented meaning."""
    return (
        len(items) == 1
        or all(item.type or item.name != GPU for item in items)
        or count_of(items) == max(item.count for item in items if item.name == GPU)
    )


@rule("gpus.total", "srun(1) --gpus", needs=(Need.FIRST_SIZE,))
def total(part: Part) -> Claims:
    """--gpus gives the job that many GPUs, of that type."""
    items = part.request.in_total
    for item in items if _plain(items) else ():
        yield _granted(part, _everything(part), item, item.count)


@rule("gpus.per_node", "srun(1) --gpus-per-node, --gres", needs=(Need.GPUS_BY_NODE,))
def per_node(part: Part) -> Claims:
    """--gpus-per-node and --gres give the job that many on each of its nodes."""
    request = part.request
    for item in request.per_node if _plain(request.per_node) and not request.names_gpus_per_node_twice else ():
        for node in part.nodes:
            offered = [each for each in part.cluster.node(node.name).resources if each.name == item.name]
            may_be_free = item.name not in (GPU, *SHARES_OF_A_GPU) and not part.cluster.has(Feature.NO_CONSUME_IS_SHOWN)
            if any(each.no_consume for each in offered) or (may_be_free and not count_of(node.gres, item.name)):
                yield between(Code.GRES_ON_OFFER, item.count, None, count_of(offered, item.name), node.name, gres=item)
            else:
                yield _granted(part, node.gres, item, item.count, node.name)


@rule("gpus.per_socket", "srun(1) --gpus-per-socket", needs=(Need.GPUS_BY_NODE,))
def per_socket(part: Part) -> Claims:
    """--gpus-per-socket gives the job that many on each socket that it uses."""
    for item in part.request.per_socket:
        for node in part.nodes:
            # --sockets-per-node only chooses nodes; the job's CPUs may lie on fewer sockets.
            used = part.cluster.node(node.name).sockets_of(node.cpu_ids)
            least = item.count * min(part.request.sockets_per_node or 1, len(used))
            alone = len(part.request.all_gres) == len(part.request.per_socket) and not part.takes_whole_nodes
            most = item.count * part.cluster.node(node.name).sockets if alone else None
            yield between(Code.GPU_COUNT, least, most, count_of(node.gres, GPU, item.type), node.name)


@rule("gpus.per_task", "srun(1) --gpus-per-task, --tres-per-task", needs=(Need.FIRST_SIZE,))
def per_task(part: Part) -> Claims:
    """--gpus-per-task gives the job that many for each task."""
    request = part.request
    tasks = task_count(part) or len(part.tasks) or part.allocation.task_count
    alone = count_of(request.all_gres) == count_of(request.per_task)
    for item in request.per_task if tasks and _plain(request.per_task) else ():
        yield _granted(part, _everything(part), item, item.count * (tasks or 0), exact=alone)


@rule("gpus.ntasks_per_gpu", "srun(1) --ntasks-per-gpu", needs=(Need.FIRST_SIZE,))
def implied_by_tasks(part: Part) -> Claims:
    """--ntasks with --ntasks-per-gpu gives the job a GPU for every that many tasks."""
    request = part.request
    if request.ntasks and request.ntasks_per_gpu and not count_of(request.all_gres):
        yield _granted(part, _everything(part), Gres(GPU), divide_up(request.ntasks, request.ntasks_per_gpu))


@rule(
    "gpus.only_what_was_asked",
    "gres.conf(5); Generic Resource Scheduling: Running Jobs",
    needs_every_option=True,
    needs=(),
)
def nothing_else(part: Part) -> Claims:
    """A job holds no GPU of a type that it did not ask for, and none at all if it asked for none."""
    types = {item.type for item in part.request.all_gres if item.name == GPU}
    if not (part.takes_whole_nodes or None in types or (part.request.ntasks_per_gpu and not types)):
        for node in part.nodes:
            others = sum(item.count for item in node.gres if item.name == GPU and item.type not in types)
            yield exactly(Code.UNREQUESTED_GPUS, 0, others, node.name)


@rule("gpus.on_every_node", "srun(1) --gpus", needs=(Need.GPUS_BY_NODE,))
def on_every_node(part: Part) -> Claims:
    """Each node of a --gpus job has at least one of its GPUs."""
    if part.request.in_total and part.cluster.has(Feature.A_GPU_ON_EVERY_NODE):
        for node in part.nodes:
            yield between(Code.GPU_COUNT, 1, None, node.gpu_count, node.name)


@rule("gpus.exists", "gres.conf(5) Count", needs=(Need.GPUS_BY_NODE,))
def exist(part: Part) -> Claims:
    """A job's GRES are ones that its node has, each GPU counted once."""
    for node in part.nodes:
        offered = part.cluster.node(node.name)
        for item in (item for item in node.gres if item.count):
            known_type = item.type if item.name == GPU else None
            most = count_of(offered.resources, item.name, known_type)
            yield between(Code.GRES_COUNT, 0, most, item.count, node.name, gres=item)
        if node.gpu_indexes:
            real = {index for index in node.gpu_indexes if index < offered.gpu_count}
            yield exactly(Code.DISTINCT_GPUS, node.gpu_count, len(real), node.name)


@rule("gpus.exclusive", "srun(1) --exclusive", needs=(Need.GPUS_BY_NODE,))
def exclusive(part: Part) -> Claims:
    """An --exclusive job holds all the GPUs of its nodes."""
    shares = names_shares(part.request.all_gres)
    if part.request.exclusive and part.cluster.has(Feature.EXCLUSIVE_TAKES_ALL_GRES) and not shares:
        for node in part.nodes if not part.partition.over_subscribe.startswith("force") else ():
            yield exactly(Code.GPU_COUNT, part.cluster.node(node.name).gpu_count, node.gpu_count, node.name)


@rule_on(Job, "gpus.not_shared", "Generic Resource Scheduling: Overview")
def not_shared(job: Job) -> Claims:
    """The components or array elements of a job never hold the same GPU."""
    if job.ran and len(job.parts) > 1:
        held = Counter((node.name, index) for part in job.parts for node in part.nodes for index in node.gpu_indexes)
        for (node, index), holders in held.items():
            yield exactly(Code.GPU_HOLDERS, 1, holders, node, gpu=index)


@rule_on(Job, "components.count", "srun(1) SYNOPSIS")
def components(job: Job) -> Claims:
    """A heterogeneous job has an allocation for each component."""
    if job.ran and len(job.requests) > 1:
        yield exactly(Code.COMPONENT_COUNT, len(job.requests), len(job.parts))


@rule("nodes.count", "srun(1) --nodes", needs=())
def node_count(part: Part) -> Claims:
    """The job has as many nodes as --nodes allows, and its record lists each."""
    yield exactly(Code.NODE_LINES, part.allocation.node_count, len(part.nodes))
    if span := part.request.node_range:
        most = max(span[1], part.partition.min_nodes, len(hostlist.expand(part.request.nodelist or "")))
        yield between(Code.NODE_COUNT, span[0], most, len(part.nodes))


@rule("nodes.placement", "srun(1) --nodelist, --exclude, --partition, --constraint", needs=(Need.FIRST_SIZE,))
def placement(part: Part) -> Claims:
    """The job is on the nodes that it named, on none that it excluded, and within its partition and constraint."""
    request, names = part.request, {node.name for node in part.nodes}
    if named := set(hostlist.expand(request.nodelist or "")):
        yield claim(Code.NAMED_NODES, named <= names or (names <= named and bool(request.nodes)), named, names)
    barred = (names & hostlist.members(request.exclude or "")) | (names - hostlist.members(part.partition.nodes))
    yield exactly(Code.BARRED_NODES, (), tuple(sorted(barred)))
    if request.constraint and not request.unmodelled:  # --prefer would override it
        lacking = [name for name in sorted(names) if not meets(part.cluster.node(name).feature_set, request.constraint)]
        yield exactly(Code.NODE_FEATURES, (), tuple(lacking), constraint=request.constraint)


@rule("tasks.count", "srun(1) --ntasks, --ntasks-per-node, --ntasks-per-gpu, --gpus-per-task", needs_every_option=True)
def tasks(part: Part) -> Claims:
    """The job's step has as many tasks as its options state or imply, all on the job's nodes."""
    request = part.request
    if part.tasks and not part.has_more_nodes_than_tasks:
        if expected := task_count(part):
            yield claim(Code.TASK_COUNT, expected == len(part.tasks) or fills_its_cpus(part), expected, len(part.tasks))
        for name in part.tasks_by_node.keys() - {node.name for node in part.nodes}:
            yield claim(Code.TASK_NODES, False, part.allocation.node_list, name, name)
        if request.ntasks_per_node and expected and not request.task_count:
            for node in part.nodes:
                yield exactly(Code.TASKS_ON_NODE, request.ntasks_per_node, len(part.tasks_on(node)), node.name)
