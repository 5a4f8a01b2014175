"""The requests that a job's record can stand for. Only what is wrong on every reading is a broken promise."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from grescheck.model import hostlist
from grescheck.model.cluster import Cluster, Partition
from grescheck.model.evidence import Allocation, Evidence, NodeGrant, Outcome
from grescheck.model.gres import GPU, Gres, count_of
from grescheck.model.job import Job
from grescheck.model.recorded import Asked, Recorded
from grescheck.model.request import MEMORY_OPTIONS, Request
from grescheck.model.states import Launcher
from grescheck.model.submission import Submission
from grescheck.model.units import parse_count, parse_memory, prints_as
from grescheck.rules.capacity import memory_defaults
from grescheck.rules.cpus import most_cpus
from grescheck.rules.memory import follows
from grescheck.rules.needs import Need


class Reading(NamedTuple):
    job: Job
    lacks: frozenset[Need]
    as_shown: Job  # with the options that the record shows, to tell which rules would have applied


def job_with(request: Request, allocation: Allocation, cluster: Cluster, outcome: Outcome = Outcome.RAN) -> Job:
    return Job(Submission((request,), Launcher.SBATCH), (request,), cluster, Evidence(outcome, (allocation,)))


class _Remembered(Request):
    """Works these out once. The rules ask for them a hundred times a job, and an audit has tens of thousands."""

    __slots__ = ("all_gres", "in_total", "per_node", "per_socket", "per_task", "task_count", "task_cpus", "wants_gpus")

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        plain = Request(**options)
        for name in self.__slots__:
            object.__setattr__(self, name, getattr(plain, name))


def plain_request(record: Recorded, cluster: Cluster, partition: Partition) -> Request:
    """With one memory option, and without what Slurm shows of every job."""
    nodes = record.allocation.node_count if record.allocation.nodes else 0
    return _plain_request(record.asked, partition, bool(cluster.def_cpu_per_gpu(partition)), nodes)


@functools.lru_cache(maxsize=4096)
def _plain_request(asked: Asked, partition: Partition, has_cpu_default: bool, nodes: int) -> Request:
    request = asked.request
    changes: dict[str, object] = {"partition": partition.name}
    if asked.mem_per_gpu:
        changes.update(dict.fromkeys(MEMORY_OPTIONS), mem_per_gpu=asked.mem_per_gpu)
    # Where DefCpuPerGPU applied, the record shows it. CPUs/Task=1 keeps today's default from being taken instead.
    if request.cpus_per_task == 1 and (request.cpus_per_gpu or not has_cpu_default):
        changes["cpus_per_task"] = None
    if partition.over_subscribe == "exclusive":  # its jobs then show that, even those that started before
        changes["exclusive"] = False
    if 0 < nodes < len(hostlist.expand(request.nodelist or "")):
        changes["nodes"] = nodes
    return _Remembered(**{**vars(request), **changes})


def readings(record: Recorded, cluster: Cluster, partition: Partition) -> Iterator[Reading]:
    """The plainest first. The others are worked out only if it breaks a rule."""
    asked, lacks = record.asked, set[Need]()
    allocation = record.allocation
    if not allocation.nodes:
        allocation, is_known = _as_it_ran(record)
        lacks.update(() if is_known and not asked.was_resized else [Need.GPUS_BY_NODE])
    request = plain_request(record, cluster, partition)
    if has_mincpus(asked, cluster, partition):
        request = request.but(unmodelled=(f"--mincpus={asked.least_cpus_on_a_node}",))
    if asked.was_resized:
        lacks.add(Need.FIRST_SIZE)
    of_the_site = {"--ntasks-per-core=1"} if "one_task_per_core" in cluster.consumables(partition) else set()
    if set(asked.cpu_options) - of_the_site or request.unmodelled or _may_have_num_cpus(request, allocation):
        lacks.add(Need.CPU_OPTIONS)
    job = as_shown = job_with(request, allocation, cluster)
    if (asked.mem_per_gpu or asked.request.mem) and (other := next(_other_memory(job, asked), None)):
        job, request = job_with(other, allocation, cluster), other
        lacks.update([Need.MEMORY_PER_GPU] if asked.mem_per_gpu else ())
    yield Reading(job, frozenset(lacks), as_shown)
    for other in _other_counts(request, allocation):
        yield Reading(job_with(other, allocation, cluster), frozenset(lacks), as_shown)
    if request.cpus_per_gpu and request.cpus_per_task:  # they exclude each other, so an update brought the second
        other = request.but(cpus_per_gpu=None)
        yield Reading(job_with(other, allocation, cluster), frozenset({*lacks, Need.CPUS_PER_GPU}), as_shown)
    if _may_overcommit(job):
        job = job_with(request.but(overcommit=True), allocation, cluster)
        yield Reading(job, frozenset({*lacks, Need.NO_OVERCOMMIT}), as_shown)


def has_mincpus(asked: Asked, cluster: Cluster, partition: Partition) -> bool:
    """Whether MinCPUsNode is more than its tasks, or its memory under MaxMemPerCPU, would make it."""
    request, limit = asked.request, cluster.memory_limits(partition).max_mem_per_cpu
    for_memory = -(-(request.mem or 0) // limit) if limit else 0
    return asked.least_cpus_on_a_node > max((request.cpus_per_task or 1) * (request.ntasks_per_node or 1), for_memory)


def _may_have_num_cpus(request: Request, record: Allocation) -> bool:
    """job_submit or an update can set the least CPUs of the whole job. Only ReqTRES shows that, from 23.02."""
    if request.cpus_per_gpu:
        return False
    for_tasks = (request.ntasks or 1) * (request.cpus_per_task or 1)
    return not _has_requested_tres(record) or int(record.requested_tres.get("cpu", "0")) > for_tasks


def _has_requested_tres(record: Allocation) -> bool:
    return record.requested_tres is not record.tres  # older releases have one TRES line, which serves as both


def _other_memory(job: Job, asked: Asked) -> Iterator[Request]:
    """The job with a memory option that the record hides, if only that one gives what it holds."""
    part, request = job.parts[0], job.request

    def gives_what_it_holds(name: str, value: int) -> bool:
        return all(claim.held for node in part.nodes for claim in follows(part, node, [(name, value)]))

    shown = next((name, value) for name in MEMORY_OPTIONS if (value := getattr(request, name)) is not None)
    if (options := list(_hidden_memory(job, asked))) and not gives_what_it_holds(*shown):
        for name, value in options:
            if gives_what_it_holds(name, value):
                yield request.but(**{**dict.fromkeys(MEMORY_OPTIONS), name: value})


def _hidden_memory(job: Job, asked: Asked) -> Iterator[tuple[str, int]]:
    """MemPerTres stays in the record when the job's own option beats DefMemPerGPU, and when an update sets another."""
    shown, record = asked.request, job.allocation
    if shown.mem_per_cpu is not None:
        yield from [("mem_per_cpu", shown.mem_per_cpu)] if asked.mem_per_gpu else []
    elif shown.mem is not None:
        # A job's own --mem-per-gpu shows as MinMemoryNode=0. Slurm 20.11 prints the default alike.
        default = job.partition.def_mem_per_gpu or job.cluster.settings.def_mem_per_gpu
        may_be_default = asked.mem_per_gpu_is_default or (asked.mem_per_gpu == default and _is_oldest(job))
        if asked.mem_per_gpu and (shown.mem or may_be_default):
            yield "mem", shown.mem
        if _is_oldest(job) and _is_a_nodes_size(shown.mem, job):  # it prints --mem=0 as one node's size
            yield "mem", 0
        if shown.mem >= 2**20 and prints_as(record.nodes[0].memory, f"{shown.mem / 2**20:.2f}T"):
            yield "mem", record.nodes[0].memory
    else:
        options = list(_memory_in_requested_tres(job))
        # To get the default in place of its own --mem-per-gpu is a fault, and no update.
        if asked.mem_per_gpu_is_default or not _is_the_default(options, job):
            yield from options


