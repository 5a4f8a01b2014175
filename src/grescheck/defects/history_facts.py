"""The facts that the formulas of a defect with a history can name. They are about the operation that showed it."""

from __future__ import annotations

from dataclasses import replace
from typing import Callable

from grescheck.defects.occasion import Occasion
from grescheck.defects.reservation_facts import OF_RESERVATIONS
from grescheck.model import operations as op
from grescheck.model.evidence import Allocation, NodeGrant
from grescheck.model.gres import SHARES_OF_A_GPU, Gres, count_of, names_shares, parse_gres
from grescheck.rules.claims import Code
from grescheck.rules.history import gres_held
from grescheck.rules.room_now import surely_fits


def _name(operation: op.Operation) -> str:
    if isinstance(operation, op.Restart) and operation.daemon != "slurmctld":
        return "Takeover" if operation.daemon == "takeover" else "RestartSlurmd"
    return type(operation).__name__


def _shrunk(it: Occasion) -> list[Allocation]:
    """As they were before: the jobs of this node that gave up an earlier node."""
    jobs = (job for job in it.event.after.jobs.values() if job.is_on(it.node.name))
    return [before for job in jobs if (before := job.before_shrinking) and it.node.name in before.node_list[1:]]


def _indexes_of(jobs: list[Allocation]) -> set[int]:
    return {index for job in jobs for grant in job.nodes for index in grant.gpu_indexes}


def _its_grant(it: Occasion) -> NodeGrant:
    grants = it.event.before.jobs[it.label].allocation.nodes if it.label in it.event.before.jobs else ()
    return next((each for each in grants if each.name == it.node.name), NodeGrant("", 0, 0, ()))


def _its_gres(it: Occasion) -> list[Gres]:
    """Those that the claim is about."""
    name, _, kind = str(it.claim.about["subject"]).partition(":")
    return [item for item in _its_grant(it).gres if item.name == name and kind in ("", item.type)]


def _gres_on_the_old_node(it: Occasion) -> tuple[str, ...]:
    """Those of a shrunk job on the node that it gave up, unless that was its last."""
    before = it.job.before_shrinking if it.job else None
    gone = [grant for grant in before.nodes[:-1] if not it.job.is_on(grant.name)] if before and it.job else []
    return gres_held(gone[0]) if gone else ()


def _booked_before(it: Occasion) -> tuple[int, ...]:
    """The indexes or shares that the claim is about, in the node's GresUsed before the operation."""
    [node] = (each for each in it.event.before.snapshot.nodes if each.name == it.node.name)
    booked = [item for item in parse_gres(node.used_gres) if item.name == it.claim.about["subject"]]
    is_of_shares = it.claim.code is Code.BOOKED_SHARES
    return tuple(number for item in booked for number in (item.shares if is_of_shares else item.indexes))


def _jobs_with_shares(it: Occasion) -> int:
    """Of the GPU that the claim is about."""
    index = it.claim.about["subject"]
    grants = (each.grant for each in it.event.after.snapshot.holdings_on(it.node.name))
    return sum(any(item.name in SHARES_OF_A_GPU and index in item.indexes for item in each.gres) for each in grants)


def _a_share_was_given_back(it: Occasion) -> bool:
    return any(
        (job.state.is_over or job.record.restarts)
        and it.node.name in (*job.allocation.node_list, job.request.nodelist)
        and names_shares(job.request.all_gres)
        for job in it.event.after.jobs.values()
    )


def _lost_gpus(it: Occasion) -> int:
    """Those of the jobs with --gpus that still hold resources, and show none."""
    both = ((job, it.event.after.jobs[label].allocation) for label, job in it.event.before.jobs.items())
    return sum(job.allocation.gpu_count for job, now in both if job.request.gpus and now.nodes and not now.gpu_count)


def _partitions(it: Occasion) -> int:
    """Those of the jobs that the claim is about."""
    names = {job.partition for job in it.event.after.snapshot.jobs if job.job_id in it.claim.about["jobs"]}
    return len(names)


def _gpus_of_earlier_types(it: Occasion) -> int:
    """Those that the job named before its updates."""
    own = (each for each in it.operations if isinstance(each, (op.Submit, op.Update)) and each.job == it.label)
    named = {item.type: item.count for each in own for item in op.request_of(each).per_node if item.name == "gpu"}
    return sum(count for kind, count in named.items() if kind not in (item.type for item in it.request.per_node))


def _gives_way(it: Occasion, job: Allocation) -> bool:
    return it.event.after.may_preempt(it.request, job) in ("cancel", "requeue")


def _must_preempt_the_other_kind(it: Occasion) -> bool:
    """Whether it fits only once jobs give way that hold shares where it asks for whole GPUs, or the reverse."""
    now, wants_shares = it.event.after, names_shares(it.request.all_gres)

    def staying(job: Allocation) -> Allocation:
        has_shares = any(item.name in SHARES_OF_A_GPU and item.count for grant in job.nodes for item in grant.gres)
        is_of_the_other_kind = bool(job.gpu_count) if wants_shares else has_shares
        return replace(job, partition=now.partition_of(it.request).name) if is_of_the_other_kind else job

    unyielding = replace(
        now.snapshot, jobs=tuple(staying(job) if _gives_way(it, job) else job for job in now.snapshot.jobs)
    )
    return surely_fits(it.request, now) and not surely_fits(it.request, replace(now, snapshot=unyielding))


