"""Says in the site's numbers why idle nodes cannot hold a request: which resource, where, and by how much.

It explains a job that did not run, and decides nothing. Unlike admission, it counts the site's defaults and limits.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Callable, NamedTuple

from msgspec.structs import replace

from grescheck.model import hostlist
from grescheck.model.cluster import SLURM_KEYS_OF_DEFAULTS, Cluster, Partition
from grescheck.model.features import meets
from grescheck.model.gres import GPU, Gres, count_of
from grescheck.model.node import Node
from grescheck.model.plural import counted, joined
from grescheck.model.request import MEMORY_OPTIONS, Request, spelling
from grescheck.model.units import divide_up, round_up
from grescheck.rules.capacity import cpus_beside_gpus, cpus_per_gpu, memory_defaults

_MOST_GROUPS = 4
_MOST_COPIES = 256


class Need(NamedTuple):
    amount: int
    unit: str  # a noun, or M
    has: Callable[[Node], int]
    remark: str = ""  # where the numbers come from

    def in_words(self, amount: int) -> str:
        return f"{amount}M" if self.unit == "M" else counted(amount, self.unit)


def shortage(requests: Sequence[Request], cluster: Cluster) -> str:
    """Empty where no one resource explains it."""
    for at, request in enumerate(requests):
        for partition in filter(None, map(cluster.partition, (request.partition or "").split(","))):
            if why := next(_Search(request, cluster, partition).reasons(), ""):
                return f"component {at}: {why}" if len(requests) > 1 else why
    return ""


def needs_more_nodes(requests: Sequence[Request], cluster: Cluster) -> bool:
    """Whether further nodes like those that the cluster has could make up for the shortage."""
    if not shortage(requests, cluster):
        return False
    wanted = max(max((each.node_range or (1, 1))[1], each.task_count or 1, each.least_gpus) for each in requests)
    copies = range(min(wanted, _MOST_COPIES))
    nodes = tuple(replace(node, name=f"{node.name}-copy{at}") for node in cluster.nodes for at in copies)
    partitions = tuple(
        replace(each, nodes=",".join([each.nodes, *(f"{node.name}-copy[0-{copies[-1]}]" for node in members)]))
        for each in cluster.partitions
        if (members := cluster.nodes_of(each))
    )
    return not shortage(requests, replace(cluster, nodes=cluster.nodes + nodes, partitions=partitions))


@dataclass
class _Search:
    request: Request
    cluster: Cluster
    partition: Partition

    def reasons(self) -> Iterator[str]:
        request, partition, where = self.request, self.partition, f"partition {self.partition.name}"
        members = self.cluster.nodes_of(partition)
        named, barred = (set(hostlist.expand(each or "")) for each in (request.nodelist, request.exclude))
        nodes = [node for node in members if node.name not in barred and meets(node.feature_set, request.constraint)]
        if request.lasts_longer_than(partition.max_minutes):
            yield over_max_time(request, partition)
        if request.constraint and not any(meets(node.feature_set, request.constraint) for node in members):
            offered = joined(sorted({name for node in members for name in node.feature_set})[:20]) or "none"
            yield f"no node of {where} meets --constraint={request.constraint}; its features are {offered}"
        if unusable := named - {node.name for node in nodes}:
            yield f"it names {hostlist.fold(unusable)}, but {where}, --exclude and --constraint leave {_names(nodes)}"
        least = max(self._least_nodes, len(named))
        if 0 < partition.max_nodes < least:
            yield f"it needs {least} nodes, and {where} has MaxNodes={partition.max_nodes}"
        if len(nodes) < least:
            yield f"it needs {counted(least, 'node')}, and {where} has {len(nodes)} for it ({_names(nodes)})"
        yield from self._lacking_on(nodes, named, least)
        if len(working := [node for node in nodes if node.in_service]) < len(nodes):
            lost = f"with {_names([node for node in nodes if not node.in_service])} out of service"
            if len(working) < least or not named <= {node.name for node in working}:
                yield f"{lost}, it lacks nodes"
            yield from (f"{lost}, {why}" for why in self._lacking_on(working, named, least))

    @property
    def _least_nodes(self) -> int:
        request = self.request
        if request.node_range:
            return request.node_range[0]
        return divide_up(request.ntasks, request.ntasks_per_node) if request.ntasks and request.ntasks_per_node else 1

    def _lacking_on(self, nodes: list[Node], named: set[str], least: int) -> Iterator[str]:
        request = self.request
        most = request.node_range[1] if request.node_range else request.task_count or len(nodes)
        most = min(max(most, len(named)), self.partition.max_nodes or len(nodes), len(nodes))
        tasks, gpus = request.task_count or (request.ntasks_per_node or 1) * least, request.least_gpus
        on_each = (tasks, gpus) if most == 1 else self._on_each_node(least)

        def needs() -> Iterator[Need]:
            yield from self._of_a_node(most == 1)
            yield from self._of_tasks(*on_each, core=min((node.cpus_per_core for node in nodes), default=1))

        for need in needs():
            short = [node for node in nodes if need.has(node) < need.amount]
            nodes = [node for node in nodes if need.has(node) >= need.amount]
            if len(nodes) < least or not named <= {node.name for node in nodes}:
                short = [node for node in short if node.name in named] or short
                where = "on one node" if least == 1 else f"on each of {least} nodes"
                yield f"it needs {need.in_words(need.amount)} {where}{need.remark}, but {_amounts(need, short)}"
        if not nodes:
            return
        in_total = [*request.in_total, *(Gres(each.name, each.type, each.count * tasks) for each in request.per_task)]
        for need in (*map(self._of_gres, in_total), *self._of_tasks(tasks, gpus, in_total=True)):
            best = sorted(nodes, key=need.has, reverse=True)[:most]
            if (total := sum(map(need.has, best))) < need.amount:
                whose = f"the best {counted(len(best), 'node')} for it ({_names(best)}) can give"
                short_by = f"{need.in_words(total)}, {need.in_words(need.amount - total)} short"
                yield f"it needs {need.in_words(need.amount)} in all{need.remark}, but {whose} {short_by}"
        fitting = sorted((self._tasks_that_fit(node, tasks) for node in nodes), reverse=True)[:most]
        if sum(fitting) < tasks:
            size = joined([need.in_words(need.amount) for need in self._of_one_task()])
            yield f"its {tasks} tasks need {size} each, and the best {len(fitting)} nodes hold {sum(fitting)} of them"

    def _on_each_node(self, least: int) -> tuple[int, int]:
        """The fewest tasks and GPUs that any of its nodes has."""
        request = self.request
        is_even = not request.task_count or request.task_count == least * (request.ntasks_per_node or 0)
        tasks = (request.ntasks_per_node or 1) if is_even else 1
        per_socket = count_of(request.per_socket) * (request.sockets_per_node or 1)
        gpus = max(count_of(request.per_node), per_socket, count_of(request.per_task) * tasks, int(request.wants_gpus))
        return tasks, gpus

    def _of_a_node(self, is_the_only_one: bool) -> Iterator[Need]:
        request = self.request
        yield from map(self._of_gres, (*request.per_node, *(request.in_total if is_the_only_one else ())))
        yield from (self._of_gres(Gres(GPU, each.type, 1)) for each in (*request.per_socket, *request.per_task))
        yield Need(request.sockets_per_node or 0, "socket", lambda node: node.sockets)
        yield Need(request.threads_per_core or 0, "thread", lambda node: node.threads_per_core, " of a core")

    def _of_gres(self, item: Gres) -> Need:
        unit = " ".join(filter(None, (item.type, "GPU" if item.name == GPU else item.name)))
        kinds = dict.fromkeys(kind for node in self.cluster.nodes_of(self.partition) for kind in node.gpu_types)
        is_unknown = item.name == GPU and item.type and item.type not in kinds
        remark = f" (the partition's GPU types: {joined(list(kinds)) or 'none'})" if is_unknown else ""
        return Need(item.count, unit, lambda node: count_of(node.resources, item.name, item.type), remark)

    def _of_tasks(self, tasks: int, gpus: int, in_total: bool = False, core: int = 1) -> Iterator[Need]:
        request, cluster, partition = self.request, self.cluster, self.partition
        yield Need(gpus, "GPU", lambda node: node.gpu_count)
        tasks = 1 if request.overcommit else tasks
        if each := request.ntasks_per_socket:
            remark = f" for {tasks} tasks with --ntasks-per-socket={each}"
            yield Need(divide_up(tasks, each), "socket", lambda node: node.sockets, remark)
        if each := request.ntasks_per_core:
            remark = f" for {tasks} tasks with --ntasks-per-core={each}"
            yield Need(divide_up(tasks, each), "core", lambda node: node.usable_cpus // node.cpus_per_core, remark)
        per_gpu = cpus_per_gpu(request, cluster, partition)
        cpus = max(tasks * (request.task_cpus or 1), gpus * per_gpu)
        by_default = not request.cpus_per_gpu and cpus == gpus * per_gpu
        remark = f" (DefCpuPerGPU={per_gpu})" if by_default else ""
        yield Need(cpus, "CPU", lambda node: node.usable_cpus, remark)
        if threads := None if request.ntasks_per_core else request.usable_threads:
            remark = f", using {counted(threads, 'thread')} of each core"
            yield Need(cpus, "CPU", lambda node: node.usable_cpus // node.cpus_per_core * threads, remark)
        if limit := partition.max_cpus_per_node:
            yield Need(cpus, "CPU", lambda node: limit, f", within MaxCPUsPerNode={limit}")
        if gpus and request.gres_flags == "enforce-binding":
            most = count_of(request.per_node) or request.gpu_count
            remark = f" beside its {'GPU' if most == 1 else 'GPUs'}, for enforce-binding"
            yield Need(cpus, "CPU", lambda node: cpus_beside_gpus(node, most or node.gpu_count), remark)
        takes_whole_cores = not request.usable_threads and "cr_core" in cluster.consumables(partition)
        yield from self._of_memory(round_up(cpus, core if takes_whole_cores else 1), gpus, in_total)

    def _of_memory(self, cpus: int, gpus: int, in_total: bool) -> Iterator[Need]:
        request, limits = self.request, self.cluster.memory_limits(self.partition)
        is_own = any(getattr(request, name) for name in MEMORY_OPTIONS)
        options = memory_defaults(request, self.cluster, self.partition)
        times = {"mem": 0 if in_total else 1, "mem_per_cpu": cpus, "mem_per_gpu": gpus}
        name, size = min(options, key=lambda option: option[1] * times[option[0]])
        memory = size * times[name]
        if not (is_own or self.cluster.tracks_memory(self.partition)):
            return
        default = SLURM_KEYS_OF_DEFAULTS["def_mem_per_node" if name == "mem" else f"def_{name}"]
        source = f"--{name.replace('_', '-')}={spelling(size)}" if is_own else f"{default}={size}"
        unit = {"mem_per_cpu": "CPU", "mem_per_gpu": "GPU"}.get(name)
        remark = f" ({source} for {counted(times[name], unit)})" if unit else f" ({source})"
        yield Need(memory, "M", lambda node: node.usable_memory, remark)
        if per_node := limits.max_mem_per_node:
            yield Need(memory, "M", lambda node: per_node, f"{remark}, within MaxMemPerNode={per_node}")
        if per_cpu := limits.max_mem_per_cpu:
            remark = f" for {memory}M, within MaxMemPerCPU={per_cpu}"
            yield Need(divide_up(memory, per_cpu), "CPU", lambda node: node.usable_cpus, remark)

    def _of_one_task(self) -> list[Need]:
        needs = self._of_tasks(1, count_of(self.request.per_task), in_total=True)
        return [need for need in needs if need.amount and need.unit not in ("socket", "core")]

    def _tasks_that_fit(self, node: Node, tasks: int) -> int:
        if self.request.overcommit:
            return tasks
        return min(tasks, *(need.has(node) // need.amount for need in self._of_one_task()))


def over_max_time(request: Request, partition: Partition) -> str:
    option = f"--time-min={request.time_min}" if request.time_min else f"--time={request.time}"
    return f"{option} exceeds the {counted(partition.max_minutes, 'minute')} of partition {partition.name}'s MaxTime"


def _amounts(need: Need, nodes: Sequence[Node]) -> str:
    """Such as "n[1-2] have 4, 2 short; n3 has 2, 4 short"."""
    groups = defaultdict(list)
    for node in nodes:
        groups[need.has(node)].append(node)
    unit = "M" if need.unit == "M" else ""
    return "; ".join(
        f"{_names(alike)} {'has' if len(alike) == 1 else 'have'} {has}{unit}, {need.amount - has}{unit} short"
        for has, alike in sorted(groups.items(), key=lambda group: -group[0])[:_MOST_GROUPS]
    )


def _names(nodes: Sequence[Node]) -> str:
    return hostlist.fold(node.name for node in nodes) or "no node"
