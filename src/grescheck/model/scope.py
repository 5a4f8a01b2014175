"""The part of a cluster that a run may use, and the options that keep every job inside it."""

from __future__ import annotations

import functools
from collections import Counter
from dataclasses import dataclass
from typing import Callable

from msgspec.structs import replace

from grescheck.errors import HeldByOthers, NotApplicable, UsageError
from grescheck.model import hostlist
from grescheck.model.cluster import Cluster, Partition
from grescheck.model.gres import count_of
from grescheck.model.node import Node
from grescheck.model.policy import Policy
from grescheck.model.release import Feature
from grescheck.model.request import MEMORY_OPTIONS, Request
from grescheck.model.site import Submit
from grescheck.model.small_memory import SMALL_MEMORY, small_memory, without_untracked_memory
from grescheck.model.submission import Submission
from grescheck.model.tomlform import suggestion
from grescheck.model.type_choice import Fits, Fitting, typed
from grescheck.model.units import divide_up, parse_indexes


@dataclass(frozen=True)
class Restrictions:
    """What rules out some cases on a running cluster, and is no part of a site file or a twin."""

    has_backfill: bool = True  # heterogeneous jobs need it
    max_array_size: int = 1001  # MaxArraySize
    partition_qos: str = ""  # the partition's own QOS
    max_job_count: int = 0  # MaxJobCount; 0 where nobody else needs the job table
    min_job_age: int = 0  # MinJobAge, in seconds


