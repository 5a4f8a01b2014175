"""The facts of a history that are about its reservations."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Callable

from grescheck.defects.occasion import Occasion
from grescheck.model import operations as op
from grescheck.model.evidence import NodeGrant
from grescheck.model.gres import SHARES_OF_A_GPU, count_of, names_shares
from grescheck.model.history import Member
from grescheck.model.request import Request
from grescheck.rules.history import arriving


def _reserves_a_later_type(it: Occasion) -> bool:
    nodes = ((it.event.cluster.node(name), each) for each in it.reservations for name in each.nodes)
    return any(item.type in node.gpu_types[1:] for node, each in nodes for item in each.gpus)


def _held_beside_reservations(it: Occasion, jobs: Iterable[Member]) -> list[tuple[Request, NodeGrant]]:
    """What the outside jobs among these hold on the reservations' nodes."""
    nodes = {name for each in it.reservations for name in each.nodes}
    outside = (job for job in jobs if not job.request.reservation)
    return [(job.request, grant) for job in outside for grant in job.allocation.nodes if grant.name in nodes]


def _live_jobs(it: Occasion) -> list[Member]:
    return [job for job in it.event.after.jobs.values() if not job.state.is_over]


def _gpus_by_type(it: Occasion, jobs: Iterable[Member]) -> int:
    held = _held_beside_reservations(it, jobs)
    return sum(grant.gpu_count for request, grant in held if any(item.type for item in request.all_gres))


def _gpus_held_in_part(it: Occasion) -> int:
    held = _held_beside_reservations(it, _live_jobs(it))
    items = ((grant.name, item) for _, grant in held for item in grant.gres)
    return len({(name, index) for name, item in items if item.name in SHARES_OF_A_GPU for index in item.indexes})


def _short_if_counted_twice(it: Occasion) -> bool:
    """Whether a node where a reservation's jobs hold GPUs lacks the job's, if those count as reserved and as held."""
    now = it.event.after

    def left_on(node: str) -> int:
        reserved = sum(count_of(each.gpus) for each in it.reservations if node in each.nodes)
        held = sum(each.grant.gpu_count for each in now.snapshot.holdings_on(node))
        return now.cluster.node(node).gpu_count - reserved - held

    inside = (job for name, each in now.reservations.items() if each.gpus for job in now.inside(name))
    nodes = {grant.name for job in inside for grant in job.allocation.nodes if grant.gpu_count}
    return any(left_on(node) < it.request.least_gpus for node in nodes)


def _was_given_a_type(it: Occasion) -> bool:
    """Whether a reservation that still exists had its TRES changed to a GPU type, without naming nodes."""
    changes = [each for each in it.operations if isinstance(each, op.Reserve)]
    return any(
        each.name in it.event.after.reservations
        and each.what.startswith("TRES=gres/gpu:")
        and any(earlier.name == each.name for earlier in changes[:at])
        for at, each in enumerate(changes)
    )


def _reserves_gpus_of_a_range(it: Occasion) -> bool:
    """Slurm keeps a line of gres.conf together only if it has Type= or Cores=, and its GPUs have no shares."""
    now = it.event.after
    nodes = (now.cluster.node(name) for each in it.reservations for name in each.nodes if name in now.nodes_with_ranges)
    unshared = (node for node in nodes if not names_shares(node.resources))
    return any(node.gpu_types or node.has_affinity for node in unshared)


def _reserved_cores(it: Occasion) -> list[int]:
    return [core for each in it.event.after.reservations.values() for core in each.cores.get(it.node.name, ())]


def _gpus_are_reserved_with_every_core(it: Occasion) -> bool:
    of_gpus = (each for each in it.event.after.reservations.values() if each.gpus)
    return any(len(each.cores.get(it.node.name, ())) == it.node.cores for each in of_gpus)


def _a_socket_is_reserved(it: Occasion) -> bool:
    by_socket = Counter(core // it.node.cores_per_socket for core in set(_reserved_cores(it)))
    return it.node.cores_per_socket in by_socket.values()


OF_RESERVATIONS: dict[str, Callable[[Occasion], object]] = {
    "those_reserved_twice": lambda it: tuple(core for core in it.claim.actual if _reserved_cores(it).count(core) > 1),
    "gpus_are_reserved_with_every_core": _gpus_are_reserved_with_every_core,
    "a_socket_is_reserved": _a_socket_is_reserved,
    "a_reserved_node_was_replaced": lambda it: any(each.was_replaced for each in it.reservations),
    "reserves_a_later_type": _reserves_a_later_type,
    "reserves_gpus_of_a_range": _reserves_gpus_of_a_range,
    "reserved_gpus": lambda it: sum(count_of(each.gpus) for each in it.reservations),
    "reserved_by_type": lambda it: any(item.type for each in it.reservations for item in each.gpus),
    "gpus_named_by_type": lambda it: _gpus_by_type(it, arriving(it.event)),
    "a_reservation_was_given_a_type": _was_given_a_type,
    "reserved_without_a_type": lambda it: any(item.type is None for each in it.reservations for item in each.gpus),
    "gpus_held_by_type": lambda it: _gpus_by_type(it, _live_jobs(it)),
    "gpus_held_in_part": _gpus_held_in_part,
    "short_if_counted_twice": _short_if_counted_twice,
}
