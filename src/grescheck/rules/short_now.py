"""What a pending job lacks on each node at this moment."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from grescheck.model import hostlist
from grescheck.model.cluster import Cluster, Partition
from grescheck.model.features import meets
from grescheck.model.gres import GPU, SHARES_OF_A_GPU, Gres, count_of, parse_gres
from grescheck.model.node import Node
from grescheck.model.plural import counted, joined
from grescheck.model.request import Request
from grescheck.model.units import divide_up, round_up
from grescheck.rules.admission import Decision, admit
from grescheck.rules.capacity import cpus_per_gpu, memory_defaults, takes_whole_nodes

_MOST_LINES = 6


class _Share(NamedTuple):
    """What the job needs on each node, if it is spread evenly."""

    gres: tuple[Gres, ...]
    cpus: int


def short_now(request: Request, node_count: int, cluster: Cluster, partition: Partition) -> tuple[bool, list[str]]:
    """Whether enough is free, and sentences about the nodes: those that come nearest first."""
    named, barred = (hostlist.members(each or "") for each in (request.nodelist, request.exclude))
    nodes = [
        node
        for node in cluster.nodes_of(partition)
        if node.name not in barred and meets(node.feature_set, request.constraint)
        if node.name in named or len(named) < node_count
    ]
    share, groups = _share(request, node_count, cluster, partition), defaultdict(list)
    for node in nodes:
        groups[_lacking(node, share, request, cluster, partition)].append(node.name)
    ready = groups.pop((0, ""), [])
    if len(ready) >= node_count and (named <= set(ready) or len(named) > node_count):
        return True, [f"nothing is short: what it needs is free on {_names(ready)}"]
    if node_count > 1 and (seats := _uneven_fit(request, cluster, partition)):
        return True, [f"nothing is short: what it needs is free on {_names(seats)} together"]
    ranked = sorted(groups.items(), key=lambda group: (group[0][0], -len(group[1])))
    lines = [sentence.replace("{}", _names(names)) for (_, sentence), names in ranked[:_MOST_LINES]]
    if rest := sum(len(names) for _, names in ranked[_MOST_LINES:]):
        lines.append(f"{counted(rest, 'further node')} cannot take it either")
    if node_count > 1:
        lines.insert(0, f"it needs {node_count} nodes, and an even share is free on {_names(ready) or 'none'}")
    return False, lines


def _share(request: Request, nodes: int, cluster: Cluster, partition: Partition) -> _Share:
    tasks = divide_up(request.task_count, nodes) if request.task_count else request.ntasks_per_node or 1
    by_option = (
        request.per_node,
        [Gres(GPU, each.type, divide_up(each.count, nodes)) for each in request.in_total],
        [Gres(each.name, each.type, each.count * tasks) for each in request.per_task],
        [Gres(GPU, each.type, each.count * (request.sockets_per_node or 1)) for each in request.per_socket],
        [Gres(GPU, None, divide_up(tasks, each)) for each in filter(None, [request.ntasks_per_gpu])],
    )
    gres = (*max(by_option, key=count_of), *(each for each in request.per_node if each.name != GPU))
    gpus = count_of(gres := tuple(dict.fromkeys(gres)))
    tasks = 1 if request.overcommit else max(tasks, gpus * (request.ntasks_per_gpu or 0))
    return _Share(gres, max(tasks * (request.task_cpus or 1), gpus * cpus_per_gpu(request, cluster, partition)))


def _lacking(node: Node, share: _Share, request: Request, cluster: Cluster, partition: Partition) -> tuple[int, str]:
    """How far the node is from taking the job, and why. In the sentence, {} stands for the node."""
    for item in share.gres:
        if count_of(node.resources, item.name, item.type) < item.count:
            return 4, f"there are fewer than {_gres(item, item.count)} on {{}} at all"
    if not node.in_service or (node.is_reserved and not request.reservation):
        return 3, f"no job can start on {{}} ({node.state})"
    for item in share.gres:
        if (free := _free(node, item)) < item.count:
            verb = "is" if free == 1 or item.count == 1 else "are"
            amount = f"only {free} of the {_gres(item, item.count)} that it needs" if free else f"no {_gres(item)}"
            return 2, f"{amount} {verb if free else 'is'} free on {{}}"
    if takes_whole_nodes(request, partition) and node.used_cpus:
        return 1, "other jobs run on {}, and it needs whole nodes"
    if not (short := _cpus_and_memory(node, share, request, cluster, partition)):
        return 0, ""
    if not share.gres:
        return 1, f"it finds {short} free on {{}}"
    free = _free(node, share.gres[0])
    return 1, f"{_gres(share.gres[0], free)} {'is' if free == 1 else 'are'} free on {{}}, but {short}"


def _cpus_and_memory(node: Node, share: _Share, request: Request, cluster: Cluster, partition: Partition) -> str:
    is_whole = takes_whole_nodes(request, partition)
    threads = min(request.usable_threads or node.cpus_per_core, node.cpus_per_core)
    cpus = node.usable_cpus if is_whole else round_up(share.cpus, threads) // threads * node.cpus_per_core
    times = {"mem": 1, "mem_per_cpu": cpus // node.cpus_per_core * threads, "mem_per_gpu": count_of(share.gres)}
    memory = min(
        size * times[name] or node.usable_memory for name, size in memory_defaults(request, cluster, partition)
    )
    free_cpus, free_memory = max(0, node.usable_cpus - node.used_cpus), max(0, node.usable_memory - node.used_memory)
    short = [f"{free_memory}M of the {memory}M"] if free_memory < memory and cluster.tracks_memory(partition) else []
    if free_cpus < cpus and not partition.over_subscribe.startswith("force"):
        short.append(f"{free_cpus} of the {counted(cpus, 'CPU')}")
    return f"only {joined(short)} that it needs" if short else ""


def _free(node: Node, item: Gres) -> int:
    used = parse_gres(node.used_gres)
    installed = count_of(node.resources, item.name, item.type)
    if item.name in SHARES_OF_A_GPU and node.gpu_count:  # a GPU that is held whole has none to give
        installed -= installed * count_of(used) // node.gpu_count
    free = max(0, installed - count_of(used, item.name, item.type))
    return min(free, node.free_gpus) if item.name == GPU else free


def _uneven_fit(request: Request, cluster: Cluster, partition: Partition) -> list[str]:
    if takes_whole_nodes(request, partition) or request.mem == 0:
        return []  # a node that has only what is free would pass for a whole one
    admission = admit([request], cluster.what_is_free)
    nodes = [cluster.node(seat.node) for seat in admission.placement]
    is_free = all(
        not node.is_reserved and seat.gpus <= node.free_gpus for node, seat in zip(nodes, admission.placement)
    )
    return [node.name for node in nodes] if admission.decision is Decision.MUST_RUN and is_free else []


def _gres(item: Gres, count: int | None = None) -> str:
    noun = " ".join(filter(None, (item.type, "GPU" if item.name == GPU else item.name)))
    return noun if count is None else counted(count, noun)


def _names(names: list[str]) -> str:
    folded = hostlist.fold(names)
    return folded if len(folded) <= 100 else f"{len(names):,} nodes such as {names[0]}"
