"""Judges the jobs and nodes that a cluster already has. The number of queries does not depend on how many there are."""

from __future__ import annotations

import dataclasses
import functools
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Callable

from grescheck.errors import Cause, NoEvidence, NotApplicable, UsageError
from grescheck.model import hostlist
from grescheck.model.cluster import Cluster
from grescheck.model.job import Job
from grescheck.model.recorded import Accounted, Recorded
from grescheck.model.scope import choose_partition
from grescheck.model.site import Submit
from grescheck.model.snapshot import Snapshot
from grescheck.model.states import JobState
from grescheck.rules.judge import Violation
from grescheck.slurm.accounted import ended_jobs, resized_among
from grescheck.slurm.discovery import controller_started
from grescheck.slurm.records import Records, first_line, read_records
from grescheck.target.base import Target
from grescheck.workflows.accounted_jobs import judge_accounted
from grescheck.workflows.audited_nodes import NodeVerdicts, judge_nodes
from grescheck.workflows.recorded_jobs import NOT_CONS_TRES, LikeJobs, Verdicts, judge_record

_HAS_STARTED = (JobState.RUNNING, JobState.SUSPENDED, JobState.STOPPED)


@dataclass
class Tally:
    """What one rule found."""

    kept: int = 0
    broken: int = 0  # jobs or nodes
    violations: list[Violation] = field(default_factory=list)
    not_judged: Counter[str] = field(default_factory=Counter)  # by the reason
    undecided: list[str] = field(default_factory=list)


class Tallies:
    """Of running jobs, of nodes, or of ended jobs."""

    def __init__(self) -> None:
        self.by_rule: dict[str, Tally] = defaultdict(Tally)
        self.problem: NoEvidence | None = None  # why not all could be read

    def add(self, verdicts: Verdicts) -> None:
        for rule in verdicts.kept:
            self.by_rule[rule].kept += 1
        for rule, reason in verdicts.not_judged.items():
            self.by_rule[rule].not_judged[reason] += 1
        rules = [verdicts.filed_under.get(each.rule.id, each.rule.id) for each in verdicts.violations]
        for rule, violation in zip(rules, verdicts.violations):
            self.by_rule[rule].violations.append(violation)
        for rule in set(rules):
            self.by_rule[rule].broken += 1
        for rule, fault in verdicts.undecided.items() if isinstance(verdicts, NodeVerdicts) else ():
            self.by_rule[rule].undecided.append(fault)


@dataclass
class Audit:
    """The `audit` fixture."""

    running: Tallies = field(default_factory=Tallies)
    nodes: Tallies = field(default_factory=Tallies)
    ended: Tallies = field(default_factory=Tallies)
    unreadable: list[str] = field(default_factory=list)  # what is wrong with each odd record
    changing: int = 0  # the jobs that started or ended while we read


def audit(target: Target, since: int | None) -> Audit:
    cluster, connection = target.scope.cluster, target.connection
    if since is not None and not cluster.settings.accounting:
        raise UsageError("--since reads the accounting database, and this cluster has none")
    if not cluster.settings.schedules_gpus:
        raise NotApplicable(NOT_CONS_TRES)
    partitions, names = _chosen(cluster, target.options.submit)

    def is_chosen(partition: str, nodes: Iterable[str]) -> bool:
        is_listed = not target.options.submit.nodelist or not names.isdisjoint(nodes)
        return is_listed and (not partitions or partition.partition(",")[0] in partitions)

    found, now = Audit(unreadable=list(target.unreadable_nodes)), int(time.time())
    records = connection.patiently(lambda: read_records(connection.client, cluster, target.sees_all_jobs))
    started = connection.patiently(lambda: controller_started(connection.client))
    is_whole = len(names) == len(cluster.nodes)
    found.unreadable += [
        why for each, why in records.unreadable.items() if is_whole or not names.isdisjoint(each.nodes)
    ]
    found.changing = sum(not names.isdisjoint(each.nodes) for each in records.missed)
    judge = LikeJobs(cluster, started).judge
    for record in (each for each in records.jobs if is_chosen(each.allocation.partition, each.allocation.node_list)):
        if record.allocation.state in _HAS_STARTED:
            _add(found, found.running, record, functools.partial(judge, record))
        else:
            found.changing += 1
    try:
        for verdicts in examine_nodes(target, records, names, started).values():
            found.nodes.add(verdicts)
    except NoEvidence as error:
        found.nodes.problem = error
    try:
        if since is not None:
            _add_ended(found, target, (since, now), started, is_chosen)
    except NoEvidence as error:
        found.ended.problem = error
    return found


