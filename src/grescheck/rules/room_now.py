"""Whether a job surely fits what is free at a moment. Where the manual leaves any doubt, the answer is no."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from grescheck.model import hostlist
from grescheck.model.cluster import GpuLimit
from grescheck.model.evidence import NodeGrant
from grescheck.model.gres import GPU, SHARES_OF_A_GPU, Gres, count_of, names_shares
from grescheck.model.history import Member, Moment, Reservation
from grescheck.model.node import Node
from grescheck.model.request import Request
from grescheck.model.states import JobState
from grescheck.rules.admission import Decision, admit


def overdue(now: Moment) -> list[str]:
    """The jobs of which one must start or resume. One that does not fit may hold up all the others."""
    waiting = {label: job for label, job in now.jobs.items() if job.may_start}
    if waiting:
        all_fit = all(job.is_said_to_fit or surely_fits(job.request, now) for job in waiting.values())
        return list(waiting) if all_fit else []
    return [label for label, job in now.jobs.items() if _is_suspended_for_nothing(job, now)]


def surely_fits(request: Request, now: Moment) -> bool:
    if not _is_within_limits(request, now):
        return False
    found = {node.name: node for node in now.snapshot.nodes}
    nodes = tuple(
        (node.name in found and _free_part(node, found[node.name], request, now)) or replace(node, state="down")
        for node in now.cluster.nodes
    )
    return (
        admit([request.but(hold=False, qos=None, account=None)], replace(now.cluster, nodes=nodes)).decision
        is Decision.MUST_RUN
    )


def limits_of(now: Moment) -> list[tuple[str, GpuLimit, list[Member]]]:
    """Each QOS and account that limits GPUs, with the history's jobs that hold resources under it."""
    if "limits" not in now.cluster.settings.accounting_storage_enforce:
        return []
    holding = [job for job in now.jobs.values() if job.allocation.nodes]
    return [
        *(("qos", each, [job for job in holding if job.record.qos == each.name]) for each in now.cluster.qos),
        *(
            ("account", each, [job for job in holding if job.request.account == each.name])
            for each in now.cluster.accounts
        ),
    ]


def _is_within_limits(request: Request, now: Moment) -> bool:
    if request.nodes is None and (request.ntasks or 1) == 1 and not (request.in_total or request.ntasks_per_gpu):
        # Nothing makes it spread, so its GPUs for each node are all that a limit counts.
        named = hostlist.expand(request.nodelist or "")
        request = request.but(nodes=max(len(named), now.partition_of(request).min_nodes, 1))
    full = set()
    for kind, limit, jobs in limits_of(now):
        at_once = sum(job.allocation.gpu_count for job in jobs) + request.least_gpus
        is_over = 0 < limit.max_gpus_at_once < at_once or 0 < limit.max_gpus_per_job < request.least_gpus
        if is_over or request.exclusive or (request.wants_gpus and not request.gpu_count):
            full.add((kind, limit.name))
    has_a_qos = any(("qos", name) not in full for name in (request.qos or "normal").split(","))
    return has_a_qos and ("account", request.account) not in full


def _is_suspended_for_nothing(job: Member, now: Moment) -> bool:
    """By Slurm, though it has its nodes to itself."""
    if job.state is not JobState.SUSPENDED or job.is_suspended:
        return False
    return all(len(now.snapshot.holdings_on(grant.name)) == 1 for grant in job.allocation.nodes)


