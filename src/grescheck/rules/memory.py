"""Rules on memory."""

from __future__ import annotations

from typing import NamedTuple

from grescheck.errors import Cause, NoEvidence
from grescheck.model.evidence import NodeGrant, Outcome
from grescheck.model.job import Part
from grescheck.model.units import parse_memory, prints_as
from grescheck.rules.capacity import memory_defaults
from grescheck.rules.claims import Claim, Claims, Code, between, claim
from grescheck.rules.needs import Need
from grescheck.rules.registry import rule


class MemoryChoice(NamedTuple):
    """One size that a node's memory may have."""

    source: str  # a memory option, or `all`
    each: int
    times: int = 1

    @property
    def size(self) -> int:
        return self.each * self.times


def _tracked_nodes(part: Part) -> tuple[NodeGrant, ...]:
    return part.nodes if part.cluster.tracks_memory(part.partition) else ()


def follows(part: Part, node: NodeGrant, options: list[tuple[str, int]]) -> Claims:
    """The node's memory is what one of these options gives."""
    offered, limits = part.cluster.node(node.name), part.cluster.memory_limits(part.partition)
    allowed: list[MemoryChoice] = []
    for name, value in options:
        if name == "mem_per_gpu":
            if not node.gpu_count:
                return
            allowed.append(MemoryChoice(name, value, node.gpu_count))
        elif name == "mem_per_cpu":
            if limits.max_mem_per_cpu and value > limits.max_mem_per_cpu:
                # Slurm divides it among more CPUs, and may round each share down.
                yield between(Code.MEMORY_OF_ONE_CPU, value - node.cpus, None, node.memory, node.name)
                return
            one_each = "one_task_per_core" in part.cluster.consumables(part.partition)
            threads = part.request.usable_threads or (1 if one_each else offered.cpus_per_core)
            counts = [node.cpus, node.cpus // offered.cpus_per_core * min(threads, offered.cpus_per_core) or 1]
            if "cr_cpu" in part.cluster.consumables(part.partition):  # the record lists whole cores all the same
                counts += range(max(1, node.cpus // offered.cpus_per_core), node.cpus)
            allowed += [MemoryChoice(name, value, cpus) for cpus in counts]
        elif value:
            allowed.append(MemoryChoice(name, value))
        elif limits.max_mem_per_cpu or limits.max_mem_per_node:
            return
        else:
            allowed.append(MemoryChoice("all", offered.usable_memory))
    held = node.memory in (choice.size for choice in allowed)
    yield claim(Code.NODE_MEMORY, held, tuple(allowed), node.memory, node.name)


def in_tres(memory: int, tres: dict[str, str]) -> Claim:
    printed = tres.get("mem", "0")
    return claim(Code.TRES_MEMORY, prints_as(memory, printed), memory, parse_memory(printed), printed=printed)


@rule("memory.per_gpu", "srun(1) --mem-per-gpu", needs=(Need.GPUS_BY_NODE, Need.MEMORY_PER_GPU))
def per_gpu(part: Part) -> Claims:
    """Each node allocates --mem-per-gpu times the GPUs that it contributes."""
    for node in _tracked_nodes(part) if part.request.mem_per_gpu else ():
        yield from follows(part, node, [("mem_per_gpu", part.request.mem_per_gpu or 0)])


@rule("memory.per_cpu_or_node", "srun(1) --mem, --mem-per-cpu", needs=())
def per_cpu_or_node(part: Part) -> Claims:
    """Each node allocates --mem, or --mem-per-cpu times its CPUs."""
    if part.request.mem is not None or part.request.mem_per_cpu:
        for node in _tracked_nodes(part):
            yield from follows(part, node, memory_defaults(part.request, part.cluster, part.partition))


@rule("memory.default", "slurm.conf(5) DefMemPerGPU, DefMemPerCPU, DefMemPerNode", needs_every_option=True)
def default(part: Part) -> Claims:
    """A job that names no memory gets the default of its partition or cluster."""
    if part.request.mem is None and not (part.request.mem_per_cpu or part.request.mem_per_gpu):
        for node in _tracked_nodes(part):
            yield from follows(part, node, memory_defaults(part.request, part.cluster, part.partition))


@rule("memory.total", "scontrol(1) show job", needs=())
def total(part: Part) -> Claims:
    """The memory in the job's TRES is the sum of its nodes'."""
    if nodes := _tracked_nodes(part):
        yield in_tres(sum(node.memory for node in nodes), part.allocation.tres)


@rule("memory.exists", "slurm.conf(5) RealMemory, MemSpecLimit", needs=())
def exists(part: Part) -> Claims:
    """No node gives a job more memory than it has."""
    for node in _tracked_nodes(part):
        yield between(Code.MEMORY_WITHIN_NODE, 0, part.cluster.node(node.name).usable_memory, node.memory, node.name)


@rule("memory.max_per_node", "slurm.conf(5) MaxMemPerNode", needs=())
def max_per_node(part: Part) -> Claims:
    """No node gives a job more than MaxMemPerNode."""
    if limit := part.cluster.memory_limits(part.partition).max_mem_per_node:
        for node in _tracked_nodes(part):
            yield between(Code.MAX_MEM_PER_NODE, 0, limit, node.memory, node.name)


@rule("memory.max_per_cpu", "slurm.conf(5) MaxMemPerCPU", needs=())
def max_per_cpu(part: Part) -> Claims:
    """No node gives a job more than MaxMemPerCPU for each of its CPUs."""
    if limit := part.cluster.memory_limits(part.partition).max_mem_per_cpu:
        for node in _tracked_nodes(part):
            yield between(Code.MAX_MEM_PER_CPU, 0, limit * node.cpus, node.memory, node.name, cpus=node.cpus)


@rule("tres.pending_memory", "scontrol(1) show job; slurm.conf(5) DefMemPerGPU", outcome=Outcome.WAITING)
def requested_tres(part: Part) -> Claims:
    """A pending job's requested TRES show the memory that its GPUs will bring."""
    yield from _per_gpu_in(part.allocation.requested_tres, part)


@rule("memory.killed_job", "srun(1) --mem-per-gpu", outcome=Outcome.KILLED)
def killed_job(part: Part) -> Claims:
    """A job so small that its cgroup killed it was still allocated --mem-per-gpu times its GPUs."""
    if part.takes_whole_nodes:
        raise NoEvidence("the site's cgroups killed the job before its record could be read", Cause.KILLED_FOR_MEMORY)
    yield from _per_gpu_in(part.allocation.tres, part)


def _per_gpu_in(tres: dict[str, str], part: Part) -> Claims:
    options = memory_defaults(part.request, part.cluster, part.partition)
    per_gpu_only = [name for name, _ in options] == ["mem_per_gpu"]
    if part.request.gpu_count and per_gpu_only and part.cluster.tracks_memory(part.partition):
        yield in_tres(options[0][1] * part.request.gpu_count, tres)
