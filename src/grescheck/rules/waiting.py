"""What a pending job asks for, and whether an idle cluster could hold it."""

from __future__ import annotations

from typing import NamedTuple

from grescheck.model.cluster import Cluster, Partition
from grescheck.model.gres import count_of
from grescheck.model.options import parse_options
from grescheck.model.plural import counted
from grescheck.model.recorded import Recorded
from grescheck.model.request import MEMORY_OPTIONS, Request
from grescheck.model.units import parse_count, parse_memory
from grescheck.rules.admission import Decision, admit
from grescheck.rules.capacity import memory_defaults
from grescheck.rules.readings import has_mincpus, plain_request
from grescheck.rules.shortage import shortage


class Prospect(NamedTuple):
    can_run: bool | None  # None where the record or the manual leaves it open
    why: str
    request: Request  # the reading that fits, if one does
    nodes: int  # how many that takes


def pending_request(record: Recorded, cluster: Cluster, partition: Partition) -> Request:
    """On as many nodes as the record shows. It shows a most even for a job that named none."""
    asked, job = record.asked, record.allocation
    request = plain_request(record, cluster, partition)
    least = parse_count(job.requested_tres.get("node", "1"))
    most, tasks = max(least, asked.most_nodes), request.ntasks or 0
    others = [*asked.cpu_options, *([f"--constraint={asked.features}"] if asked.features else [])]
    others += [f"--mincpus={asked.least_cpus_on_a_node}"] if has_mincpus(asked, cluster, partition) else []
    is_implied = (tasks <= least and not request.per_task) or (request.ntasks_per_gpu and count_of(request.all_gres))
    return request.over(parse_options(others)[0]).but(
        nodes=least if least == most else f"{least}-{most}",
        ntasks=None if is_implied else request.ntasks,
        cpus_per_task=None if request.cpus_per_gpu else request.cpus_per_task,
        overcommit=job.cpu_count < tasks,
        time=job.time_limit if job.reason == "PartitionTimeLimit" else None,
        **_memory(record, request, least, memory_defaults(Request(), cluster, partition)),
    )


def _memory(record: Recorded, request: Request, nodes: int, defaults: list[tuple[str, int]]) -> dict[str, int | None]:
    """The job's own option, where the record shows DefMemPerGPU beside it."""
    shown, tres = record.asked.request, record.allocation.requested_tres
    total, cpus = parse_memory(tres.get("mem", "0")), parse_count(tres.get("cpu", "1")) or 1
    if shown.mem_per_cpu is None and shown.mem is None:
        is_usual = total == record.asked.mem_per_gpu * request.least_gpus or ("mem_per_cpu", total / cpus) in defaults
        own = ("mem", 0 if is_usual or not record.asked.mem_per_gpu_is_default else total // (nodes or 1))
    else:
        own = ("mem_per_cpu", shown.mem_per_cpu) if shown.mem_per_cpu else ("mem", shown.mem or 0)
    is_own = record.asked.mem_per_gpu and own[1] and own not in defaults
    return {**dict.fromkeys(MEMORY_OPTIONS), own[0]: own[1]} if is_own else {}


def prospect(shown: Request, cluster: Cluster, partition: Partition) -> Prospect:
    """Options that we do not model can only ask for more, so "never" holds without them."""
    least = (shown.node_range or (1, 1))[0]
    any_nodes = None if least == 1 else f"{least}-{max(least, len(cluster.nodes_of(partition)))}"
    spread = shown.but(nodes=any_nodes, ntasks_per_gpu=None if any_nodes else shown.ntasks_per_gpu)
    as_shown, loosest = admit([shown], cluster), admit([spread.but(unmodelled=())], cluster)
    if loosest.decision is Decision.MUST_BE_REFUSED:
        return Prospect(False, shortage([spread], cluster) or loosest.reason, shown, least)
    if as_shown.decision is Decision.MUST_RUN:
        return Prospect(True, f"on an idle cluster {as_shown.reason}", shown, len(as_shown.placement))
    lacking = shortage([shown], cluster)
    if lacking and loosest.decision is Decision.MUST_RUN and len(loosest.placement) > least:
        needed = counted(len(loosest.placement), "node")
        why = f"it needs {needed}, and never starts if its --nodes or --ntasks allows fewer. The record does not tell"
        return Prospect(None, why, spread, len(loosest.placement))
    return Prospect(None, lacking or as_shown.reason, shown, least)
