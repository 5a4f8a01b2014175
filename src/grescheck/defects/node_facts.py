"""The facts about a node's other jobs and its books. They count as 0 unless the broken rule is one on a snapshot."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Callable

from grescheck.defects.case import Case
from grescheck.model.gres import GPU, SHARES_OF_A_GPU, Gres, parse_gres


def _indexes(items: Iterable[Gres], names: tuple[str, ...] = SHARES_OF_A_GPU) -> set[int]:
    return {index for item in items if item.name in names for index in item.indexes}


def _booked_as_shared(case: Case) -> set[int]:
    nodes = case.fault.snapshot.nodes if case.fault else ()
    return _indexes(item for node in nodes if node.name == case.grant.name for item in parse_gres(node.used_gres))


def _held_by_each(case: Case, names: tuple[str, ...]) -> list[set[int]]:
    holdings = case.fault.snapshot.holdings_on(case.grant.name) if case.fault else ()
    named = case.fault.claim.about["jobs"] if case.fault else ()
    return [_indexes(each.grant.gres, names) for each in holdings if each.job.job_id in named]


def _subject(case: Case) -> object:
    return case.fault and case.fault.claim.about.get("subject")


def _holders(case: Case, names: tuple[str, ...]) -> int:
    """Of the GPU that the claim is about, if the job has shares of it."""
    gpu = _subject(case)
    return sum(gpu in held for held in _held_by_each(case, names)) if gpu in _indexes(case.grant.gres) else 0


def _shared_it_first(case: Case) -> bool:
    holdings = case.fault.snapshot.holdings_on(case.grant.name) if case.fault else ()
    whole = [each.job.started for each in holdings if _subject(case) in each.grant.gpu_indexes]
    return bool(case.part and whole) and case.job.allocation.started <= min(whole)


OF_A_NODE: dict[str, Callable[[Case], object]] = {
    "its_shared_gpu_is_not_booked": lambda case: bool(
        case.fault and _indexes(case.grant.gres) - _booked_as_shared(case)
    ),
    "is_about_its_shares": lambda case: _subject(case) in {item.name for item in case.grant.gres} - {GPU},
    "shared_gpus_still_booked": lambda case: tuple(
        sorted(_booked_as_shared(case) & set().union(*_held_by_each(case, SHARES_OF_A_GPU)))
    ),
    "shared_it_first": _shared_it_first,
    "jobs_that_share_it": lambda case: _holders(case, SHARES_OF_A_GPU),
    "jobs_that_hold_it_whole": lambda case: _holders(case, (GPU,)),
}
