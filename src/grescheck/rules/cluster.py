"""Rules on a snapshot: on all the jobs of a node together, and on what the node has booked for them.

A suspended job gives up its CPUs, and keeps its memory and GRES. The manual does not say when a completing job gives
anything back, so its share may be booked or not.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import Callable

from grescheck.model.cluster import Cluster
from grescheck.model.evidence import Allocation
from grescheck.model.gres import GPU, SHARES_OF_A_GPU, Gres, count_of, parse_gres
from grescheck.model.node import Node
from grescheck.model.snapshot import Holding, Snapshot
from grescheck.model.states import JobState
from grescheck.rules.claims import Claim, Claims, Code, between, claim, exactly
from grescheck.rules.needs import Need
from grescheck.rules.registry import rule_on

_ON_ITS_CPUS = (JobState.RUNNING, JobState.CONFIGURING, JobState.STOPPED)
_HOLDS_ITS_SHARE = (*_ON_ITS_CPUS, JobState.SUSPENDED)


@rule_on(Snapshot, "cluster.gpu_held_once", "Generic Resource Scheduling: Overview, Sharding", needs=(Need.ALL_JOBS,))
def gpu_held_once(snapshot: Snapshot) -> Claims:
    """A GPU that one job holds whole is held by no other, in whole or in part."""
    for node in (node for node in snapshot.nodes if not any(item.no_consume for item in node.gpus)):
        holdings = _in_state(snapshot.holdings_on(node.name), _HOLDS_ITS_SHARE)
        holders = _holders(holdings, lambda each: _indexes(each.grant.gres, GPU, *SHARES_OF_A_GPU))
        for index in sorted({index for each in holdings for index in each.grant.gpu_indexes}):
            yield exactly(Code.JOBS_ON_GPU, 1, len(holders[index]), node.name, subject=index, jobs=_ids(holders[index]))


@rule_on(
    Snapshot,
    "cluster.core_held_once",
    "slurm.conf(5) OverSubscribe; Sharing Consumable Resources",
    needs=(Need.ALL_JOBS,),
)
def core_held_once(snapshot: Snapshot) -> Claims:
    """No two running jobs hold the same core, unless sharing is configured."""
    for node in snapshot.nodes:
        running = _in_state(snapshot.holdings_on(node.name), _ON_ITS_CPUS)
        unshared = [each for each in running if not _may_share_cores(each.job, snapshot.cluster)]
        for core, holders in _holders(unshared, lambda each: _cores(node, [each])).items():  # noqa: B023
            yield exactly(Code.JOBS_ON_CORE, 1, len(holders), node.name, subject=core, jobs=_ids(holders))


@rule_on(Snapshot, "cluster.gres_adds_up", "scontrol(1) show node", needs=(Need.ALL_JOBS,))
def gres_adds_up(snapshot: Snapshot) -> Claims:
    """Each node's GresUsed is what its jobs hold: in number, by type and by index."""
    for node in snapshot.nodes:
        for name in _consumable_gres(node, snapshot):
            yield from _booked_gres(node, name, snapshot)


def _booked_gres(node: Node, name: str, snapshot: Snapshot) -> Claims:
    holdings, is_whole = snapshot.holdings_on(node.name), snapshot.knows_all_jobs_on(node.name)
    booked, least, most = (
        [item for item in items if item.name == name and (item.count or item.indexes)]
        for items in (parse_gres(node.used_gres), _gres_of(_in_state(holdings, _HOLDS_ITS_SHARE)), _gres_of(holdings))
    )
    jobs = _ids(holdings)
    # Slurm 20.11 records no type for a job that named none.
    types = node.gpu_types if name == GPU and all(item.type for item in (*booked, *most)) else ()
    kinds = (None, *types) if len(types) > 1 else (None,)
    for kind in () if any(map(_counts_gpus_in_place_of_shares, booked)) else kinds:
        span = (count_of(least, name, kind), count_of(most, name, kind) if is_whole else None)
        subject = f"{name}:{kind}" if kind else name
        yield between(Code.BOOKED_GRES, *span, count_of(booked, name, kind), node.name, subject=subject, jobs=jobs)
    if any(0 < len(item.shares) < node.gpu_count for item in booked):
        return  # with GPUs of several types, Slurm lists the shares of each type's apart, and gives no indexes
    if all(item.indexes for item in (*booked, *most)):
        certain, found = _indexes(least, name), _indexes(booked, name)
        held = certain <= found and (found <= _indexes(most, name) or not is_whole)
        expected, actual = tuple(sorted(certain)), tuple(sorted(found))
        yield claim(Code.BOOKED_INDEXES, held, expected, actual, node.name, subject=name, jobs=jobs)
    if is_whole and booked and least and all(item.shares for item in (*booked, *most)) and least == most:
        yield exactly(Code.BOOKED_SHARES, _shares(least), _shares(booked), node.name, subject=name, jobs=jobs)


