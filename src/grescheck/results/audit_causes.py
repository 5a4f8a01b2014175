"""Groups an audit's findings by their cause."""

from __future__ import annotations

import csv
import io
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from grescheck.defects.facts import job_of
from grescheck.jobs.work import Work
from grescheck.model import hostlist
from grescheck.model.plural import counted
from grescheck.model.recorded import Accounted
from grescheck.results.audit_record import Group
from grescheck.results.record import Finding, JobRecord, Result
from grescheck.results.verdicts import Assessor
from grescheck.rules.claims import Code, Span
from grescheck.rules.judge import Violation

_EXAMPLES = 2  # of each cause, in a check's result
_MOST_JOB_IDS = 100
_SINGULAR = {"hold": "holds", "have": "has", "are": "is", "book": "books", "show": "shows", "had": "had"}

# Each completes "14 jobs on 3 nodes ...". {more} is "more" or "fewer", as the claim has it.
_OF_JOBS = {
    (Code.MEMORY_WITHIN_NODE, Code.MEMORY_CAPACITY): "hold more memory than exists",
    (Code.GRES_COUNT, Code.GPU_COUNT): "hold {more} GPUs or other GRES than the request gives",
    (Code.UNREQUESTED_GPUS,): "hold GPUs that were not requested",
    (Code.GRES_CAPACITY, Code.INDEX_CAPACITY, Code.DISTINCT_GPUS, Code.SHARE_CAPACITY): "hold GRES that do not exist",
    (Code.CPU_CAPACITY, Code.CORE_CAPACITY): "hold CPUs that do not exist",
    (Code.JOBS_ON_GPU,): "hold a GPU that was given out twice",
    (Code.JOBS_ON_CORE,): "hold a core that was given out twice",
    (Code.CPUS_FOR_GPUS, Code.CPUS_FOR_TASKS): "hold fewer CPUs than the request gives",
    (Code.MOST_CPUS_ON_NODE, Code.MOST_CPUS_IN_ALL): "hold more CPUs than the request needs",
    (Code.CPU_SOCKETS,): "hold CPUs that are not beside the GPUs",
    (Code.NODE_MEMORY, Code.MEMORY_OF_ONE_CPU): "hold other memory than the request gives",
    (Code.MAX_MEM_PER_NODE,): "hold more memory than MaxMemPerNode allows",
    (Code.MAX_MEM_PER_CPU,): "hold more memory than MaxMemPerCPU allows",
    (
        Code.TRES_MEMORY,
        Code.TRES_COUNT,
        Code.NUM_CPUS,
        Code.NODE_LINES,
    ): "show totals that the per-node lines contradict",
    (Code.NAMED_NODES, Code.BARRED_NODES): "are not where --nodelist and --exclude say",
    (Code.ACCOUNTED_TRES,): "had other resources than ReqTRES gives",
    (Code.ACCOUNTED_CAPACITY,): "had more than exists",
}
# Each completes "3 nodes ...".
_OF_NODES = {
    (Code.BOOKED_GRES, Code.BOOKED_INDEXES, Code.BOOKED_SHARES): "book other GRES than the jobs there hold",
    (Code.BOOKED_MEMORY,): "book other memory than the jobs there hold",
    (Code.BOOKED_CPUS,): "book other CPUs than the jobs there hold",
}
_PHRASES = {code: phrase for codes, phrase in {**_OF_JOBS, **_OF_NODES}.items() for code in codes}


class _Member(NamedTuple):
    finding: Finding
    job_ids: tuple[int, ...]
    nodes: tuple[str, ...]