@dataclass(frozen=True)
class Scope:
    """The `scope` fixture, from which cases take their sizes. A member that finds nothing raises NotApplicable."""

    cluster: Cluster  # as it was discovered
    partition: Partition  # the one that the run uses
    submit: Submit = Submit()  # where the run's jobs go  # noqa: RUF009
    policy: Policy = Policy()  # what the site demands of every job  # noqa: RUF009
    reservation_nodes: frozenset[str] = frozenset()  # the nodes of --reservation
    sandbox: bool = False  # whether this is the sandbox
    whole_cluster: bool = False  # we may take whole nodes, and count on having the cluster to ourselves
    federated: bool = False  # whether the cluster is in a federation
    restrictions: Restrictions = Restrictions()  # what rules out some cases here
    fits: Fitting = lambda requests, cluster: Fits.PERHAPS  # how surely a job fits, for choosing its GPU type

    @functools.cached_property
    def _listed(self) -> frozenset[str]:
        return frozenset(hostlist.expand(self.submit.nodelist))

    def includes(self, node_name: str) -> bool:
        """Whether the node is within --nodelist and --reservation."""
        return all(not chosen or node_name in chosen for chosen in (self._listed, self.reservation_nodes))

    def may_use(self, node: Node) -> bool:
        """Whether the run includes the node, and it is in no other reservation."""
        return self.includes(node.name) and (not node.is_reserved or node.name in self.reservation_nodes)

    @functools.cached_property
    def nodes(self) -> tuple[Node, ...]:
        """The partition's GPU nodes that can take our jobs."""
        members = self.cluster.nodes_of(self.partition)
        return tuple(node for node in members if node.gpu_count and node.in_service and self.may_use(node))

    @functools.cached_property
    def widest(self) -> Node:
        """A node with the most GPUs, and among those the least busy."""
        if self.policy.gpu_type:  # nodes are then ranked by the GPUs of one type, before what is free
            return self.freest
        most = max((node.gpu_count for node in self.nodes), default=0)
        return self.node_with("GPUs", lambda node: node.gpu_count == most)

    @functools.cached_property
    def freest(self) -> Node:
        """The node on which a job can have the most GPUs at once. On an idle cluster, that is `widest`."""
        return self.node_with("GPUs", lambda node: True)

    @functools.cached_property
    def most_memory(self) -> int:
        """The most that one job can have on one node, in MiB."""
        return max(node.usable_memory for node in (self.widest, *self.nodes))

    @functools.cached_property
    def gpu_types(self) -> tuple[str, ...]:
        """The types of GPU on those nodes, the most common first."""
        counts = Counter(item.type for node in self.nodes for item in node.gpus if item.type)
        return tuple(name for name, _ in counts.most_common())

    @functools.cached_property
    def gpu_limit(self) -> int | None:
        """The most GPUs that the run's QOS and account allow one job."""
        chosen = [each for each in self.cluster.qos if each.name == self.submit.qos.lower()]
        chosen += [each for each in self.cluster.accounts if each.name == self.submit.account.lower()]
        limits = [most for each in chosen for most in (each.max_gpus_per_job, each.max_gpus_at_once) if most]
        return min(limits, default=None) if "limits" in self.cluster.settings.accounting_storage_enforce else None

    def gpu_type(self, position: int = 0) -> str:
        """The most common type, or the one at that place in `gpu_types`."""
        if position >= len(self.gpu_types):
            raise NotApplicable("the GPUs have no Type" if not self.gpu_types else "there is only one type of GPU")
        return self.gpu_types[position]

    def nodes_with(self, count: int, what: str, test: Callable[[Node], object]) -> list[Node]:
        """That many nodes that pass the test: those with the most free GPUs, and among them the least busy."""
        found = sorted(filter(test, self.nodes), key=_freest_first)
        if self.policy.gpu_type:
            found.sort(key=self._rank_by_type)
        if len(found) < count:
            how_many = "no node" if count == 1 else f"fewer than {count} nodes"
            emptied = (replace(node, used_gres="", used_cpus=0, used_memory=0) for node in self.nodes)
            error = HeldByOthers if len(list(filter(test, emptied))) >= count else NotApplicable
            raise error(f"partition {self.partition.name} has {how_many} in service with {what}")
        return found[:count]

    def node_with(self, what: str, test: Callable[[Node], object]) -> Node:
        """The best node that passes the test. `what` names the test, for the reason if there is none."""
        return self.nodes_with(1, what, test)[0]

    def node_with_two_types(self) -> Node:
        """A node with GPUs of several types."""
        return self.node_with("two types of GPU", lambda node: len(node.gpu_types) > 1)

    def node_with_gres(self, name: str) -> Node:
        """A node with a GRES such as `shard`."""
        return self.node_with(f"the GRES {name}", lambda node: count_of(node.resources, name))

    def most_jobs_on(self, node: Node) -> int:
        """How many one-GPU jobs fit in what is free on the node. Jobs share no core, and under CR_Socket no socket."""
        if "cr_socket" in self.cluster.consumables(self.partition):
            room = node.sockets - divide_up(node.used_cpus * node.sockets, node.total_cpus)
        else:
            room = (node.usable_cpus - node.used_cpus) // node.cpus_per_core
        if self.cluster.tracks_memory(self.partition):
            room = min(room, max(1, (node.usable_memory - node.used_memory) // SMALL_MEMORY))
        return max(0, min(node.free_gpus, room))

    def partition_with(self, setting: str) -> tuple[str, int]:
        """A partition in which a default or limit such as def_mem_per_gpu is in force, and its value."""
        others = self.cluster.partitions if self.whole_cluster and not self.submit.partition else ()
        for partition in (self.partition, *others):
            value = getattr(partition, setting) or getattr(self.cluster.settings, setting)
            if value and partition.state == "up" and any(node.gpu_count for node in self.cluster.nodes_of(partition)):
                return partition.name, value
        raise NotApplicable(f"{setting} is not set for partition {self.partition.name}")

    def confine(self, submission: Submission, as_typed: bool = False, now: Cluster | None = None) -> Submission:
        """The submission with the run's partition, account and so on, and with what the site's policy demands."""
        if len(submission.requests) > 1 and not self.restrictions.has_backfill:
            raise NotApplicable("heterogeneous jobs need SchedulerType=sched/backfill")
        if max(parse_indexes(submission.requests[0].array or ""), default=-1) >= self.restrictions.max_array_size:
            raise NotApplicable(f"MaxArraySize is {self.restrictions.max_array_size}")
        is_ours = not (as_typed or submission.is_users)
        if is_ours:
            submission = self._without_untracked_memory(submission)
        additions = [self._additions(request, as_typed) for request in submission.requests]

        def sized(request: Request) -> Request:
            partition = request.partition or self.partition.name
            return request if as_typed else self._spelt(self.policy.sized(request, submission.launcher, partition))

        components = tuple(sized(line).over(extra) for line, extra in zip(submission.components, additions))
        components = tuple(line.but(exclude=extra.exclude) for line, extra in zip(components, additions))
        components = components if self.sandbox else tuple(map(self._brief, components))
        directives = tuple(map(sized, submission.directives))
        submission = submission.but(
            components=components,
            directives=directives,
            environment=sized(submission.environment),
            site_packs_steps="cr_pack_nodes" in self.cluster.settings.select_type_parameters,
        )
        if is_ours and self.policy.gpu_type:
            # Cases take their sizes from the widest node, so they are meant for nodes of its kind.
            preferred = (self.policy.gpu_type, *(self.widest.gpu_types if self.nodes else ()))
            return typed(submission, preferred, self.cluster, now or self.cluster, self.fits)
        return submission

    def effective_requests(self, submission: Submission) -> tuple[Request, ...]:
        """What each component asks for, once the site's intended rewrites are made."""
        default = self.cluster.partition(None)
        return tuple(
            self.policy.rewritten(request, submission.launcher, request.partition or (default.name if default else ""))
            for request in submission.requests
        )

    def _rank_by_type(self, node: Node) -> tuple[int, int, bool]:
        """A job that must name a type can have only the GPUs of one."""
        most = max((count_of(node.gpus, type=kind) for kind in node.gpu_types), default=0)
        return -most, len(node.gpu_types), self.policy.gpu_type.lower() not in map(str.lower, node.gpu_types)

    def _without_untracked_memory(self, submission: Submission) -> Submission:
        def of(request: Request, whole: Request) -> Request:
            partition = self.cluster.partition(whole.partition or self.partition.name)
            return without_untracked_memory(request, self.cluster, partition)

        return submission.but(
            components=tuple(map(of, submission.components, submission.requests)),
            directives=tuple(map(of, submission.directives, submission.requests)),
            environment=of(submission.environment, submission.requests[0]),
        )

    def _brief(self, request: Request) -> Request:
        """On a real cluster a job has our short time limit, unless its own keeps it from ever starting."""
        partition = self.cluster.partition(request.partition)
        never_starts = partition and request.lasts_longer_than(partition.max_minutes)
        return request if never_starts else request.but(time=None, time_min=None)

    def _spelt(self, request: Request) -> Request:
        """With --tres-per-task spelt as this release's manual has it."""
        if request.tres_per_task and not self.cluster.has(Feature.SLASH_IN_TRES_PER_TASK):
            return request.but(tres_per_task=request.tres_per_task.replace("gres/", "gres:"))
        return request

    def _additions(self, request: Request, as_typed: bool) -> Request:
        """The run's own options, without those that the request sets itself."""
        partition = self.cluster.partition(request.partition) if request.partition else self.partition
        added = self.policy.required().given()
        added.update(
            {name: value for name in ("account", "qos", "reservation") if (value := getattr(self.submit, name))}
        )
        # A site's plugin may route a job that names no partition to one where it preempts.
        if self.submit.partition or not (self.partition.default and self.sandbox):
            added["partition"] = self.partition.name
        if self.federated:
            added["neutral"] = (*added.get("neutral", ()), f"--clusters={self.cluster.name}")
        if not request.given().keys().isdisjoint(MEMORY_OPTIONS):
            added = {name: value for name, value in added.items() if name not in MEMORY_OPTIONS}
        elif partition and not (as_typed or self.whole_cluster or self._has_default_memory(partition, request)):
            # Without a default, a job that names no memory takes all of a node's.
            added.setdefault(
                "mem", max(small_memory(self.cluster, partition, request.nodelist), self.policy.minimum.mem)
            )
        added = {name: value for name, value in added.items() if name == "neutral" or name not in request.given()}
        outside = self._outside(partition.name) if partition else frozenset()
        added["exclude"] = hostlist.fold(outside.union(hostlist.expand(request.exclude or ""))) or None
        return Request(**added)

    @functools.cached_property
    def _outside(self) -> Callable[[str], frozenset[str]]:
        @functools.cache
        def of(name: str) -> frozenset[str]:
            partition = self.cluster.partition(name)
            known = self.cluster.nodes_by_name  # a job would power a hidden node up, and prove nothing there
            members = hostlist.expand(partition.nodes) if partition else ()
            return frozenset(each for each in members if not (each in known and self.may_use(known[each])))

        return of

    def _has_default_memory(self, partition: Partition, request: Request) -> bool:
        in_force = (partition,) if partition.unlimited_mem_per_cpu else (partition, self.cluster.settings)
        return not self.cluster.tracks_memory(partition) or any(
            each.def_mem_per_cpu or each.def_mem_per_node or (each.def_mem_per_gpu and request.wants_gpus)
            for each in in_force
        )


def _freest_first(node: Node) -> tuple[int, ...]:
    is_full = node.used_cpus >= node.usable_cpus or node.used_memory >= node.usable_memory
    return (is_full, -node.free_gpus, node.used_cpus, node.used_memory)


class SeveralPartitions(UsageError):
    def __init__(self, names: list[str]) -> None:
        super().__init__(f"choose a partition with GPUs with --partition: {', '.join(names)}")
        self.names = names


def choose_partition(cluster: Cluster, submit: Submit) -> Partition:
    """The named partition, else the default one if it has GPUs, else the only one that has."""
    listed = set(hostlist.expand(submit.nodelist))
    if unknown := listed - cluster.nodes_by_name.keys():
        raise UsageError(f"--nodelist: the cluster has no node {hostlist.fold(unknown)}")
    if submit.partition:
        named = cluster.partition(submit.partition)
        if not named:
            names = [partition.name for partition in cluster.partitions]
            raise UsageError(f"there is no partition {submit.partition!r}; {suggestion(submit.partition, names)}")
        if outside := listed - set(hostlist.expand(named.nodes)):
            raise UsageError(f"--nodelist: {hostlist.fold(outside)} not in partition {named.name}")
        return named
    with_gpus = [
        partition
        for partition in cluster.partitions
        if any(node.gpu_count and (not listed or node.name in listed) for node in cluster.nodes_of(partition))
    ]
    default = cluster.partition(None)
    if default in with_gpus or not with_gpus:
        return default or cluster.partitions[0]
    if len(with_gpus) > 1:
        raise SeveralPartitions([each.name for each in with_gpus])
    return with_gpus[0]
