"""Gives a known defect's formulas the facts of a violation. A file that names any other fact does not load."""

from __future__ import annotations

from typing import Any, Callable

from grescheck.defects.case import Case, NodeFault
from grescheck.defects.history_facts import OF_A_HISTORY
from grescheck.defects.job_facts import OF_A_JOB
from grescheck.defects.occasion import Occasion
from grescheck.model.job import Job
from grescheck.model.snapshot import Snapshot
from grescheck.model.upgrade import Upgrade
from grescheck.rules.claims import Claim
from grescheck.rules.judge import Violation


def _lost_gpus(upgrade: Upgrade) -> int:
    return sum(
        before.gpu_count
        for job_id, before in upgrade.before.items()
        if (after := upgrade.after.get(job_id)) and after.nodes and not after.nodes[0].gpu_indexes
    )


OF_AN_UPGRADE: dict[str, Callable[[Upgrade], object]] = {
    "jobs_name_a_type": lambda upgrade: upgrade.typed,
    "lost_gpus": _lost_gpus,
    "installed_gpus": lambda upgrade: upgrade.cluster.node(upgrade.node_at_the_end.name).gpu_count,
}

OF_AN_ASSERTION: dict[str, Callable[[Claim], object]] = {
    "subject": lambda claim: claim.about.get("subject"),
    "expected": lambda claim: claim.expected,
}


class Facts:
    """Works a fact out only when a formula gets to it. A history's own facts come before those of its job."""

    def __init__(self, about: Case | Upgrade | Claim | None, occasion: Occasion | None = None) -> None:
        self._about, self._occasion = about, occasion

    def __getitem__(self, name: str) -> Any:
        about = self._about
        if self._occasion and name in OF_A_HISTORY:
            return OF_A_HISTORY[name](self._occasion)
        if about is None:
            return 0
        if isinstance(about, Claim):
            return OF_AN_ASSERTION[name](about)
        return OF_A_JOB[name](about) if isinstance(about, Case) else OF_AN_UPGRADE[name](about)

    def on_each_node(self) -> list[Facts]:
        case = self._about
        return (
            [Facts(Case(case.job, case.part, each.name, about=case.about)) for each in case.grants]
            if isinstance(case, Case)
            else []
        )


def job_of(violation: Violation) -> Job | None:
    return violation.subject if isinstance(violation.subject, Job) else violation.job


def facts_of(violation: Violation, of_a_history: bool = False) -> Facts | None:
    case = _case_of(violation)
    if of_a_history:
        job_id = violation.subject.allocation.job_id if isinstance(violation.subject, Job) else 0
        return Facts(case, Occasion(violation.event, violation.claim, job_id)) if violation.event else None
    if case:
        return Facts(case)
    return Facts(violation.subject) if isinstance(violation.subject, Upgrade) else None


def _case_of(violation: Violation) -> Case | None:
    if not (job := job_of(violation)):
        return None
    on_the_node = (part for part in job.parts if violation.claim.node in part.allocation.node_list)
    part = violation.part or next(on_the_node, None) or next(iter(job.parts), None)
    fault = NodeFault(violation.claim, violation.subject) if isinstance(violation.subject, Snapshot) else None
    return Case(job, part, violation.claim.node, fault, violation.claim.about)
