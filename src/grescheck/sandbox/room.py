"""The further nodes that a shrunk twin must keep, so that a large request gets what it would get on the site."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from grescheck.errors import Cause, NoEvidence
from grescheck.model import hostlist
from grescheck.model.cluster import Cluster
from grescheck.model.features import features_in, meets
from grescheck.model.gres import count_of
from grescheck.model.node import Node
from grescheck.model.request import Request
from grescheck.model.units import divide_up
from grescheck.rules.capacity import cpus_per_gpu
from grescheck.sandbox.twin import in_slurms_order

MOST_NODES_OF_A_JOB = 32
MOST_FURTHER_NODES = 96  # in one twin; each has a slurmd
T = TypeVar("T")


class Room:
    def __init__(self, site: Cluster, left_out: str) -> None:
        """`site` has every node, and `left_out` are those that its usual twin lacks."""
        self._site, self._left_out = site, hostlist.members(left_out)
        nodes = in_slurms_order(node for node in site.nodes if node.in_service) if left_out else []
        self._nodes = sorted(nodes, key=lambda node: (node.weight, node.name in self._left_out))

    def further_nodes(self, requests: Sequence[Request]) -> frozenset[str]:
        """For a job of these components. Raises NoEvidence if no twin can be that large."""
        taken: set[str] = set()
        for request in requests if self._left_out else ():
            named = hostlist.members(request.nodelist or "")
            needs = [(alike, self._count(request, alike[0])) for alike in self._candidates(request, taken | named)]
            fewest = max(min((count for _, count in needs), default=0), len(named))
            on_the_site = sum(len(alike) for alike, _ in needs) + len(named)
            partition = self._site.partition(request.partition)
            if MOST_NODES_OF_A_JOB < fewest <= min(on_the_site, (partition and partition.max_nodes) or on_the_site):
                raise _too_large(f"it needs {fewest} nodes, and a twin grows to {MOST_NODES_OF_A_JOB} for one job")
            taken |= named
            for alike, count in needs:
                taken.update(
                    node.name for node in alike[: count - len(named)] if len(named) < count <= MOST_NODES_OF_A_JOB
                )
        if len(further := self._left_out & taken) > MOST_FURTHER_NODES:
            raise _too_large(f"it could use {len(further)} further nodes, and a twin grows by {MOST_FURTHER_NODES}")
        return further

    def _candidates(self, request: Request, taken: set[str]) -> list[list[Node]]:
        """The nodes that it could get, in groups that suit it equally well."""
        site = self._site
        partitions = list(filter(None, map(site.partition, (request.partition or "").split(","))))
        if not request.partition and site.settings.job_submit_plugins:  # which may send it anywhere
            partitions = list(site.partitions)
        barred = taken.union(hostlist.members(request.exclude or ""))
        # A constraint with counts or brackets is not modelled, so there are nodes for each feature that it names.
        odd = [each.partition("=")[2] for each in request.unmodelled if each.startswith("--constraint=")]
        features = frozenset(features_in(" ".join(odd)))
        groups: dict[object, list[Node]] = defaultdict(list)
        for ranges in dict.fromkeys(each.nodes for each in partitions):
            members = hostlist.members(ranges) - barred
            for node in (node for node in self._nodes if node.name in members):
                if meets(node.feature_set, request.constraint):
                    groups[ranges, node.shape, node.feature_set & features].append(node)
        return [
            alike
            for alike in groups.values()
            if all(count_of(alike[0].resources, item.name, item.type) for item in request.all_gres)
        ]

    def _count(self, request: Request, node: Node) -> int:
        """How many nodes like this one it takes."""
        if request.node_range:
            least, most = request.node_range
            return max(least, min(most, MOST_NODES_OF_A_JOB))
        tasks, gpus = request.task_count or 1, request.least_gpus
        partition = self._site.partition(request.partition) or self._site.partitions[0]
        cpus = request.task_cpus or 1
        usable = node.usable_cpus // node.cpus_per_core * (request.usable_threads or node.cpus_per_core)
        usable = min(usable, partition.max_cpus_per_node or usable)
        per_cpu = request.mem_per_cpu or partition.def_mem_per_cpu or self._site.settings.def_mem_per_cpu
        on_a_node = [
            request.ntasks_per_node,
            (request.ntasks_per_socket or 0) * node.sockets,
            (request.ntasks_per_core or 0) * node.cores,
            usable // cpus,
            0 if request.mem or not per_cpu else node.usable_memory // (per_cpu * cpus),
            node.gpu_count // (count_of(request.per_task) or node.gpu_count + 1),
        ]
        gpus_on_a_node = [
            count_of(request.per_node),
            node.gpu_count,
            usable // (cpus_per_gpu(request, self._site, partition) or usable + 1),
            node.usable_memory // (request.mem_per_gpu or node.usable_memory + 1),
        ]
        return max(
            divide_up(tasks, min(filter(None, on_a_node), default=tasks)),
            divide_up(gpus, min(filter(None, gpus_on_a_node), default=1)),
        )


def sharing_twins(further: Mapping[T, frozenset[str]]) -> Iterator[tuple[frozenset[str], list[T]]]:
    """Each larger twin's further nodes, and whom it is for."""
    nodes: frozenset[str] = frozenset()
    users: list[T] = []
    for user in sorted(further, key=lambda user: sorted(further[user])):
        if len(nodes | further[user]) > MOST_FURTHER_NODES:
            yield nodes, users
            nodes, users = frozenset(), []
        nodes |= further[user]
        users.append(user)
    if users:
        yield nodes, users


def _too_large(why: str) -> NoEvidence:
    return NoEvidence(f"{why}; see full_size in docs/twin.md", Cause.NODES_UNAVAILABLE)
