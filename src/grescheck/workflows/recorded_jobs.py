"""Holds somebody's job to the rules that its record can decide."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from msgspec import structs

from grescheck.defects.circumstances import as_known
from grescheck.model import hostlist
from grescheck.model.cluster import Cluster
from grescheck.model.evidence import Allocation
from grescheck.model.gres import count_of
from grescheck.model.job import Job
from grescheck.model.recorded import Recorded
from grescheck.rules.claims import Code
from grescheck.rules.judge import Violation, all_rules
from grescheck.rules.needs import Need
from grescheck.rules.readings import Reading, readings
from grescheck.rules.registry import Rule

NOT_CONS_TRES = "the rules are those of select/cons_tres, which the cluster does not use"
_LOST_ITS_GPUS = "it has ended, and its record may have lost its GPUs when the controller restarted"
UNKNOWN_PLACE = "its partition or one of its nodes is not among those that we read"
NEWER_LIMIT = "the job is outside today's limit or partition, which may be newer than the job"
LOST_HARDWARE = "its node is out of service, and may have lost hardware since the job started"


@dataclass
class Verdicts:
    """Of one job or node. A rule that is in none of the three does not apply to it."""

    kept: list[str] = field(default_factory=list)
    violations: list[Violation] = field(default_factory=list)
    not_judged: dict[str, str] = field(default_factory=dict)  # with the reason
    job: Job | None = None  # on the reading that these are for
    filed_under: dict[str, str] = field(default_factory=dict)  # where a known defect is stated by another rule


@functools.cache
def rules_on_records(judges: type) -> tuple[Rule, ...]:
    """Those that Slurm's records can decide, at least for some jobs."""
    never = {Need.OUR_JOB, Need.SETTINGS_THEN}
    return tuple(rule for rule in all_rules() if rule.judges is judges and never.isdisjoint(rule.needs))


def not_judged_at_all(judges: type, reason: str) -> Verdicts:
    return Verdicts(not_judged=dict.fromkeys((rule.id for rule in rules_on_records(judges)), reason))


def judge_record(record: Recorded, cluster: Cluster, controller_started: int) -> Verdicts:
    """For a job that has nodes, or had."""
    if not cluster.settings.schedules_gpus:
        return not_judged_at_all(Job, NOT_CONS_TRES)
    allocation = record.allocation
    partition = cluster.partition(allocation.partition.partition(",")[0])
    if not partition or any(
        each.name not in cluster.nodes_by_name for each in allocation.nodes or allocation.former_nodes
    ):
        return not_judged_at_all(Job, UNKNOWN_PLACE)
    is_older = _is_older(allocation, controller_started)
    if is_older and not allocation.nodes and record.asked.request.wants_gpus and not count_of(allocation.job_gres):
        return not_judged_at_all(Job, _LOST_ITS_GPUS)
    tried = []
    for reading in readings(record, cluster, partition):
        tried.append(_on_one_reading(reading))
        if not tried[-1].violations:
            return tried[-1]
    return min((_settled(each, is_older, record.asked.was_resized) for each in tried), key=lambda each: each[0])[1]


class LikeJobs:
    """Judges once the jobs that differ only in their ids and times, and in which of several like nodes they have."""

    def __init__(self, cluster: Cluster, controller_started: int) -> None:
        self._cluster, self._started = cluster, controller_started
        kinds: dict[object, int] = {}
        partitions = [hostlist.members(each.nodes) for each in cluster.partitions]
        self._kinds = {
            node.name: kinds.setdefault(
                (structs.replace(node.hardware, name=""), node.in_service, *(node.name in each for each in partitions)),
                len(kinds),
            )
            for node in cluster.nodes
        }
        self._sound: dict[object, Verdicts] = {}

    def judge(self, record: Recorded) -> Verdicts:
        job, request = record.allocation, record.asked.request
        held = [(self._kinds.get(each.name), each.memory, each.gres, each.cpu_ids) for each in job.nodes]
        names = [each.name for each in job.nodes] if request.nodelist or request.exclude else []
        is_older = _is_older(job, self._started)
        totals = (*job.tres.items(), None, *job.requested_tres.items(), job.node_count, job.cpu_count)
        key = (record.asked, job.partition, is_older, *totals, *held, *names)
        if key not in self._sound:
            if (verdicts := judge_record(record, self._cluster, self._started)).violations:
                return verdicts
            self._sound[key] = Verdicts(verdicts.kept, not_judged=verdicts.not_judged)
        return self._sound[key]