def _free_part(node: Node, seen: Node, request: Request, now: Moment) -> Node | None:
    """An idle node that has only what the job can count on."""
    if not (seen.in_service and now.snapshot.knows_all_jobs_on(node.name)) or node.name in now.taken_out:
        return None
    node = replace(node, state="", used_gres="", used_cpus=0, used_memory=0)
    here = {name: each for name, each in now.reservations.items() if node.name in each.nodes}
    own = here.pop(request.reservation or "", None)
    if (request.reservation in now.reservations and not own) or any(
        node.name not in each.cores or (each.gpus and len(each.nodes) > 1) for each in here.values()
    ):
        return None
    holdings = now.snapshot.holdings_on(node.name)
    modes = ["" if own else now.may_preempt(request, each.job) for each in holdings]
    staying = [each for each, mode in zip(holdings, modes) if mode in ("", "suspend")]
    is_partly_reserved = bool(here or (own and (own.gpus or node.name in own.cores)))
    if not (staying or is_partly_reserved):
        return node
    if _needs_more_than_counts(request, node, now):
        return None
    cores = set(own.cores.get(node.name, range(node.cores)) if own else range(node.cores))
    cores -= {core for each in here.values() for core in each.cores[node.name]}
    busy = (each.grant for each, mode in zip(holdings, modes) if not mode)
    cores -= {cpu // node.threads_per_core for grant in busy for cpu in grant.cpu_ids}
    by_socket = Counter(core // node.cores_per_socket for core in cores)
    # Nothing tells which socket a free GPU is on. A reservation's cores are beside its GPUs.
    is_bound = node.has_affinity and not (own and own.gpus and not holdings)
    free_cores = min(by_socket[socket] for socket in range(node.sockets)) if is_bound else len(cores)
    free_cores -= node.reserved_cpus // node.cpus_per_core
    memory = node.usable_memory - sum(each.grant.memory for each in staying)
    if free_cores < 1 or (memory < 1 and now.cluster.tracks_memory(now.partition_of(request))):
        return None
    if own and is_partly_reserved:
        gres = _left_of(own, now.inside(request.reservation or ""))
    else:
        inside = {
            job.allocation.job_id for name, each in here.items() for job in now.inside(name) if _has_its_gpus(job, each)
        }
        grants = [each.grant for each in staying if each.job.job_id not in inside]
        gres = _free_gres(node, grants, [item for each in here.values() for item in each.gpus])
    return replace(
        node,
        sockets=1,
        cores_per_socket=free_cores,
        cpus=free_cores * node.cpus_per_core,
        reserved_cpus=0,
        memory=max(memory, 1),
        reserved_memory=0,
        gres=",".join(str(item) for item in gres if item.count > 0),
    )


def _needs_more_than_counts(request: Request, node: Node, now: Moment) -> bool:
    partition = now.partition_of(request)
    consumables = now.cluster.consumables(partition)
    return bool(
        request.exclusive
        or request.mem == 0
        or request.sockets_per_node
        or (node.has_affinity and (request.gres_flags or "enforce_binding" in consumables))
        or partition.over_subscribe != "no"
        or partition.max_cpus_per_node
        or not ("cr_core" in consumables or "cr_cpu" in consumables)
    )


def _has_its_gpus(job: Member, reservation: Reservation) -> bool:
    """GPUs of another type are taken besides the reserved ones."""
    reserved = {item.type for item in reservation.gpus}
    held = {item.type for grant in job.allocation.nodes for item in grant.gres if item.name == GPU and item.count}
    return bool(reserved) and (None in reserved or held <= reserved)


def _left_of(reservation: Reservation, jobs: Sequence[Member]) -> list[Gres]:
    held = [item for job in jobs for grant in job.allocation.nodes for item in grant.gres]
    if len(reservation.nodes) > 1 or names_shares(held):
        return []
    return [Gres(GPU, item.type, item.count - count_of(held, GPU, item.type)) for item in reservation.gpus]


def _free_gres(node: Node, grants: Sequence[NodeGrant], reserved: Sequence[Gres]) -> list[Gres]:
    """A GPU of unknown type is taken off every type."""
    held = [item for grant in grants for item in grant.gres if item.count]
    shared = [item for item in held if item.name in SHARES_OF_A_GPU]
    in_part = Counter[int]()
    for item in shared:
        for index in item.indexes or range(node.gpu_count):
            in_part[index] += item.shares[index] if item.shares else item.count
    free = []
    for item in node.resources:
        taken = sum(
            each.count for each in (*held, *reserved) if each.name == item.name and each.type in (None, item.type)
        )
        if item.name == GPU:
            free.append(Gres(GPU, item.type, item.count - taken - len(in_part)))
        elif item.name not in SHARES_OF_A_GPU:
            free.append(Gres(item.name, item.type, item.count - count_of(held, item.name)))
    whole = {index for grant in grants for index in grant.gpu_indexes}
    for name in SHARES_OF_A_GPU if not reserved else ():
        each_has = count_of(node.resources, name) // max(node.gpu_count, 1)
        # MPS serves from one GPU of a node at a time.
        usable = set(in_part) if name == "mps" and in_part else set(range(node.gpu_count)) - whole
        most = max((each_has - in_part[index] for index in usable), default=0)
        gpus = max(1, sum(item.count for item in free if item.name == GPU and item.count > 0))
        free.append(Gres(name, None, most * gpus))  # a job's share must fit one GPU, so the count is divided again
    return free
