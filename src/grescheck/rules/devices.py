"""Rules on which GPUs each task sees."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from grescheck.model.cluster import Cluster
from grescheck.model.evidence import DEVICE_VARIABLES, NodeGrant, Task
from grescheck.model.gres import SHARES_OF_A_GPU, count_of
from grescheck.model.job import Part
from grescheck.model.node import Node
from grescheck.model.release import Feature
from grescheck.model.units import divide_up
from grescheck.model.visibility import entries_of, is_number
from grescheck.rules.claims import Claim, Claims, Code, Span, between, claim, exactly
from grescheck.rules.counts import fills_its_cpus
from grescheck.rules.physical import gpus_at, in_minor_order, is_renumbered, physical_gpus
from grescheck.rules.registry import rule


def sharers(tasks: Iterable[Task], cluster: Cluster) -> Counter[str] | None:
    """How many of a node's tasks see each GPU."""
    # The claim on its count reports a task that is told nothing.
    told = (task for task in tasks if not task.view.is_unset or len(task.devices) == 1)
    seen = [physical_gpus(task, cluster) for task in told]
    return None if None in seen else Counter(gpu for gpus in seen for gpu in gpus or ())


def stays_within(task: Task, node: NodeGrant, cluster: Cluster, is_script: bool = False) -> Claim:
    shared = [item for item in node.gres if item.name in SHARES_OF_A_GPU and item.count]
    indexes = (*node.gpu_indexes, *(index for item in shared for index in item.indexes))
    most = node.gpu_count + sum(len(item.indexes) or item.count for item in shared)
    held = len(set(task.devices)) == len(task.devices) <= most
    numbers = {int(device) for device in task.devices if is_number(device)}
    rank = None if is_script else task.rank
    if task.view.is_unset and not held:
        return _is_not_set(task, rank, most, most)
    if is_renumbered(task, cluster) or count_of(node.gres, "mps"):  # MPS numbers its GPU 0
        held = held and numbers <= {*range(most), *(() if is_renumbered(task, cluster) else indexes)}
        return claim(Code.OWN_GPUS_RENUMBERED, held, most, task.devices, node.name, rank=rank, why=why_so(task))
    held = held and (numbers <= set(indexes) or not indexes) and (bool(shared) or _has_its_uuids(task, node, cluster))
    return claim(Code.OWN_GPUS, held, indexes, task.devices, node.name, rank=rank, why=why_so(task))


def _has_its_uuids(task: Task, node: NodeGrant, cluster: Cluster) -> bool:
    """Slurm counts GPUs by their PCI addresses or by their device files, and does not say which."""
    named = {gpu for gpu, entry in zip(task.view.gpus or (), task.devices) if not is_number(entry)}
    named &= set(task.reach.installed)
    if not (named and (by_address := gpus_at(node.gpu_indexes, task, cluster))):
        return True
    by_file = [gpu for at, gpu in enumerate(in_minor_order(task.reach.installed)) if at in node.gpu_indexes]
    return named <= set(by_address) or named <= set(by_file)


def why_so(task: Task) -> str:
    """What a reader needs to follow how we read the task's variables."""
    if task.view.is_unset:
        return f" ({task.view.variable} is not set, which a program takes to mean all GPUs)"
    return f" ({task.view.ignored} names a GPU that is not there for it)" if task.view.ignored else ""


def binding_of(part: Part) -> tuple[str, str]:
    request = part.request
    explicit = request.gpu_bind or request.tres_bind
    if request.binding[0] == "per_task" and not part.cluster.has(Feature.PER_TASK_BINDING):
        return ("none", "") if not explicit else ("", "")
    if request.tres_per_task and not (explicit or part.cluster.has(Feature.TRES_PER_TASK_BINDS)):
        return ("", "")
    return request.binding if request.wants_gpus and not request.names_gpus_per_node_twice else ("", "")


def bound_tasks(part: Part, node: NodeGrant) -> list[Task]:
    """Older releases document that binding is ignored for an only task, which then sees all of its step's GPUs."""
    tasks = part.tasks_on(node)
    # --ntasks-per-gpu leaves no task alone on several GPUs.
    may_be_alone = part.request.gpu_bind or part.request.tres_bind or not part.request.ntasks_per_gpu
    sees_all = [len(task.devices) for task in tasks] == [own_step_gpus(part, node) or 1]
    ignored = may_be_alone and sees_all and not part.cluster.has(Feature.BINDING_OF_A_LONE_TASK)
    return [] if ignored or not node.gpu_count else tasks


def own_step_gpus(part: Part, node: NodeGrant) -> int:
    """How many GPUs the job's own step has on the node. It takes fewer than the job only if that got a surplus."""
    tasks = part.tasks_on(node)
    if not (tasks and (part.takes_whole_nodes or part.has_surplus_gpus)):
        return node.gpu_count
    if part.cluster.has(Feature.GPUS_ON_NODE):
        return tasks[0].number("SLURM_GPUS_ON_NODE") or 0
    return len({device for task in tasks for device in task.devices})


