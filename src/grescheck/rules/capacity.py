"""How many of a request's tasks and GPUs one idle node can hold.

The strict reading counts only what the documentation clearly allows, so what fits must run. The liberal reading
counts all that it does not forbid, so what does not fit must be refused.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from grescheck.model.cluster import Cluster, Defaults, Partition
from grescheck.model.gres import GPU, SHARES_OF_A_GPU, Gres, count_of
from grescheck.model.node import Node
from grescheck.model.release import Feature
from grescheck.model.request import Request
from grescheck.model.units import divide_up, round_up

_MAX_TASKS_PER_NODE = 512


class Room(NamedTuple):
    most_gpus: int
    most_tasks: int
    least_gpus: int
    least_tasks: int


def memory_defaults(request: Request, cluster: Cluster, partition: Partition) -> list[tuple[str, int]]:
    """The memory options that may be in force: the job's own, or else the defaults. Several leave it open."""
    own = [(name, getattr(request, name)) for name in ("mem", "mem_per_cpu", "mem_per_gpu")]
    if explicit := [(name, value) for name, value in own if value or (name == "mem" and value == 0)]:
        return explicit

    def set_in(defaults: Defaults) -> list[tuple[str, int]]:
        per_gpu = defaults.def_mem_per_gpu if request.wants_gpus else 0
        values = {"mem": defaults.def_mem_per_node, "mem_per_cpu": defaults.def_mem_per_cpu, "mem_per_gpu": per_gpu}
        return [(name, value) for name, value in values.items() if value]

    local, general = set_in(partition), set_in(cluster.settings)
    if local and not partition.def_mem_per_gpu:
        # The manual does not rank a cluster's DefMemPerGPU against a partition's other defaults.
        local += [entry for entry in general if entry[0] == "mem_per_gpu"]
    options = local or general or [("mem", 0)]
    if partition.unlimited_mem_per_cpu and not local:
        # In the manual 0 is both "not set" and "unlimited", which may book none of the node's memory or all of it.
        options = [*general, ("mem_per_cpu", 0), ("mem", 0)]
    # A job's --mem-per-cpu=0 also means all of the node.
    return [*options, ("mem", 0)] if request.mem_per_cpu == 0 else options


def cpus_per_gpu(request: Request, cluster: Cluster, partition: Partition) -> int:
    return request.cpus_per_gpu or (0 if request.task_cpus else cluster.def_cpu_per_gpu(partition))


def takes_whole_nodes(request: Request, partition: Partition | None) -> bool:
    return request.exclusive or bool(partition and partition.over_subscribe == "exclusive")


