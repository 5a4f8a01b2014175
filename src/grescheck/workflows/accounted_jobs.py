"""Holds a job from the accounting database to the rules that its totals can decide."""

from __future__ import annotations

from collections.abc import Iterator

from grescheck.defects.circumstances import as_known
from grescheck.model.cluster import Partition
from grescheck.model.evidence import Allocation, NodeGrant
from grescheck.model.gres import GPU, Gres
from grescheck.model.job import Job
from grescheck.model.recorded import Accounted
from grescheck.model.request import Request
from grescheck.model.states import JobState
from grescheck.rules.claims import Code
from grescheck.rules.judge import Violation
from grescheck.rules.needs import Need
from grescheck.rules.readings import job_with
from grescheck.rules.registry import RULES
from grescheck.workflows.recorded_jobs import UNKNOWN_PLACE, Verdicts, not_judged_at_all, rules_on_records

_GPUS = f"gres/{GPU}"
_STALE_REQUEST = "the job may have been updated while it waited, which the memory in ReqTRES does not follow"
_DEFAULT_IN_REQUEST = "ReqTRES seems to show another default, where DefMemPerGPU or --mem-per-gpu applied"


def judge_accounted(job: Accounted, controller_started: int) -> Verdicts:
    """For one that had nodes."""
    partition = job.cluster.partition(job.partition.partition(",")[0])
    if not partition or any(name not in job.cluster.nodes_by_name for name in job.node_list):
        return not_judged_at_all(Accounted, UNKNOWN_PLACE)
    found = Verdicts()
    for rule in rules_on_records(Accounted):
        claims = [claim for _, claim in rule.claims(job)]
        broken = [Violation(rule, claim, job, None) for claim in claims if not claim.held]
        known = [_as_known(each, job, partition) for each in broken]
        if claims and job.was_resized and Need.FIRST_SIZE in rule.needs:
            found.not_judged[rule.id] = Need.FIRST_SIZE.value
        elif broken and Need.ALL_GPUS_IN_TRES in rule.needs and len({bool(n.gpu_types) for n in job.nodes}) > 1:
            found.not_judged[rule.id] = Need.ALL_GPUS_IN_TRES.value
        elif broken and not any(known) and (doubt := _doubt(broken[0], job, partition, controller_started)):
            found.not_judged[rule.id] = doubt
        elif broken:
            found.violations += [better or each for each, better in zip(broken, known)]
            found.filed_under.update({each.rule.id: rule.id for each in known if each})
        elif claims:
            found.kept.append(rule.id)
    return found


def _doubt(violation: Violation, job: Accounted, partition: Partition, controller_started: int) -> str:
    if violation.claim.code is Code.ACCOUNTED_CAPACITY:
        is_as_then = job.started > controller_started and all(node.in_service for node in job.nodes)
        return "" if is_as_then else Need.SETTINGS_THEN.value
    if violation.claim.about["tres"] == "mem" and _shows_a_default(job, partition):
        return _DEFAULT_IN_REQUEST
    return _STALE_REQUEST if violation.claim.about["tres"] == "mem" and _may_be_stale(job) else ""


def _may_be_stale(job: Accounted) -> bool:
    """Whether the memory in ReqTRES is the same amount for another number of nodes, CPUs or GPUs."""
    asked, got = job.amounts("mem")
    counts = (job.amounts(name)[1] for name in ("node", "cpu", _GPUS))
    return any(count and got and not got % count and not asked % (got // count) for count in counts)


def _shows_a_default(job: Accounted, partition: Partition) -> bool:
    """Before 25.05, ReqTRES does not follow DefMemPerGPU. In 20.11 it does not follow --mem-per-gpu either."""
    (asked, got), gpus = job.amounts("mem"), job.amounts(_GPUS)[1]
    cpus, nodes = job.amounts("cpu")[0], job.amounts("node")[0]
    levels = (partition, job.cluster.settings)
    defaults = {each.def_mem_per_cpu * cpus for each in levels} | {each.def_mem_per_node * nodes for each in levels}
    defaults |= {group[0].usable_memory * nodes for group in job.cluster.shapes_of(partition)}
    may_have_gpus = gpus or (
        _GPUS not in job.cluster.settings.accounting_storage_tres and any(n.gpus for n in job.nodes)
    )
    is_per_gpu = any(each.def_mem_per_gpu and each.def_mem_per_gpu * gpus == got for each in levels)
    return is_per_gpu or bool(may_have_gpus and asked in defaults and not got % (gpus or 1))


def _as_known(violation: Violation, job: Accounted, partition: Partition) -> Violation | None:
    """The known defects speak of the rules on running jobs, so those are tried on a job with the same totals."""
    tres = violation.claim.about["tres"]
    rule = RULES["memory.exists" if tres == "mem" else "gpus.total"]
    is_comparable = tres.startswith(_GPUS) or (tres == "mem" and violation.claim.code is Code.ACCOUNTED_CAPACITY)
    for alike in _with_the_same_totals(job, partition) if is_comparable else ():
        broken = (Violation(rule, claim, alike, part) for part, claim in rule.claims(alike) if not claim.held)
        if known := next(filter(None, (as_known(each, alike) for each in broken)), None):
            return known
    return None


def _with_the_same_totals(job: Accounted, partition: Partition) -> Iterator[Job]:
    (asked, gpus), memory, count = job.amounts(_GPUS), job.amounts("mem")[1], len(job.node_list)
    if not (asked and gpus):
        return
    grants = []
    for at, name in enumerate(job.node_list):
        share = (gpus + at) // count
        grants.append(
            NodeGrant(name, job.amounts("cpu")[1] // count, memory * share // gpus, (Gres(GPU, count=share),))
        )
    counts = (count, job.amounts("cpu")[1], None)
    record = Allocation(
        job.job_id,
        JobState.COMPLETED,
        "",
        partition.name,
        *counts,
        job.allocated,
        job.requested,
        tuple(grants),
        job.node_list,
    )
    each = None if memory % gpus else memory // gpus
    yield job_with(Request(gpus=asked, mem_per_gpu=each, partition=partition.name), record, job.cluster)