def _count(task: Task, least: int, most: int) -> Claim:
    about = {"rank": task.rank, "devices": task.devices, "why": why_so(task)}
    count = between(Code.TASK_GPU_COUNT, least, most, len(task.devices), task.node, **about)
    if task.view.is_unset and not count.held:
        return _is_not_set(task, task.rank, least, most)
    return count


def _is_not_set(task: Task, rank: int | None, least: int, most: int) -> Claim:
    about = {"rank": rank, "variable": task.view.variable}
    return claim(Code.VARIABLE_IS_SET, False, Span(least, most), False, task.node, **about)


@rule("devices.own", "Generic Resource Scheduling: GPU Management")
def own(part: Part) -> Claims:
    """A task sees only GPUs that its job holds on its node, and the vendors' variables agree."""
    for node in part.nodes:
        for task in part.tasks_on(node):
            yield stays_within(task, node, part.cluster)
            if task.devices and not task.reach.installed:
                yield from _variables_agree(task)


def _variables_agree(task: Task) -> Claims:
    """Where the hardware is not known, any vendor's variable may be the one that counts."""
    first = entries_of(task.variables[task.view.variable])
    for name in (name for name in DEVICE_VARIABLES if name in task.variables):
        entries, about = entries_of(task.variables[name]), {"rank": task.rank, "variable": name}
        yield exactly(Code.GPUS_IN_VARIABLE, len(first), len(entries), task.node, **about)
        if len(entries) == len(first) and any(map(is_number, entries)) == any(map(is_number, first)):
            yield claim(Code.VARIABLES_AGREE, set(entries) == set(first), first, entries, task.node, **about)


@rule("devices.unbound", "srun(1) --gpu-bind, --gres")
def unbound(part: Part) -> Claims:
    """Without binding, every task sees all the GPUs that its step has on its node."""
    request = part.request
    if binding_of(part)[0] != "none" or not request.wants_gpus or not part.tasks:
        return
    if part.has_surplus_gpus and part.step:  # gpus.total reports that; the step still takes only --gpus
        for node in part.nodes:
            share = own_step_gpus(part, node)
            yield from (_count(task, share, share) for task in part.tasks_on(node))
        yield exactly(Code.GPUS_SEEN_IN_ALL, count_of(request.in_total), len(part.step.devices))
        return
    if not part.takes_whole_nodes:
        for node in part.nodes:
            # A step takes only as many as its tasks ask for.
            least = count_of(request.per_task) * len(part.tasks_on(node)) or node.gpu_count
            yield from (_count(task, min(least, node.gpu_count), node.gpu_count) for task in part.tasks_on(node))
        return
    exact = part.cluster.has(Feature.EXCLUSIVE_STEP_GETS_WHAT_WAS_ASKED) and not request.per_socket
    asked = count_of(request.per_node) if exact else 0
    for node in part.nodes:
        least = asked or min(count_of(request.per_socket), node.gpu_count) or 1
        yield from (_count(task, least, asked or node.gpu_count) for task in part.tasks_on(node))
    if exact and request.in_total and part.step:
        yield exactly(Code.GPUS_SEEN_IN_ALL, count_of(request.in_total), len(part.step.devices))


@rule("devices.per_task", "srun(1) --gpus-per-task, --gpu-bind=per_task")
def per_task(part: Part) -> Claims:
    """Bound per task, each task sees that many GPUs, and no other task sees them."""
    kind, argument = binding_of(part)
    if kind == "per_task" and argument.isdigit():
        for node in part.nodes:
            tasks = bound_tasks(part, node)
            if part.request.per_task or int(argument) * len(tasks) <= node.gpu_count:
                yield from (_count(task, int(argument), int(argument)) for task in tasks)
                for gpu, count in (sharers(tasks, part.cluster) or {}).items():
                    yield exactly(Code.TASKS_ON_GPU, 1, count, node.name, gpu=gpu)


@rule("devices.single", "srun(1) --ntasks-per-gpu, --gpu-bind=single")
def single(part: Part) -> Claims:
    """Bound to single GPUs, each task sees one, and no GPU has more than its share of tasks."""
    kind, argument = binding_of(part)
    if kind == "single" and argument.isdigit():
        for node in part.nodes:
            tasks = bound_tasks(part, node)
            quota, gpus = int(argument), own_step_gpus(part, node)
            least = 0 if part.has_surplus_gpus and not gpus else 1  # gpus.total reports a surplus
            yield from (_count(task, least, 1) for task in tasks)
            enough = part.request.ntasks_per_gpu == quota or (quota * gpus >= len(tasks) and not part.takes_whole_nodes)
            # Older releases document that the tasks of a socket share its GPUs, however many they are.
            has_affinity = part.cluster.node(node.name).has_affinity
            has_affinity = has_affinity and not part.cluster.has(Feature.SINGLE_KEEPS_ITS_LIMIT)
            if has_affinity:
                gpus = _fewest_beside_a_task(part.cluster.node(node.name), gpus)
            # Once each GPU that they can have is full, further tasks go round again.
            rounds = divide_up(len(tasks), quota * max(gpus, 1)) if has_affinity or fills_its_cpus(part) else 1
            for gpu, count in (sharers(tasks, part.cluster) or {}).items() if enough else ():
                yield between(Code.TASKS_ON_GPU, 0, quota * rounds, count, node.name, gpu=gpu)