def examine_nodes(target: Target, records: Records, names: Collection[str], started: int) -> dict[str, NodeVerdicts]:
    connection, first = target.connection, records.snapshot
    by_id = {each.allocation.job_id: each for each in records.jobs}

    def read_again(chosen: Collection[str]) -> Snapshot:
        again = connection.patiently(
            lambda: read_records(connection.client, first.cluster, first.sees_all_jobs, chosen)
        )
        by_id.update({each.allocation.job_id: each for each in again.jobs})  # a known defect may be a new job's
        job_of.cache_clear()
        return again.snapshot

    @functools.cache
    def job_of(job_id: int) -> Job | None:
        return judge_record(by_id[job_id], first.cluster, started).job if job_id in by_id else None

    unreadable = {name for listing in records.unreadable for name in listing.nodes}
    return dict(judge_nodes(first, names, unreadable, read_again, job_of))


def _add(found: Audit, tallies: Tallies, record: Recorded | Accounted, judged: Callable[[], Verdicts]) -> None:
    try:
        tallies.add(judged())
    except (ArithmeticError, LookupError, ValueError) as error:  # values that no rule was written for
        found.unreadable.append(f"job {record.name}: cannot judge its record: {first_line(error)}")


def _add_ended(
    found: Audit, target: Target, span: tuple[int, int], started: int, is_chosen: Callable[[str, Iterable[str]], bool]
) -> None:
    for page, problems in ended_jobs(target.client, target.scope.cluster, *span):
        found.unreadable += problems
        jobs = [job for job in page if job.allocated and job.node_list and is_chosen(job.partition, job.node_list)]
        for job in with_resizing(target, jobs):
            _add(found, found.ended, job, functools.partial(judge_accounted, job, started))


def with_resizing(target: Target, jobs: list[Accounted]) -> list[Accounted]:
    """Asks only about those that got less than they asked for."""
    short = [job.job_id for job in jobs if any(asked > got for asked, got in map(job.amounts, _sizes(job)))]
    # A job that is resized in the second of its start keeps no earlier record.
    resized = resized_among(target.client, short) | {
        job.job_id for job in jobs if job.amounts("node")[0] > len(job.node_list)
    }
    return [dataclasses.replace(job, was_resized=True) if job.job_id in resized else job for job in jobs]


def _sizes(job: Accounted) -> list[str]:
    return [name for name in job.requested if name in ("cpu", "mem", "node") or name.startswith("gres/gpu")]


def _chosen(cluster: Cluster, submit: Submit) -> tuple[list[str], frozenset[str]]:
    """The partitions of --partition, and the nodes within both it and --nodelist."""
    listed, known = hostlist.members(submit.nodelist), frozenset(cluster.nodes_by_name)
    if unknown := listed - known:
        raise UsageError(f"--nodelist: the cluster has no node {hostlist.fold(unknown)}")
    partitions = [choose_partition(cluster, Submit(partition=name)) for name in submit.partition.split(",") if name]
    members = known.intersection(name for each in partitions for name in hostlist.expand(each.nodes))
    names = (listed or known) & (members if partitions else known)
    if not names:
        raise NoEvidence("no node is within both --partition and --nodelist", Cause.NODES_UNAVAILABLE)
    return [each.name for each in partitions], names