@rule_on(Snapshot, "cluster.memory_adds_up", "scontrol(1) show node", needs=(Need.ALL_JOBS,))
def memory_adds_up(snapshot: Snapshot) -> Claims:
    """Each node's AllocMem is the sum of its jobs' memory."""
    for node in snapshot.nodes:
        possible = snapshot.holdings_on(node.name)
        certain = _with_tracked_memory(_in_state(possible, _HOLDS_ITS_SHARE), snapshot.cluster)
        most = _memory(possible) if snapshot.knows_all_jobs_on(node.name) else None
        yield between(Code.BOOKED_MEMORY, _memory(certain), most, node.used_memory, node.name, jobs=_ids(possible))


@rule_on(Snapshot, "cluster.cpus_add_up", "scontrol(1) show node", needs=(Need.ALL_JOBS,))
def cpus_add_up(snapshot: Snapshot) -> Claims:
    """Each node's CPUAlloc is the CPUs of the cores that its running jobs hold."""
    for node in snapshot.nodes:
        holdings = snapshot.holdings_on(node.name)
        # Under gang scheduling, a job that waits for its turn keeps its cores.
        possible = [
            each
            for each in holdings
            if each.job.state is not JobState.SUSPENDED or _takes_turns(each.job, snapshot.cluster)
        ]
        least = min(_cpus(node, _in_state(holdings, _ON_ITS_CPUS)), node.usable_cpus)
        most = None
        if snapshot.knows_all_jobs_on(node.name):
            most = _cpus(node, possible)
            # Cores that a job sets aside, or that a full node reserves, may be counted though no CPU_IDs list them.
            if most == node.usable_cpus or any(each.job.sets_cores_aside for each in possible):
                most = _all_cpus(node)
        yield between(Code.BOOKED_CPUS, least, most, node.used_cpus, node.name, jobs=_ids(holdings))


@rule_on(Snapshot, "cluster.within_capacity", "slurm.conf(5) CPUs, Gres, RealMemory, MemSpecLimit", needs=())
def within_capacity(snapshot: Snapshot) -> Claims:
    """No node has more GRES, memory or CPUs in use than exist."""
    for node in (node for node in snapshot.nodes if node.in_service):  # Slurm drains one that has lost hardware
        holdings = _in_state(snapshot.holdings_on(node.name), _HOLDS_ITS_SHARE)
        booked, held, jobs = parse_gres(node.used_gres), _gres_of(holdings), _ids(holdings)
        for name in _consumable_gres(node, snapshot):
            in_use = max(count_of(booked, name), count_of(held, name))
            exists = count_of(node.resources, name)
            yield between(Code.GRES_CAPACITY, 0, exists, in_use, node.name, subject=name, jobs=jobs)
        unknown = tuple(sorted(index for index in _indexes((*booked, *held), GPU) if index >= node.gpu_count))
        yield claim(Code.INDEX_CAPACITY, not unknown, node.gpu_count, unknown, node.name, jobs=jobs)
        yield between(Code.CPU_CAPACITY, 0, _all_cpus(node), node.used_cpus, node.name, jobs=jobs)
        unknown = tuple(sorted(core for core in _cores(node, holdings) if core >= node.cores))
        yield claim(Code.CORE_CAPACITY, not unknown, node.cores, unknown, node.name, jobs=jobs)
        tracked = _with_tracked_memory(holdings, snapshot.cluster)
        is_all_tracked = all(map(snapshot.cluster.tracks_memory, snapshot.cluster.partitions))
        memory = max(_memory(tracked), node.used_memory if is_all_tracked else 0)
        yield between(Code.MEMORY_CAPACITY, 0, node.usable_memory, memory, node.name, jobs=jobs)


