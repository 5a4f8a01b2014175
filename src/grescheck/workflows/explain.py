"""Finds one job in the controller or else in the accounting database, and judges it as an audit would."""

from __future__ import annotations

import dataclasses
import re
from dataclasses import dataclass, field

from grescheck.errors import Cause, NoEvidence, NotUnderstood
from grescheck.jobs.blame import Blame, blame
from grescheck.jobs.bookkeeping import described
from grescheck.model.evidence import Allocation
from grescheck.model.recorded import Accounted, Recorded
from grescheck.model.snapshot import Snapshot
from grescheck.model.states import JobState
from grescheck.slurm.accounted import accounted_job
from grescheck.slurm.asked import recorded
from grescheck.slurm.discovery import controller_started
from grescheck.slurm.fields import records
from grescheck.slurm.free_text import show_requests
from grescheck.slurm.jobrecord import parse_job
from grescheck.slurm.records import first_line, with_counted_cpus
from grescheck.slurm.snapshot import SHOW_JOBS, read_snapshot_of
from grescheck.target.base import Target
from grescheck.workflows.accounted_jobs import judge_accounted
from grescheck.workflows.audit import with_resizing
from grescheck.workflows.audited_nodes import NodeVerdicts, judge_nodes
from grescheck.workflows.recorded_jobs import Verdicts, judge_record

_UNKNOWN_JOB = re.compile("Invalid job id|not found|No jobs in the system", re.IGNORECASE)
_WAITS = re.compile("PENDING|REQUEUE|RESV_DEL_HOLD|SPECIAL_EXIT")  # Slurm shows some flags in place of PENDING


@dataclass
class Explained:
    """A job, an array element or a heterogeneous component."""

    record: Recorded | Accounted
    verdicts: Verdicts = field(default_factory=Verdicts)  # empty for one that has not started
    notes: list[str] = field(default_factory=list)

    @property
    def is_waiting(self) -> bool:
        return isinstance(self.record, Recorded) and bool(_WAITS.match(self.record.allocation.state))


def explained(target: Target, name: str) -> list[Explained]:
    cluster, client, patiently = target.scope.cluster, target.client, target.connection.patiently
    found = [Explained(each) for each in patiently(lambda: _in_the_controller(target, name))]
    started = patiently(lambda: controller_started(client))
    is_forgotten = False
    for each in (each for each in found if not each.is_waiting):
        assert isinstance(each.record, Recorded)
        job = each.record.allocation
        if job.nodes or job.former_nodes:
            each.verdicts = judge_record(each.record, cluster, started)
        is_forgotten |= bool(job.node_list) and not (job.nodes or job.former_nodes)
    if found and not is_forgotten:
        _add_its_nodes(found, target)
        return found
    jobs, problems = accounted_job(client, cluster, name) if cluster.settings.accounting else ([], [])
    if problems or not jobs:
        raise NoEvidence(problems[0] if problems else _cannot_be_seen(target, name), Cause.UNDECIDABLE)
    return [
        Explained(job, judge_accounted(job, started) if job.allocated and job.node_list else Verdicts())
        for job in with_resizing(target, jobs)
    ]


def _cannot_be_seen(target: Target, name: str) -> str:
    has_database = target.scope.cluster.settings.accounting
    where = (
        "nor has the accounting database"
        if has_database
        else "which forgets a job after MinJobAge, and there is no accounting database"
    )
    hidden = "" if target.sees_all_jobs else ". PrivateData=jobs hides other users' jobs"
    return f"job {name} cannot be seen: the controller has no record of it, {where}{hidden}"


def _in_the_controller(target: Target, name: str) -> list[Recorded]:
    try:
        text = show_requests(target.client, *SHOW_JOBS, name)
        found = [recorded(_whole(parse_job(each), target), each) for each in records(text, "JobId")]
    except NoEvidence as error:
        if error.cause is Cause.COMMAND_FAILED and _UNKNOWN_JOB.search(error.said):
            return []
        raise
    except NotUnderstood as error:
        if "JobId=" not in text and _UNKNOWN_JOB.search(text):
            return []
        raise NoEvidence(f"job {name}: {first_line(error)}", Cause.UNDECIDABLE) from error
    return sorted(found, key=lambda each: (len(each.name), each.name))


def _whole(job: Allocation, target: Target) -> Allocation:
    """A completing job's record counts only the nodes and CPUs that it has yet to give back."""
    job = with_counted_cpus(job, target.scope.cluster)
    if job.state is not JobState.COMPLETING or not job.former_nodes:
        return job
    names = tuple(each.name for each in job.former_nodes)
    return dataclasses.replace(job, nodes=(), node_list=names, node_count=len(names), cpu_count=job.tres_count("cpu"))


def _add_its_nodes(found: list[Explained], target: Target) -> None:
    """The snapshot rules, on the nodes that it holds now."""
    running = {
        each.record.allocation.job_id: (each, [node.name for node in each.record.allocation.nodes])
        for each in found
        if isinstance(each.record, Recorded) and each.verdicts.job and each.record.allocation.nodes
    }
    if not (names := {name for _, nodes in running.values() for name in nodes}):
        return

    def read(_: object = None) -> Snapshot:
        return target.connection.patiently(
            lambda: read_snapshot_of(target.client, target.scope.cluster, target.sees_all_jobs, names)
        )

    by_node = judge_nodes(
        read(), names, (), read, lambda job_id: running[job_id][0].verdicts.job if job_id in running else None
    )
    for job_id, (each, nodes) in running.items():
        _merge(each, job_id, [by_node[name] for name in nodes if name in by_node])


def _merge(job: Explained, job_id: int, nodes: list[NodeVerdicts]) -> None:
    """What is wrong on one of its nodes is only a note, unless the job has a part in it."""
    own, touched = job.verdicts, set()
    for node in nodes:
        own.not_judged.update(node.not_judged)
        for violation in node.violations:
            assert isinstance(violation.subject, Snapshot)
            touched.add(violation.rule.id)
            if blame(violation.claim, violation.subject, job_id, None, set()) is Blame.NOT_SHOWN:
                job.notes.append(
                    f"{violation.rule.id} is broken, and not shown to be this job's doing: {described(violation.claim)}"
                )
            else:
                own.violations.append(violation)
    own.not_judged = {rule: why for rule, why in own.not_judged.items() if rule not in touched}
    own.kept += sorted({rule for node in nodes for rule in node.kept} - touched - own.not_judged.keys())