def _came_before(it: Occasion, earlier: Callable[[op.Operation], object], later: tuple[type, ...]) -> bool:
    first = next((at for at, each in enumerate(it.operations) if earlier(each)), len(it.operations))
    return any(isinstance(each, later) for each in it.operations[first:])


def _is_typed_step(operation: op.Operation, label: str) -> bool:
    is_its_step = isinstance(operation, op.Step) and operation.job == label and operation.stays
    return is_its_step and any(item.type for item in op.request_of(operation).all_gres)  # type: ignore[arg-type]


OF_A_HISTORY: dict[str, Callable[[Occasion], object]] = {
    # The claim
    "subject": lambda it: it.claim.about.get("subject", ""),
    "actual": lambda it: it.claim.actual,
    "expected": lambda it: it.claim.expected,
    "least_expected": lambda it: it.claim.expected[0],
    "most_expected": lambda it: it.claim.expected[1],
    # The operations
    "operation": lambda it: _name(it.event.operation),
    "reloads_the_controller": lambda it: (
        isinstance(it.event.operation, op.RELOADS) and _name(it.event.operation) != "RestartSlurmd"
    ),
    "after": lambda it: lambda *names: any(_name(each) in names for each in it.operations),
    "job_had": lambda it: (
        lambda *names: any(_name(each) in names and op.job_of(each) == it.label for each in it.operations)
    ),
    "a_typed_step_ran_through_a_reload": lambda it: _came_before(
        it, lambda each: _is_typed_step(each, it.label), op.RELOADS
    ),
    "reserved_before_a_new_node": lambda it: _came_before(it, lambda each: isinstance(each, op.Reserve), (op.AddNode,)),
    "restarted_under_its_gpus": lambda it: (
        bool(it.request.gpus)
        and _came_before(it, lambda each: op.job_of(each) == it.label, (op.Restart, op.ChangeGres, op.AddNode))
    ),
    # The job
    "is_preemptable": lambda it: bool(
        {"cancel", "requeue"} & {*it.event.after.partition_of(it.request).preempt_mode.split(",")}
    ),
    "must_preempt_the_other_kind": _must_preempt_the_other_kind,
    "jobs_it_may_preempt": lambda it: sum(_gives_way(it, job.allocation) for job in it.event.after.jobs.values()),
    "gres_on_the_old_node": _gres_on_the_old_node,
    "shards": lambda it: count_of(it.request.all_gres, "shard"),
    "mps": lambda it: count_of(it.request.all_gres, "mps"),
    "type_count": lambda it: len({item.type for item in it.request.all_gres if item.type}),
    "gpus_of_its_last_type": lambda it: it.request.all_gres[-1].count,
    "in_a_reservation": lambda it: bool(it.request.reservation),
    "launcher": lambda it: it.job and it.job.launcher,
    "asked_gpus": lambda it: it.request.least_gpus,
    "gpus_of_earlier_types": _gpus_of_earlier_types,
    "its_gres": lambda it: sum(item.count for item in _its_gres(it)),
    "without_its_indexes": lambda it: tuple(
        sorted(set(it.claim.expected).difference(*(item.indexes for item in _its_gres(it))))
    ),
    "its_memory": lambda it: _its_grant(it).memory,
    "its_cpus": lambda it: it.node.cpus_among(_its_grant(it).cpu_ids),
    "qos_count": lambda it: len((it.request.qos or "").split(",")),
    "first_qos": lambda it: (it.request.qos or "").partition(",")[0],
    "some_job_has_several_qos": lambda it: any("," in (job.request.qos or "") for job in it.event.after.jobs.values()),
    "steps_stay": lambda it: bool(it.job and it.job.steps),
    # All jobs
    "partitions_on_it": _partitions,
    "lost_gpus": _lost_gpus,
    "gpus_of_several_qos": lambda it: sum(
        job.allocation.gpu_count for job in it.event.after.jobs.values() if "," in (job.request.qos or "")
    ),
    "a_share_was_given_back": _a_share_was_given_back,
    "jobs_with_shares_of_it": _jobs_with_shares,
    "shrunk_gpus": lambda it: sum(job.gpu_count for job in _shrunk(it)),
    "only_their_indexes_differ": lambda it: {*it.claim.expected} ^ {*it.claim.actual} <= _indexes_of(_shrunk(it)),
    **OF_RESERVATIONS,
    # The node
    "booked_before": _booked_before,
    "gang_scheduling": lambda it: any("suspend" in each.preempt_mode for each in it.event.cluster.partitions),
    "installed_gpus": lambda it: it.node.gpu_count,
    "gpus_of_a_socket": lambda it: it.node.gpu_count // it.node.sockets,
    "installed_types": lambda it: len(it.node.gpu_types),
    "affinity": lambda it: it.node.has_affinity,
    "cluster_has_shards": lambda it: any(count_of(node.resources, "shard") for node in it.event.cluster.nodes),
    "has_shares": lambda it: any(count_of(it.node.resources, name) for name in ("shard", "mps")),
}