def _fewest_beside_a_task(node: Node, held: int) -> int:
    """A task takes GPUs of its own socket. Of those that a job holds, the other sockets have at most their share."""
    sockets = len({socket for item in node.gpus for socket in item.sockets})
    return held - (node.gpu_count - node.gpu_count // sockets)


@rule("devices.closest", "srun(1) --gpu-bind=closest")
def closest(part: Part) -> Claims:
    """Bound to the closest GPUs, each task sees at least one."""
    if binding_of(part)[0] == "closest":
        for node in (node for node in part.nodes if node.gpu_count):
            # gpus.total reports a surplus, of which the step may take nothing on this node.
            least = 0 if part.has_surplus_gpus and not own_step_gpus(part, node) else 1
            yield from (_count(task, least, node.gpu_count) for task in part.tasks_on(node))


@rule("devices.mapped", "srun(1) --gpu-bind=map_gpu, mask_gpu")
def mapped(part: Part) -> Claims:
    """With a map or masks, and all of a node's GPUs, each task sees those at its place in the list."""
    kind, argument = binding_of(part)
    wanted = _map(argument, masks=kind == "mask") if kind in ("map", "mask") else []
    for node in part.nodes if wanted else ():
        if (
            node.gpu_count == part.cluster.node(node.name).gpu_count > max(map(max, wanted))
            and not part.takes_whole_nodes
        ):
            places = [(task, wanted[at % len(wanted)]) for at, task in enumerate(bound_tasks(part, node))]
            firsts = {tuple(gpus): (task, gpus) for task, gpus in reversed(places)}.values()
            for task, gpus in places:
                if is_renumbered(task, part.cluster) or not all(device.isdigit() for device in task.devices):
                    yield _count(task, len(gpus), len(gpus))
                    for first in firsts:
                        yield from _overlap(task, gpus, first, part.cluster)
                else:
                    yield exactly(Code.MAPPED_GPUS, tuple(map(str, gpus)), task.devices, node.name, rank=task.rank)


def _overlap(task: Task, gpus: list[int], first: tuple[Task, list[int]], cluster: Cluster) -> Claims:
    """A UUID or a renumbered device does not tell its index. But two tasks must still share what the map says."""
    mine, its = physical_gpus(task, cluster), physical_gpus(first[0], cluster)
    if mine is not None and its is not None and task is not first[0]:
        expected, actual = len({*gpus} & {*first[1]}), len({*mine} & {*its})
        yield exactly(Code.GPUS_IN_COMMON, expected, actual, task.node, rank=task.rank, other=first[0].rank)


def _map(argument: str, masks: bool) -> list[list[int]]:
    """`0*2,1` or `0x3,0xc` as the GPUs of each task; empty if it is not such a list."""
    wanted = []
    try:
        for entry in argument.split(","):
            value, _, times = entry.partition("*")
            number = int(value, 16 if masks else 10)
            wanted += [[bit for bit in range(number.bit_length()) if number >> bit & 1] if masks else [number]] * min(
                int(times or 1), 512
            )
    except ValueError:
        return []
    return wanted if all(wanted) else []


@rule("shares.capacity", "Generic Resource Scheduling: Sharding, MPS Management", needs=())
def share_capacity(part: Part) -> Claims:
    """A job's shards or MPS fit the GPUs that they are on, and its tasks see a GPU."""
    for node in part.nodes:
        offered = part.cluster.node(node.name)
        for item in (
            item for item in node.gres if item.name in SHARES_OF_A_GPU and item.indexes and not node.gpu_count
        ):
            if len(offered.gpus) == 1:  # GPUs of several types may differ in size
                each = -(-count_of(offered.resources, item.name) // offered.gpu_count)
                yield between(Code.SHARE_CAPACITY, 0, each * len(item.indexes), item.count, node.name, name=item.name)
            yield from (_count(task, 1, len(item.indexes)) for task in part.tasks_on(node))


@rule("shares.mps_percentage", "Generic Resource Scheduling: MPS Management")
def mps_percentage(part: Part) -> Claims:
    """An MPS job's tasks are told its percentage of the GPU."""
    for node in part.nodes:
        offered = part.cluster.node(node.name)
        if (held := count_of(node.gres, "mps")) and len(offered.gpus) == 1 and not node.gpu_count:
            percent = max(1, held * 100 * offered.gpu_count // count_of(offered.resources, "mps"))
            for task in part.tasks_on(node):
                name = "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"
                yield exactly(Code.VARIABLE, percent, task.number(name), node.name, variable=name)
