"""The answer to a ticket: what a job asked for, what it got or waits for, and why."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from grescheck.defects.entries import explaining
from grescheck.defects.shipped import known_defects
from grescheck.jobs.work import Work
from grescheck.model import hostlist
from grescheck.model.cluster import Cluster, Partition
from grescheck.model.evidence import NodeGrant, Outcome
from grescheck.model.plural import counted
from grescheck.model.policy import Policy
from grescheck.model.recorded import Accounted, Recorded
from grescheck.model.request import Request
from grescheck.results.account import labelled
from grescheck.results.audit_causes import tres_text
from grescheck.results.reasons import in_plain_words
from grescheck.results.record import Result, Verdict
from grescheck.results.text import finding_lines
from grescheck.results.verdicts import Assessor
from grescheck.rules.influences import influences, influences_on_totals
from grescheck.rules.judge import Violation
from grescheck.rules.readings import job_with, plain_request
from grescheck.rules.registry import RULES
from grescheck.rules.short_now import short_now
from grescheck.rules.waiting import pending_request, prospect
from grescheck.rules.wording import listed
from grescheck.workflows.explain import Explained
from grescheck.workflows.recorded_jobs import Verdicts

_MOST_FINDINGS = 12


def explanation(job: Explained, cluster: Cluster, policy: Policy, assessor: Assessor) -> Iterator[str]:
    record = job.record
    state, partition = (
        (record.state, record.partition)
        if isinstance(record, Accounted)
        else (record.allocation.state, record.allocation.partition)
    )
    yield f"job {record.name}: {state} in partition {partition}"
    if isinstance(record, Accounted):
        yield from _accounted(record)
    elif job.is_waiting:
        yield from _waiting(record, cluster)
    else:
        yield from _started(record, job.verdicts, cluster, policy)
    yield from labelled("note", job.notes)
    yield from _verdicts(job.verdicts, assessor)


def _options(request: Request) -> str:
    return " ".join(request.but(partition=None).options())


def _accounted(job: Accounted) -> Iterator[str]:
    yield from labelled("asked", [tres_text(job.requested)])
    has_run = job.allocated and job.node_list
    yield from labelled(
        "got",
        [f"{tres_text(job.allocated)} on {hostlist.fold(job.node_list)}" if has_run else "nothing: it has not started"],
    )
    partition = job.cluster.partition(job.partition.partition(",")[0])
    if has_run and partition:
        yield from labelled("because", influences_on_totals(job, partition))
    yield from labelled(
        "note", ["only the accounting database shows it, which keeps totals: no options, and not what each node gave"]
    )


def _started(record: Recorded, verdicts: Verdicts, cluster: Cluster, policy: Policy) -> Iterator[str]:
    job, allocation = verdicts.job, record.allocation
    partition = cluster.partition(allocation.partition.partition(",")[0]) or Partition(name=allocation.partition)
    yield from labelled("asked", [_options(job.request if job else plain_request(record, cluster, partition))])
    grants = allocation.nodes or allocation.former_nodes
    if not grants:
        yield from labelled("got", ["nothing: it never started"])
        return
    has_split = job and "gpus.exists" not in verdicts.not_judged
    alike = defaultdict(list)
    for grant in job.allocation.nodes if job and has_split else grants:
        alike[_held(grant, shows_gres=bool(allocation.nodes or has_split))].append(grant.name)
    lines = [f"{hostlist.fold(names)}: {held}" for held, names in alike.items()]
    gres = ", ".join(str(item) for item in allocation.job_gres if item.count)
    yield from labelled("got", [*lines, f"in all: {tres_text(allocation.tres)}{gres and f'; {gres}'}"])
    reasons = influences(job.parts[0], record.asked, policy) if job else []
    reasons += ["it was resized after it started"] if record.asked.was_resized else []
    yield from labelled("because", reasons or ["no default or limit of the site shows in what it got"])


def _held(grant: NodeGrant, shows_gres: bool) -> str:
    gres = [
        f"{item} at index {listed(item.indexes)}" if item.indexes else str(item) for item in grant.gres if item.count
    ]
    return ", ".join([counted(grant.cpus, "CPU"), f"{grant.memory}M", *(gres or ["no GRES"] if shows_gres else [])])


def _waiting(record: Recorded, cluster: Cluster) -> Iterator[str]:
    reason = record.allocation.reason
    words, stays = in_plain_words(reason)
    partitions = list(filter(None, map(cluster.partition, record.allocation.partition.split(","))))
    requests = [pending_request(record, cluster, partition) for partition in partitions]
    yield from labelled("asked", [_options(requests[0] if requests else record.asked.request)])
    yield from labelled("reason", [f"{reason.replace('_', ' ')}: {words}"])
    for partition, request in zip(partitions, requests):
        yield from [f"in partition {partition.name}"] if len(partitions) > 1 else []
        yield from _prospects(record, request, cluster, partition, stays)


def _prospects(record: Recorded, shown: Request, cluster: Cluster, partition: Partition, stays: bool) -> Iterator[str]:
    can_run, why, request, nodes = prospect(shown, cluster, partition)
    answer = {True: "it can run", False: "it can never run", None: "it may be able to run"}[can_run]
    if stays and can_run is not False:
        answer = f"not until that reason is removed, since waiting does not help. By its size, {answer}"
    yield from labelled("ever", [f"{answer}: {why}"])
    is_free = False
    if can_run is not False:
        is_free, lines = short_now(request, nodes, cluster, partition)
        yield from labelled("now", lines)
    if is_free or can_run is False:
        stuck, rule = job_with(shown, record.allocation, cluster, Outcome.STUCK), RULES["admission.decides"]
        for _, claim in rule.claims(stuck) if len(record.allocation.partition.split(",")) == 1 else ():
            if defect := explaining(known_defects(), Violation(rule, claim, stuck, None)):
                lines = [f"if it stays pending, known defect {defect.id} may be why: {defect.title}"]
                yield from labelled("note", [*lines, f"workaround: {defect.workaround}"])


def _verdicts(verdicts: Verdicts, assessor: Assessor) -> Iterator[str]:
    result = assessor.assess(Result(id="explain", verdict=Verdict.PASS), Work(violations=verdicts.violations))
    yield from [""] if verdicts.kept or verdicts.not_judged or result.findings else []
    yield from (f"pass      {rule:26} {RULES[rule].promise}" for rule in verdicts.kept)
    yield from (f"unjudged  {rule:26} {why}" for rule, why in verdicts.not_judged.items())
    for finding in sorted(result.findings, key=lambda each: bool(each.excused_by))[:_MOST_FINDINGS]:
        yield f"{'KNOWN' if finding.excused_by else 'FAIL':9} {finding.rule:26} {finding.promise}  [{finding.source}]"
        yield from (f"        {line}" for line in finding_lines(finding))
    if rest := len(result.findings[_MOST_FINDINGS:]):
        yield f"... and {rest:,} more"