def cpus_beside_gpus(node: Node, gpus: int) -> int:
    """The most CPUs on the sockets of that many GPUs."""
    sockets = {socket for item in node.gpus for socket in item.sockets}
    if not all(item.sockets for item in node.gpus) or any(len(item.sockets) > item.count for item in node.gpus):
        return node.usable_cpus  # a GPU may be beside several sockets
    return min(node.usable_cpus, min(gpus, len(sockets)) * node.total_cpus // node.sockets)


@dataclass(frozen=True)
class Fit:
    request: Request
    cluster: Cluster
    partition: Partition
    strict: bool

    def room(self, node: Node) -> Room | None:
        request = self.request
        if node.sockets < (request.sockets_per_node or 0) or node.threads_per_core < (request.threads_per_core or 0):
            return None
        if not all(self._has(node, item) for item in request.per_node):
            return None
        gpus, tasks = self._gpu_range(node), self._task_range(node)
        if each := count_of(request.per_task):
            most = min(
                count_of(node.resources, GPU, item.type) // item.count for item in request.per_task if item.name == GPU
            )
            pairs = [(count * each, count) for count in range(max(tasks.start, 1), min(tasks.stop, most + 1))]
            pairs = [pair for pair in pairs if pair[0] in gpus or not self.strict]
        elif request.ntasks_per_gpu and (self.strict or not request.ntasks):
            pairs = [(count, count * request.ntasks_per_gpu) for count in gpus]
        else:
            pairs = [(count, tasks.start) for count in gpus if tasks and self._holds(node, count, tasks.start)]
            # If the tasks fit with the fewest and with the most GPUs, they fit with any number between.
            ends = [pairs[0][0]] if pairs else []
            if pairs and self.strict:
                ends.append(pairs[-1][0])
            pairs += [
                (ends[0], count) for count in tasks if ends and all(self._holds(node, end, count) for end in ends)
            ]
        pairs = [pair for pair in pairs if self._holds(node, *pair)]
        if not pairs:
            return None
        gpu_counts, task_counts = zip(*pairs)
        return Room(max(gpu_counts), max(task_counts), min(gpu_counts), min(task_counts))

    def _has(self, node: Node, item: Gres) -> bool:
        available = count_of(node.resources, item.name, item.type)
        if item.name in SHARES_OF_A_GPU and self.strict:
            available //= max(node.gpu_count, 1)
        return item.count <= available

    def _gpu_range(self, node: Node) -> range:
        request = self.request
        types = {item.type for item in request.all_gres if item.name == GPU}
        available = (
            node.gpu_count if None in types or not types else sum(count_of(node.gpus, GPU, each) for each in types)
        )
        fixed = count_of(request.per_node)
        if per_socket := count_of(request.per_socket):
            needed = per_socket * (request.sockets_per_node or 1)
            if self.strict and (
                fixed not in (0, needed) or (node.has_affinity and per_socket > available // node.sockets)
            ):
                return range(0)
            if not (self.strict or fixed):
                return range(per_socket, available + 1)
            fixed = fixed or needed
        if fixed:
            return range(fixed, min(fixed, available) + 1)
        if not request.wants_gpus:
            return range(1)
        return range(1 if self.strict or self.cluster.has(Feature.A_GPU_ON_EVERY_NODE) else 0, available + 1)

    def _task_range(self, node: Node) -> range:
        request = self.request
        most = _MAX_TASKS_PER_NODE if request.overcommit else node.usable_cpus
        if self.strict or not request.overcommit:
            most = min(most, (request.ntasks_per_socket or most) * node.sockets)
            most = min(most, (request.ntasks_per_core or most) * node.cores)
        if request.task_count:
            capped = request.ntasks_per_node if self.strict else None
            return range(1 if self.strict else 0, min(most, capped or most, request.task_count) + 1)
        each = 1 if request.overcommit and not self.strict else request.ntasks_per_node or 1
        return range(each, (min(each, most) if self.strict or not request.per_task else most) + 1)

    def _holds(self, node: Node, gpus: int, tasks: int) -> bool:
        request, limits = self.request, self.cluster.memory_limits(self.partition)
        tasks = min(tasks, 1) if request.overcommit else tasks
        task_cpus = request.task_cpus or 1
        if not self.strict:
            cpus = max(tasks * task_cpus, gpus * (request.cpus_per_gpu or 0))
            memory = max(request.mem or 0, cpus * (request.mem_per_cpu or 0), gpus * (request.mem_per_gpu or 0))
            return cpus <= self._liberal_cpu_limit(node, gpus) and self._has_memory(node, memory)
        if limits.max_mem_per_cpu and request.mem_per_cpu:
            task_cpus *= divide_up(request.mem_per_cpu, limits.max_mem_per_cpu)
        whole = takes_whole_nodes(request, self.partition)
        held_gpus = node.gpu_count if whole and gpus else gpus
        per_gpu = cpus_per_gpu(request, self.cluster, self.partition)
        if per_gpu and task_cpus > (request.task_cpus or 1):
            return False  # MaxMemPerCPU would set --cpus-per-task, which excludes --cpus-per-gpu
        if per_gpu and gpus and max(tasks * task_cpus, request.sockets_per_node or 0) > gpus * per_gpu:
            return False  # the manual does not say whether tasks may add to the CPUs that the GPUs bring
        usable = max(tasks * task_cpus, held_gpus * per_gpu)
        cpus = max(tasks * self._charged(node, task_cpus), held_gpus * self._charged(node, per_gpu))
        if cpus > self._cpu_limit(node, gpus):
            return False
        on_a_socket = min(tasks, request.ntasks_per_socket or 0) * self._charged(node, task_cpus)
        if on_a_socket > node.usable_cpus // node.sockets:
            return False  # the manual does not say on which socket a task counts that spans several
        if whole and 0 < self.partition.max_cpus_per_node < node.total_cpus:
            return False  # the manual does not say how a job can have a whole node, and keep to MaxCPUsPerNode
        if whole or "cr_socket" in self.cluster.consumables(self.partition):
            cpus = node.usable_cpus
        elif node.has_affinity or request.sockets_per_node:
            cpus = max(cpus, node.sockets * node.cpus_per_core)
        for name, value in memory_defaults(request, self.cluster, self.partition):
            memory = value * {"mem": 1, "mem_per_cpu": cpus, "mem_per_gpu": held_gpus}[name] or node.usable_memory
            if not self._has_memory(node, memory):
                return False
            # Only for --mem-per-cpu does the manual promise more CPUs in place of a refusal.
            if limits.max_mem_per_cpu and name != "mem_per_cpu" and memory > limits.max_mem_per_cpu * usable:
                return False
        return True

    def _charged(self, node: Node, cpus: int) -> int:
        """The most CPUs that this many can cost, in whole cores."""
        threads = min(self.request.usable_threads or node.cpus_per_core, node.cpus_per_core)
        if "one_task_per_core" in self.cluster.consumables(self.partition):
            threads = 1
        return round_up(cpus, threads) // threads * node.cpus_per_core

    def _liberal_cpu_limit(self, node: Node, gpus: int) -> int:
        request = self.request
        if not (gpus and request.gres_flags == "enforce-binding") or takes_whole_nodes(request, self.partition):
            return node.usable_cpus
        return cpus_beside_gpus(node, count_of(request.per_node) or request.gpu_count or node.gpu_count)

    def _cpu_limit(self, node: Node, gpus: int) -> int:
        limit = min(node.usable_cpus, self.partition.max_cpus_per_node or node.usable_cpus)
        if gpus and node.has_affinity and self.request.gres_flags != "disable-binding":
            return min(limit, node.usable_cpus // node.sockets)
        return limit

    def _has_memory(self, node: Node, memory: int) -> bool:
        if not self.cluster.tracks_memory(self.partition) and not self.strict:
            return True
        limit = self.cluster.memory_limits(self.partition).max_mem_per_node
        return memory <= min(node.usable_memory, limit or memory)