def _memory_in_requested_tres(job: Job) -> Iterator[tuple[str, int]]:
    tres = job.allocation.requested_tres
    total = parse_memory(tres.get("mem", "0"))
    for name, unit in (("mem", "node"), ("mem_per_cpu", "cpu")):
        count = parse_count(tres.get(unit, "1")) or 1
        if total and not total % count:
            yield name, total // count
            yield from [("mem", 0)] if name == "mem" and _is_a_nodes_size(total // count, job) else []


def _is_the_default(options: list[tuple[str, int]], job: Job) -> bool:
    return not set(options).isdisjoint(memory_defaults(Request(), job.cluster, job.partition))


def _is_oldest(job: Job) -> bool:
    return job.cluster.release < (21, 8)


def _is_a_nodes_size(memory: int, job: Job) -> bool:
    return any(memory in (nodes[0].memory, nodes[0].usable_memory) for nodes in job.cluster.shapes_of(job.partition))


def _other_counts(request: Request, record: Allocation) -> Iterator[Request]:
    """Without --ntasks, NumTasks may be what Slurm worked out for the fewest nodes that the job could have had."""
    nodes = len(record.nodes)
    implied = (
        (request.ntasks_per_node or 0) * nodes,
        (request.ntasks_per_gpu or 0) * count_of(request.per_node) * nodes,
    )
    for tasks in {count for count in implied if count > (request.ntasks or 0)}:
        yield request.but(ntasks=tasks)


def _may_overcommit(job: Job) -> bool:
    """Whether it has several tasks on a node, and the CPUs of one."""
    part, tasks = job.parts[0], job.request.ntasks or 0
    for_one_task = (most_cpus(part, dataclasses.replace(node, gres=()), 1) for node in part.nodes)
    has_few = all(node.cpus <= most for node, most in zip(part.nodes, for_one_task))
    asks_for_few = _has_requested_tres(job.allocation) and int(job.allocation.requested_tres.get("cpu", "0")) < tasks
    return tasks > len(part.nodes) and (has_few or asks_for_few or part.takes_whole_nodes)


def _as_it_ran(record: Recorded) -> tuple[Allocation, bool]:
    """An ended job with its GRES shared out among its nodes, and whether that split is certain."""
    ended, each = record.allocation, record.asked.mem_per_gpu
    grants, gres = ended.former_nodes, [item for item in ended.job_gres if item.count]
    total, per_node = count_of(gres), count_of(record.asked.request.per_node)
    by_memory = [grant.memory // each for grant in grants] if each else []
    is_plain = all(item.name == GPU for item in gres) and len(gres) <= 1
    if len(grants) == 1 or not gres:
        return dataclasses.replace(ended, nodes=(*(_with(grant, gres) for grant in grants),)), True
    if is_plain and (sum(by_memory) == total or per_node * len(grants) == total):
        split = by_memory if sum(by_memory) == total else [per_node] * len(grants)
        nodes = tuple(_with(grant, [Gres(GPU, gres[0].type, count)]) for grant, count in zip(grants, split))
        return dataclasses.replace(ended, nodes=nodes), True
    return dataclasses.replace(ended, nodes=(_with(grants[0], gres), *(_with(each, []) for each in grants[1:]))), False


def _with(grant: NodeGrant, gres: list[Gres]) -> NodeGrant:
    return dataclasses.replace(grant, gres=tuple(gres))