def _is_older(job: Allocation, controller_started: int) -> bool:
    return not job.started.isdecimal() or int(job.started) <= controller_started


def _on_one_reading(reading: Reading) -> Verdicts:
    job, found = reading.job, Verdicts(job=reading.job)
    [part], [as_shown] = job.parts, reading.as_shown.parts
    for rule in rules_on_records(Job):
        assert rule.of_a_part
        if reading.lacks and not reading.lacks.isdisjoint(rule.needs):
            if next(rule.of_a_part(as_shown), None):
                found.not_judged[rule.id] = next(need for need in rule.needs if need in reading.lacks).value
        elif claims := list(rule.of_a_part(part)):
            if broken := [Violation(rule, claim, job, part) for claim in claims if not claim.held]:
                found.violations += broken
            else:
                found.kept.append(rule.id)
    return found


def _settled(found: Verdicts, is_older: bool, was_resized: bool) -> tuple[tuple[int, int], Verdicts]:
    """With the known defects found, and the doubtful violations set aside. The numbers rank the readings."""
    assert found.job
    violations, doubts, unexplained = [], {}, 0
    for violation, known in zip(found.violations, _known(found.violations, found.job)):
        if not known and (doubt := _doubt(violation, found.job, is_older, was_resized)):
            doubts[violation.rule.id] = doubt
        else:
            violations.append(known or violation)
            unexplained += not known
    broken = {each.rule.id for each in violations}
    not_judged = {**found.not_judged, **{rule: why for rule, why in doubts.items() if rule not in broken}}
    return (unexplained, len(violations)), replace(found, violations=violations, not_judged=not_judged)


def _known(violations: list[Violation], job: Job) -> Iterable[Violation | None]:
    """Like nodes of a large job are looked into once."""
    grants, seen = {each.name: each for each in job.allocation.nodes}, dict[object, "Violation | None"]()
    for violation in violations:
        claim, grant = violation.claim, grants.get(violation.claim.node)
        held = grant and (grant.cpus, grant.memory, grant.gpu_count, job.cluster.node(grant.name).shape)
        key = (violation.rule.id, claim.code, repr(claim.expected), repr(claim.actual), held)
        if key not in seen:
            seen[key] = as_known(violation, job)
        yield (known := seen[key]) and replace(known, claim=claim)


def _doubt(violation: Violation, job: Job, is_older: bool, was_resized: bool) -> str:
    """What an administrator may have changed under the job. `is_older`: than the controller's last start."""
    claim, record = violation.claim, job.allocation
    if claim.code in (Code.MAX_MEM_PER_NODE, Code.MAX_MEM_PER_CPU):
        return NEWER_LIMIT
    if claim.code is Code.BARRED_NODES and hostlist.members(job.request.exclude or "").isdisjoint(claim.actual):
        return NEWER_LIMIT
    if was_resized and claim.code is Code.NODE_MEMORY and claim.actual < min(each.size for each in claim.expected):
        return Need.FIRST_SIZE.value  # from 26.05, a running job can give up memory
    had_a_split = job.request.in_total or job.request.per_task  # a known defect may show only with all of its nodes
    if was_resized and (claim.code is Code.TRES_COUNT or (claim.code is Code.CPUS_FOR_GPUS and had_a_split)):
        return Need.FIRST_SIZE.value
    is_about_size = violation.rule.id in ("gpus.exists", "memory.exists")
    if is_about_size and not job.cluster.node(claim.node).in_service:
        return LOST_HARDWARE
    is_untracked = (claim.code is Code.TRES_COUNT and not claim.actual) or (
        claim.code in (Code.NODE_MEMORY, Code.TRES_MEMORY) and not any(each.memory for each in record.nodes)
    )
    return Need.SETTINGS_THEN.value if is_older and is_untracked else ""
