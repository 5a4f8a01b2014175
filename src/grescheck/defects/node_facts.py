"""The facts about a node's other jobs and its books. They count as 0 unless the broken rule is one on a snapshot."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Callable

from grescheck.defects.case import Case
from grescheck.model import hostlist
from grescheck.model.gres import GPU, SHARES_OF_A_GPU, Gres, parse_gres
from grescheck.model.snapshot import Holding
from grescheck.model.states import JobState


def _indexes(items: Iterable[Gres], names: tuple[str, ...] = SHARES_OF_A_GPU) -> set[int]:
    return {index for item in items if item.name in names for index in item.indexes}


def _booked_as_shared(case: Case) -> set[int]:
    nodes = case.fault.snapshot.nodes if case.fault else ()
    return _indexes(item for node in nodes if node.name == case.grant.name for item in parse_gres(node.used_gres))


def _held_by_each(case: Case, names: tuple[str, ...]) -> list[set[int]]:
    named = case.fault.claim.about["jobs"] if case.fault else ()
    return [_indexes(each.grant.gres, names) for each in _holdings(case) if each.job.job_id in named]


def _subject(case: Case) -> object:
    return case.fault and case.fault.claim.about.get("subject")


def _holders(case: Case, names: tuple[str, ...]) -> int:
    """Of the GPU that the claim is about, if the job has shares of it."""
    gpu = _subject(case)
    return sum(gpu in held for held in _held_by_each(case, names)) if gpu in _indexes(case.grant.gres) else 0


def _shared_it_first(case: Case) -> bool:
    whole = [each.job.started for each in _holdings(case) if _subject(case) in each.grant.gpu_indexes]
    return bool(case.part and whole) and case.job.allocation.started <= min(whole)


def _holdings(case: Case) -> list[Holding]:
    return case.fault.snapshot.holdings_on(case.fault.claim.node) if case.fault else []


def _may_have_left_it(case: Case) -> bool:
    """Whether it was resized, in a partition that has the node. No record keeps the nodes that a job gave up."""
    if not (case.fault and case.part):
        return False
    was_resized = any(each.job_id == case.job.allocation.job_id for each in case.fault.snapshot.resized)
    return was_resized and case.fault.claim.node in hostlist.members(case.partition.nodes)


def _cpus_of_resumed_jobs(case: Case) -> int:
    resumed = (each for each in _holdings(case) if each.job.was_suspended and each.job.state is JobState.RUNNING)
    return sum(len(each.grant.cpu_ids) for each in resumed)


def _expected(case: Case, end: int) -> int:
    return int(case.fault.claim.expected[end] or 0) if case.fault else 0


OF_A_NODE: dict[str, Callable[[Case], object]] = {
    "its_shared_gpu_is_not_booked": lambda case: bool(
        case.fault and _indexes(case.grant.gres) - _booked_as_shared(case)
    ),
    "is_about_its_shares": lambda case: _subject(case) in {item.name for item in case.grant.gres} - {GPU},
    "shared_gpus_still_booked": lambda case: tuple(
        sorted(_booked_as_shared(case) & set().union(*_held_by_each(case, SHARES_OF_A_GPU)))
    ),
    "may_have_left_the_node": _may_have_left_it,
    "was_suspended": lambda case: bool(case.fault and case.part and case.part.allocation.was_suspended),
    "cpus_of_resumed_jobs": _cpus_of_resumed_jobs,
    "least_expected": lambda case: _expected(case, 0),
    "most_expected": lambda case: _expected(case, 1),
    "cpus_of_that_node": lambda case: case.cluster.node(case.fault.claim.node).total_cpus if case.fault else 0,
    "shared_it_first": _shared_it_first,
    "jobs_that_share_it": lambda case: _holders(case, SHARES_OF_A_GPU),
    "jobs_that_hold_it_whole": lambda case: _holders(case, (GPU,)),
}