def same_fault(one: Claim, other: Claim) -> bool:
    """Whether two snapshots show the same thing wrong with a node, whatever other jobs came and went."""
    is_same_kind = (one.node, one.code, one.about.get("subject")) == (
        other.node,
        other.code,
        other.about.get("subject"),
    )
    return is_same_kind and _excess(one) == _excess(other)


def _excess(broken: Claim) -> object:
    if broken.code is Code.BOOKED_INDEXES:
        return set(broken.expected) ^ set(broken.actual)
    if broken.code in (Code.BOOKED_GRES, Code.BOOKED_MEMORY, Code.BOOKED_CPUS):
        least, most = broken.expected
        return broken.actual - (least if broken.actual < least else most)
    return broken.actual


def _may_share_cores(job: Allocation, cluster: Cluster) -> bool:
    partition = cluster.partition(job.partition)
    if partition is None or job.was_suspended:  # a resumed job takes its cores back, whoever has them by then
        return True
    by_cpus = any(unit in cluster.consumables(partition) for unit in ("cr_cpu", "cr_core", "cr_socket"))
    return partition.over_subscribe.startswith(("yes", "force")) or not by_cpus or _takes_turns(job, cluster)


def _takes_turns(job: Allocation, cluster: Cluster) -> bool:
    """Whether Slurm itself may suspend the job for another."""
    partition = cluster.partition(job.partition)
    if partition is None or partition.over_subscribe.startswith(("yes", "force")):
        return True
    return "gang" in partition.preempt_mode or "suspend" in partition.preempt_mode


def _counts_gpus_in_place_of_shares(booked: Gres) -> bool:
    """Older releases print `shard:1(IDX:2)` for any number of shards on one GPU."""
    return booked.name in SHARES_OF_A_GPU and bool(booked.indexes) and not booked.shares


def _consumable_gres(node: Node, snapshot: Snapshot) -> list[str]:
    """None while a restarted 22.05 waits for the node to register: it then shows wrong counts, and no indexes."""
    lacks_indexes = any(item.name == GPU and item.count and not item.indexes for item in parse_gres(node.used_gres))
    shows_indexes = node.gpu_types or node.has_affinity  # GPUs with neither Type nor Cores never have any
    if lacks_indexes and shows_indexes and any(each.grant.gpu_indexes for each in snapshot.holdings_on(node.name)):
        return []
    free_for_all = {item.name for item in node.resources if item.no_consume}
    names = dict.fromkeys([GPU, *(item.name for item in node.resources if item.count)])
    return [name for name in names if name not in free_for_all]


def _shares(items: Iterable[Gres]) -> tuple[int, ...]:
    """The total on each GPU."""
    return tuple(map(sum, itertools.zip_longest(*(item.shares for item in items), fillvalue=0)))


def _in_state(holdings: Iterable[Holding], states: tuple[JobState, ...]) -> list[Holding]:
    return [each for each in holdings if each.job.state in states]


def _with_tracked_memory(holdings: Iterable[Holding], cluster: Cluster) -> list[Holding]:
    partitions = ((each, cluster.partition(each.job.partition)) for each in holdings)
    return [each for each, partition in partitions if partition and cluster.tracks_memory(partition)]


def _holders(holdings: Iterable[Holding], held: Callable[[Holding], set[int]]) -> dict[int, list[Holding]]:
    holders = defaultdict(list)
    for holding in holdings:
        for number in held(holding):
            holders[number].append(holding)
    return holders


def _ids(holdings: Iterable[Holding]) -> tuple[int, ...]:
    return tuple(sorted(each.job.job_id for each in holdings))


def _gres_of(holdings: Iterable[Holding]) -> list[Gres]:
    return [item for each in holdings for item in each.grant.gres]


def _indexes(items: Iterable[Gres], *names: str) -> set[int]:
    return {index for item in items if item.name in names for index in item.indexes}


def _memory(holdings: Iterable[Holding]) -> int:
    return sum(each.grant.memory for each in holdings)


def _cores(node: Node, holdings: Iterable[Holding]) -> set[int]:
    """CPU_IDs lists every thread, also where the node counts a core as one CPU."""
    return {cpu // node.threads_per_core for each in holdings for cpu in each.grant.cpu_ids}


def _all_cpus(node: Node) -> int:
    """Where CPUs= counts sockets, CPUAlloc still counts cores."""
    return max(node.total_cpus, node.cores)


def _cpus(node: Node, holdings: Iterable[Holding]) -> int:
    return len(_cores(node, holdings)) * node.cpus_per_core
