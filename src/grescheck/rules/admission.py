"""Decides whether a request must run on an idle cluster, must be refused, or is left open by the documentation."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Callable, NamedTuple

from grescheck.errors import NotApplicable
from grescheck.model import hostlist
from grescheck.model.cluster import Cluster, Partition
from grescheck.model.features import features_in, meets
from grescheck.model.gres import GPU, SHARES_OF_A_GPU, count_of
from grescheck.model.node import Node
from grescheck.model.plural import counted
from grescheck.model.release import Feature
from grescheck.model.request import MEMORY_OPTIONS, Request
from grescheck.model.type_choice import Fits
from grescheck.model.units import parse_time_limit
from grescheck.rules.capacity import Fit, Room
from grescheck.rules.shortage import over_max_time


class Decision(Enum):
    MUST_RUN = "must run"
    MUST_BE_REFUSED = "must be refused"
    OPEN = "is left open"


class Seat(NamedTuple):
    node: str
    gpus: int
    tasks: int


@dataclass(frozen=True)
class Admission:
    decision: Decision
    reason: str
    placement: tuple[Seat, ...] = ()

    def require_room(self) -> None:
        """For a case that is meant to run."""
        if self.decision is Decision.MUST_BE_REFUSED:
            raise NotApplicable(f"the case is too large for this cluster: {self.reason}")


COMPONENTS_MAY_NEVER_START = Admission(Decision.OPEN, "its components do not clearly fit on nodes of their own")


def admit(requests: Sequence[Request], cluster: Cluster) -> Admission:
    """For a job of these components."""
    alone = [_admit_one(request, cluster) for request in requests]
    for decision in (Decision.MUST_BE_REFUSED, Decision.OPEN):
        if found := next((each for each in alone if each.decision is decision), None):
            return found
    if len(alone) == 1:
        return alone[0]
    # Components get nodes of their own, and Slurm does not promise to search for an order that works.
    seats: list[Seat] = []
    for request in requests:
        placement = _place(request, cluster, strict=True, taken=frozenset(seat.node for seat in seats))
        if not placement:
            return COMPONENTS_MAY_NEVER_START
        seats += placement
    return _must_run(seats)


def fits(requests: Sequence[Request], cluster: Cluster) -> Fits:
    """For the scope, which chooses GPU types."""
    by_decision = {Decision.MUST_RUN: Fits.SURELY, Decision.OPEN: Fits.PERHAPS, Decision.MUST_BE_REFUSED: Fits.NEVER}
    decision = admit(requests, cluster).decision
    # What the manual leaves undefined is open whatever its size, but no reading gives it GPUs that are not there.
    for request in requests if decision is Decision.OPEN else ():
        if (partition := cluster.partition(request.partition)) and not _has_the_gpus(
            request, cluster.nodes_of(partition)
        ):
            return Fits.NEVER
    return by_decision[decision]


def _has_the_gpus(request: Request, nodes: Sequence[Node]) -> bool:
    on_one_node = (*request.per_node, *request.per_socket, *request.per_task)
    return all(
        combine([0, *(count_of(node.resources, item.name, item.type) for node in nodes)]) >= item.count
        for items, combine in ((on_one_node, max), (request.in_total, sum))
        for item in items
    )


def contradiction(request: Request, cluster: Cluster) -> str | None:
    """Why the options exclude each other, by their manual entries."""
    least, most = request.node_range or (0, 0)
    if sum(getattr(request, name) is not None for name in MEMORY_OPTIONS) > 1:
        return "--mem, --mem-per-cpu and --mem-per-gpu exclude each other"
    if request.cpus_per_gpu and request.cpus_per_task:
        return "--cpus-per-gpu and --cpus-per-task exclude each other"
    if request.gpus_per_socket and not request.sockets_per_node:
        return "--gpus-per-socket requires --sockets-per-node"
    if request.ntasks_per_gpu and (request.gpus_per_task or request.gpus_per_socket or request.ntasks_per_node):
        return "--ntasks-per-gpu excludes --gpus-per-task, --gpus-per-socket and --ntasks-per-node"
    if request.ntasks_per_gpu and least != most:
        return "--ntasks-per-gpu excludes a range of nodes"
    if request.names_gpus_per_node_twice and cluster.has(Feature.GRES_EXCLUDES_GPUS_PER_NODE):
        return "--gres=gpu and --gpus-per-node exclude each other"
    if count_of(request.all_gres) and count_of(request.all_gres, "mps"):
        return "a job cannot have both GPUs and MPS"
    if 0 < count_of(request.in_total) < count_of(request.per_task) * (request.ntasks or 1):
        return "its tasks need more GPUs than --gpus allows"
    if request.time and request.time_min and parse_time_limit(request.time_min) > parse_time_limit(request.time):
        return "its --time-min exceeds its --time"
    return None


@functools.lru_cache(maxsize=2048)  # the plan, the tracker and three rules ask about each job
def _admit_one(request: Request, cluster: Cluster) -> Admission:
    if reason := contradiction(request, cluster):
        return Admission(Decision.MUST_BE_REFUSED, reason)
    if (partition := cluster.partition(request.partition)) and request.lasts_longer_than(partition.max_minutes):
        return _over_max_time(request, cluster, partition)
    if reason := _undefined(request, cluster):
        return Admission(Decision.OPEN, reason)
    if not _place(request, cluster, strict=False):
        return Admission(Decision.MUST_BE_REFUSED, "no nodes of the partition could hold it")
    if reason := _unpromised(request, cluster):
        return Admission(Decision.OPEN, reason)
    if placement := _place(request, cluster, strict=True):
        return _must_run(placement)
    return Admission(Decision.OPEN, "it fits only on one reading of the manual, or needs nodes that are out of service")


def _over_max_time(request: Request, cluster: Cluster, partition: Partition) -> Admission:
    is_enforced = cluster.settings.enforce_part_limits != "no"
    fate = "EnforcePartLimits refuses it" if is_enforced else "it would pend with PartitionTimeLimit"
    reason = f"{over_max_time(request, partition)}, so {fate}"
    if cluster.settings.accounting or cluster.settings.job_submit_plugins:
        return Admission(Decision.OPEN, f"{reason}, unless its QOS or the site's plugin changes that")
    return Admission(Decision.MUST_BE_REFUSED, reason)


def _must_run(placement: Sequence[Seat]) -> Admission:
    shown = [f"{counted(seat.gpus, 'GPU')} and {counted(seat.tasks, 'task')} on {seat.node}" for seat in placement[:4]]
    more = f", and {counted(len(placement) - 4, 'more node')}" if len(placement) > 4 else ""
    return Admission(Decision.MUST_RUN, f"it fits as {', '.join(shown)}{more}", tuple(placement))


def _undefined(request: Request, cluster: Cluster) -> str | None:
    """Why the manual does not say what the options ask for."""
    gpu_options = [
        items for items in (request.in_total, request.per_node, request.per_socket, request.per_task) if count_of(items)
    ]
    types = [{item.type for item in items if item.name == GPU} for items in gpu_options]
    total, each = count_of(request.in_total), count_of(request.per_task)
    if not cluster.partition(request.partition):
        return "it names no single partition that we know"
    if not cluster.settings.schedules_gpus:
        return "the cluster does not use select/cons_tres"
    if request.unmodelled:
        return f"we do not model {' '.join(request.unmodelled)}"
    if request.names_gpus_per_node_twice or (request.gpus_per_task and "gpu" in (request.tres_per_task or "")):
        return "two options give the same number of GPUs"
    if any(kinds != types[0] or (None in kinds and len(kinds) > 1) for kinds in types):
        return "its options do not name the same GPU types"
    if len(request.in_total) > 1 or len(request.per_socket) > 1:
        return "the manual does not say how a list of types is spread over nodes"
    if total and each and (total % each or total // each != request.task_count):
        return "--gpus is not --gpus-per-task times the tasks"
    if request.ntasks_per_gpu and bool(request.ntasks) == bool(gpu_options):
        return "--ntasks-per-gpu is defined with either a task count or a GPU count"
    if request.node_range and len(hostlist.expand(request.nodelist or "")) > request.node_range[1]:
        return "--nodelist names more nodes than --nodes"
    return None


def _unpromised(request: Request, cluster: Cluster) -> str | None:
    """Why a request that fits need not run."""
    least, most = request.node_range or (0, 0)
    partition = cluster.partition(request.partition)
    shares = [item for item in request.all_gres if item.name in SHARES_OF_A_GPU]
    if partition and partition.state != "up":
        return f"the partition is {partition.state}"
    if partition and 0 < partition.max_nodes < most:
        return "its range of nodes goes beyond the partition's MaxNodes"
    if partition and request.time_min and request.but(time_min=None).lasts_longer_than(partition.max_minutes):
        return "only its --time-min is within the partition's MaxTime"
    if request.constraint and not all(
        any(name in node.feature_set for node in cluster.nodes) for name in features_in(request.constraint)
    ):
        return "its --constraint names a feature that no node has"
    if request.ntasks_per_core and (request.hint or request.threads_per_core or request.overcommit):
        return "the manual does not say how --ntasks-per-core combines with its other options on threads"
    if request.ntasks_per_socket and (request.per_socket or request.sockets_per_node or request.overcommit):
        return "the manual does not say how --ntasks-per-socket combines with its other options on sockets"
    if request.per_task and not (request.task_count or (request.ntasks_per_node and least and least == most)):
        return "--gpus-per-task requires an explicit task count"
    if (request.mem_per_gpu or request.cpus_per_gpu) and not request.wants_gpus:
        return "it has an option per GPU, and no GPUs"
    if request.ntasks_per_gpu and ((request.ntasks or 0) % request.ntasks_per_gpu or request.per_task):
        return "its tasks do not divide among GPUs"
    if (
        request.ntasks_per_node
        and request.task_count
        and least
        and request.task_count != least * request.ntasks_per_node
    ):
        return "its task count is not --nodes times --ntasks-per-node"
    if request.ntasks_per_node and not (least or request.ntasks) and request.in_total:
        return "--ntasks-per-node is meant to be used with --nodes"
    if request.per_socket and request.per_task:
        return "the manual does not say how GPUs per socket and per task combine"
    if request.hint and (request.threads_per_core or request.sockets_per_node):
        return "--hint conflicts with --threads-per-core and --sockets-per-node"
    if request.overcommit and (request.ntasks_per_node or request.ntasks_per_gpu):
        return "--overcommit ignores a count of tasks per node"
    if request.overcommit and (request.sockets_per_node or 0) > 1:
        return "--overcommit allocates for one task, which cannot be on several sockets"
    limit = cluster.memory_limits(partition).max_mem_per_cpu if partition else 0
    if 0 < limit < (request.mem_per_cpu or 0) and (request.task_count or request.ntasks_per_node or 1) > 1:
        return "the manual calls it best-effort to add CPUs for MaxMemPerCPU"
    if request.gres_flags == "enforce-binding" and count_of(request.all_gres) > 1:
        return "enforce-binding restricts which GPUs go together"
    if any(item.name != GPU for item in request.per_task) or (shares and (request.wants_gpus or least > 1)):
        return "the manual does not say how that GRES is spread"
    used = {
        Feature.TRES_PER_TASK: request.tres_per_task,
        Feature.TRES_BIND: request.tres_bind,
        Feature.PER_TASK_BINDING: request.gpu_bind and request.binding[0] in ("none", "per_task"),
    }
    if any(is_used and not cluster.has(feature) for feature, is_used in used.items()):
        return "this release lacks one of its options"
    if ("gres:" if cluster.has(Feature.SLASH_IN_TRES_PER_TASK) else "gres/") in (request.tres_per_task or ""):
        return "this release's manual spells a GRES in --tres-per-task otherwise"
    return None


def _place(request: Request, cluster: Cluster, strict: bool, taken: frozenset[str] = frozenset()) -> tuple[Seat, ...]:
    """Adds nodes, the largest first, until the request fits."""
    partition = cluster.partition(request.partition)
    assert partition
    fit = Fit(request, cluster, partition, strict)
    required = hostlist.expand(request.nodelist or "")
    barred = taken.union(hostlist.expand(request.exclude or ""))
    shapes = [
        (fit.room(nodes[0]), nodes) for nodes in cluster.shapes_of(partition) if nodes[0].in_service or not strict
    ]
    roomy = sorted(((room, nodes) for room, nodes in shapes if room), key=lambda entry: entry[0], reverse=True)
    if not strict and roomy:
        # An upper bound: as if the node that is best for GPUs were also the best for tasks.
        best = max(room.most_tasks for room, _ in roomy)
        roomy = [(room._replace(most_tasks=best), nodes) for room, nodes in roomy]
    wanted = set(required)

    def is_allowed(node: Node) -> bool:
        return node.name not in barred and meets(node.feature_set, request.constraint)

    first = list(_rooms(roomy, lambda node: node.name in wanted and is_allowed(node))) if required else []
    if len(first) < len(required):
        return ()
    tasks, gpus = request.task_count, count_of(request.in_total) or None
    if request.ntasks_per_gpu and not (strict or gpus):
        tasks = None
    least, most = request.node_range or (1, max(tasks or 1, gpus or 1, len(required)))
    if strict:
        least, most = max(least, partition.min_nodes), min(most, partition.max_nodes or most)
    others = _rooms(roomy, lambda node: node.name not in wanted and is_allowed(node))
    chosen, totals = [], Room(0, 0, 0, 0)
    for node, room in itertools.islice(itertools.chain(first, others), most):
        chosen.append((node, room))
        totals = Room(*(total + part for total, part in zip(totals, room)))
        gpus_fit = gpus is None or totals.least_gpus <= gpus <= totals.most_gpus
        tasks_fit = tasks is None or totals.least_tasks <= tasks <= totals.most_tasks
        if len(chosen) >= max(least, len(required)) and gpus_fit and tasks_fit:
            return _seats(request, chosen, (gpus or 0) - totals.least_gpus, (tasks or 0) - totals.least_tasks)
    return ()


def _rooms(roomy: list[tuple[Room, list[Node]]], test: Callable[[Node], bool]) -> Iterator[tuple[Node, Room]]:
    return ((node, room) for room, nodes in roomy for node in nodes if test(node))


def _seats(request: Request, chosen: list[tuple[Node, Room]], spare_gpus: int, spare_tasks: int) -> tuple[Seat, ...]:
    seats = []
    for node, room in chosen:
        gpus = max(0, min(spare_gpus, room.most_gpus - room.least_gpus))
        tasks = max(0, min(spare_tasks, room.most_tasks - room.least_tasks))
        spare_gpus, spare_tasks = spare_gpus - gpus, spare_tasks - tasks
        gpus, tasks = gpus + room.least_gpus, tasks + room.least_tasks
        implied = tasks * count_of(request.per_task) or tasks // (request.ntasks_per_gpu or tasks + 1)
        seats.append(Seat(node.name, implied or gpus, tasks))
    return tuple(seats)