class Causes:
    def __init__(self, assessor: Assessor) -> None:
        self._assessor = assessor
        self._groups: dict[tuple[str, str], list[_Member]] = defaultdict(list)

    def assess(self, blank: Result, violations: Iterable[Violation], error: BaseException | None) -> Result:
        """The result has a few findings of each cause, which is all that its verdict depends on."""
        examples: dict[tuple[str, str], list[Violation]] = defaultdict(list)
        for violation in violations:
            [finding] = self._assessor.assess(blank, Work(violations=[violation])).findings
            key = (finding.excused_by, _phrase(violation))
            self._groups[key].append(_Member(finding, *_involved(violation)))
            examples[key] += [violation] if len(examples[key]) < _EXAMPLES else []
        shown = [violation for each in examples.values() for violation in each]
        result = self._assessor.assess(blank, Work(violations=shown, error=error))
        records = {record.job_ids: record for record in map(_record, shown) if record}
        return replace(result, jobs=tuple(records.values()))

    def groups(self) -> tuple[Group, ...]:
        """What nothing excuses comes first, and then what concerns the most jobs."""
        found = [_group(excuse, phrase, members) for (excuse, phrase), members in self._groups.items()]
        return tuple(sorted(found, key=lambda each: (bool(each.excused_by), -each.job_count, each.summary)))

    def as_csv(self) -> str:
        table = csv.writer(text := io.StringIO())
        table.writerow(("rule", "excused_by", "jobs", "nodes", "expected", "actual"))
        for finding, job_ids, nodes in (member for members in self._groups.values() for member in members):
            where = nodes[0] if len(nodes) == 1 else hostlist.fold(nodes)
            jobs = " ".join(map(str, job_ids))
            table.writerow((finding.rule, finding.excused_by, jobs, where, finding.expected, finding.actual))
        return text.getvalue()


def _phrase(violation: Violation) -> str:
    claim = violation.claim
    if violation.rule.id == "gpus.exists":
        return _PHRASES[Code.GRES_CAPACITY]
    is_short = isinstance(claim.expected, Span) and claim.actual < claim.expected.least
    return _PHRASES.get(claim.code, f"have broken {violation.rule.id}").format(more="fewer" if is_short else "more")


def _involved(violation: Violation) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """Its jobs and nodes."""
    subject, node = violation.subject, (violation.claim.node,) if violation.claim.node else ()
    if job := job_of(violation):
        return (job.allocation.job_id,), node or job.allocation.node_list
    if isinstance(subject, Accounted):
        return (subject.job_id,), subject.node_list
    return violation.claim.about["jobs"], node


def _record(violation: Violation) -> JobRecord | None:
    if job := job_of(violation):
        job_id, request, raw = job.allocation.job_id, " ".join(job.submission.requests[0].options()), job.allocation.raw
    elif isinstance(ended := violation.subject, Accounted):
        job_id, request, raw = (
            ended.job_id,
            f"ReqTRES={tres_text(ended.requested)}",
            f"AllocTRES={tres_text(ended.allocated)}",
        )
    else:
        return None
    return JobRecord(
        request=request, reproducer=f"grescheck explain {job_id}", behaviour={}, job_ids=(job_id,), raw=raw
    )


def tres_text(tres: dict[str, str]) -> str:
    return ",".join(map("=".join, tres.items()))


def _group(excused_by: str, phrase: str, members: list[_Member]) -> Group:
    job_ids = sorted({job_id for each in members for job_id in each.job_ids})
    nodes = {name for each in members for name in each.nodes}
    is_of_jobs = job_ids and phrase not in _OF_NODES.values()
    subject = f"{counted(len(job_ids), 'job')} on " if is_of_jobs else ""
    verb, _, rest = phrase.partition(" ")
    verb = _SINGULAR[verb] if len(job_ids if is_of_jobs else nodes) == 1 else verb
    first = members[0].finding
    where = [f"job {each}" for each in members[0].job_ids if len(members[0].job_ids) == 1 and is_of_jobs]
    return Group(
        summary=f"{subject}{counted(len(nodes), 'node')} {verb} {rest}",
        excused_by=excused_by,
        rules=tuple(dict.fromkeys(each.finding.rule for each in members)),
        example=f"{' on '.join(filter(None, [*where, first.node]))}: expected {first.expected}; got {first.actual}",
        job_count=len(job_ids),
        job_ids=tuple(job_ids[:_MOST_JOB_IDS]),
        node_count=len(nodes),
        nodes=hostlist.fold(nodes),
    )
