"""Rules on one operation of a history. The rules on a snapshot and on each job that starts apply as well."""

from __future__ import annotations

from collections.abc import Iterator

from grescheck.model import operations as op
from grescheck.model.evidence import NodeGrant, Outcome
from grescheck.model.gres import GPU, SHARES_OF_A_GPU, Gres, count_of, parse_gres, parse_tres
from grescheck.model.history import Event, Member, Moment, Out, Reservation
from grescheck.model.states import JobState, Launcher
from grescheck.rules.claims import Claim, Claims, Code, between, claim, exactly
from grescheck.rules.devices import stays_within
from grescheck.rules.physical import physical_gpus
from grescheck.rules.registry import rule_on
from grescheck.rules.room_now import limits_of, overdue, surely_fits

_RUNNING, _PENDING, _SUSPENDED = JobState.RUNNING, JobState.PENDING, JobState.SUSPENDED
_STATE_AFTER: dict[type, tuple[JobState, ...]] = {
    op.Submit: (_PENDING, _RUNNING, _SUSPENDED),
    op.Finish: (JobState.COMPLETED,),
    op.Cancel: (JobState.CANCELLED,),
    op.TimeOut: (JobState.TIMEOUT,),
    op.Suspend: (_SUSPENDED,),
    op.Resume: (_RUNNING,),
    op.Requeue: (_PENDING, _RUNNING),
}
_STATE_OF_A_VICTIM = {
    "cancel": (JobState.PREEMPTED,),
    "requeue": (JobState.PREEMPTED, _PENDING),
    "suspend": (_SUSPENDED,),
}


@rule_on(Event, "history.controller_survives", "slurmctld(8) DESCRIPTION")
def controller_survives(event: Event) -> Claims:
    """No operation ends the controller."""
    yield claim(
        Code.CONTROLLER_SURVIVES,
        not event.controller_died,
        None,
        Outcome.CRASHED if event.controller_died else Outcome.RAN,
    )


@rule_on(Event, "history.accepted", "scontrol(1)")
def accepted(event: Event) -> Claims:
    """Slurm accepts an operation that its manual allows, and a job or reservation for which there is room."""
    operation, now = event.operation, event.after
    if isinstance(operation, op.Submit) and event.request:
        is_next = operation.launcher != "salloc" or not any(job.may_start for job in now.jobs.values())
        must = not event.refusal or operation.fits or (is_next and surely_fits(event.request, now))
    elif isinstance(operation, op.Update) and event.request:
        must = not event.refusal or surely_fits(event.request, now)
    elif isinstance(operation, op.Reserve):
        must = not (event.before.snapshot.jobs or event.before.reservations or event.before.taken_out)
    else:
        must = True
    if must:
        about = {"operation": str(operation)}
        yield Claim(not event.refusal, True, not event.refusal, "", Code.IS_ACCEPTED, about, event.refusal)


@rule_on(Event, "history.job_state", "scontrol(1); Preemption; squeue(1) JOB STATE CODES")
def job_state(event: Event) -> Claims:
    """An operation puts its job in the state that it names, and no other job ends, stops or is requeued."""
    for label, job in event.after.jobs.items():
        before = event.before.jobs.get(label)
        allowed, restarts = _states_allowed(event, label, before)
        node = next(iter(before.allocation.node_list), "") if before else ""
        about = {"job": label, "operation": str(event.operation)}
        if allowed:
            yield Claim(job.state in allowed, allowed, job.state, node, Code.JOB_STATE, about, job.allocation.reason)
        if before and restarts is not None:
            yield exactly(Code.RESTARTS, before.record.restarts + restarts, job.record.restarts, node, **about)


def _states_allowed(event: Event, label: str, before: Member | None) -> tuple[tuple[JobState, ...], int | None]:
    """With how many more times the job has been requeued. Empty and None where the manual leaves it open."""
    operation = event.operation
    is_target = op.job_of(operation) == label and not event.refusal
    if before is None:
        return _STATE_AFTER[op.Submit], None
    if before.state.is_over:
        return (before.state,), 0
    if isinstance(operation, op.LoseNode) and before.is_on(operation.node):
        return (JobState.NODE_FAIL, _PENDING, _RUNNING) if before.launcher is Launcher.SBATCH else (), None
    if _loses_its_gres(operation, before, event):
        return (), None
    allowed = _STATE_AFTER.get(type(operation), ()) if is_target else ()
    if not allowed:
        is_free_to_start = before.state is _PENDING and not event.after.jobs[label].is_held
        allowed = (_PENDING, _RUNNING) if is_free_to_start else (before.state,)
    if event.before.takes_turns(before.request) and not before.is_suspended:
        allowed += (_RUNNING, _SUSPENDED) if {_RUNNING, _SUSPENDED} & {*allowed} else ()
    modes = {event.after.may_preempt(other.request, before.allocation) for other in arriving(event)} - {""}
    if modes and (not is_target or _RUNNING in allowed):
        return (*allowed, *_STATE_OF_A_VICTIM[modes.pop()]), None
    return allowed, int(is_target and isinstance(operation, op.Requeue))


def _loses_its_gres(operation: op.Operation, job: Member, event: Event) -> bool:
    if not isinstance(operation, op.ChangeGres):
        return False
    old = event.before.cluster.node(operation.node).resources
    is_lost = bool(operation.cores_per_socket) or not set(old) <= set(parse_gres(operation.gres))
    return is_lost and (job.state is _PENDING or job.is_on(operation.node))


def arriving(event: Event) -> Iterator[Member]:
    return (job for label, job in event.after.jobs.items() if _arrives(label, event))


def _arrives(label: str, event: Event) -> bool:
    """Whether the job waited or started during the event."""
    before, job = event.before.jobs.get(label), event.after.jobs[label]
    return not before or _PENDING in (before.state, job.state) or before.record.restarts != job.record.restarts


def _in_both(event: Event) -> Iterator[tuple[str, Member, Member]]:
    """The jobs that hold resources throughout."""
    for label, before in event.before.jobs.items():
        after = event.after.jobs[label]
        is_same_run = before.record.restarts == after.record.restarts and after.state in (_RUNNING, _SUSPENDED)
        if before.allocation.nodes and is_same_run and not _loses_its_gres(event.operation, before, event):
            yield label, before, after


@rule_on(Event, "history.job_keeps", "scontrol(1) reconfigure, resume, update job NodeList; gres.html Running Jobs")
def job_keeps(event: Event) -> Claims:
    """A job that holds resources keeps its GPUs, CPUs, memory and QOS, on every node that it keeps."""
    for label, before, after in _in_both(event):
        operation = event.operation
        gone = operation.without if isinstance(operation, op.Shrink) and operation.job == label else ""
        kept = [grant for grant in before.allocation.nodes if grant.name != gone or event.refusal]
        now = {grant.name: grant for grant in after.allocation.nodes}
        compared: list[tuple[str, str, object, object]] = [
            ("nodes", "", tuple(grant.name for grant in kept), tuple(now)),
            ("QOS", "", before.record.qos, after.record.qos),
        ]
        for had, has in ((grant, now[grant.name]) for grant in kept if grant.name in now):
            compared += [
                ("GRES", had.name, gres_held(had), gres_held(has)),
                ("CPUs", had.name, had.cpu_ids, has.cpu_ids),
                ("memory", had.name, had.memory, has.memory),
            ]
        if f"gres/{GPU}" in before.allocation.tres and before.allocation.gpu_count:
            counted = sum(grant.gpu_count for grant in kept) if gone else before.allocation.tres_count(f"gres/{GPU}")
            compared.append(("GPUs in its TRES", "", counted, after.allocation.tres_count(f"gres/{GPU}")))
        for what, node, expected, actual in compared:
            yield exactly(Code.KEPT, expected, actual, node, job=label, subject=what)


def gres_held(grant: NodeGrant) -> tuple[str, ...]:
    held = (item for item in grant.gres if item.count)
    return tuple(sorted(f"{item.name}:{item.count}(IDX:{','.join(map(str, item.indexes))})" for item in held))


@rule_on(Event, "history.fitting_job_starts", "Scheduling Configuration Guide; Preemption")
def fitting_job_starts(event: Event) -> Claims:
    """A pending job starts once it fits what is free, and one that was suspended for another job resumes after it."""
    late = overdue(event.after)
    for label, job in event.after.jobs.items():
        if label in late[:1] or (job.state is _RUNNING and _arrives(label, event)):
            reason = job.allocation.reason
            yield Claim(not late or label not in late, _RUNNING, job.state, "", Code.STARTS, {"job": label}, reason)


@rule_on(Event, "history.cores_beside_gpus", "srun(1) --gres-flags=enforce-binding")
def cores_beside_gpus(event: Event) -> Claims:
    """With enforce-binding, a job starts only on cores that gres.conf pairs with the GPUs that it got."""
    for label, job in event.after.jobs.items():
        if job.request.enforces_binding and not job.request.exclusive and _arrives(label, event):
            for grant in job.allocation.nodes:
                yield from _beside_its_gpus(label, grant, event)


def _beside_its_gpus(label: str, grant: NodeGrant, event: Event) -> Claims:
    pairs = event.after.gpu_sockets.get(grant.name, ())
    indexes = sorted({index for item in grant.gres if item.count for index in item.indexes if index < len(pairs)})
    if indexes and all(pairs[index] for index in indexes):
        beside = {socket for index in indexes for socket in pairs[index]}
        used = event.cluster.node(grant.name).sockets_of(grant.cpu_ids)
        expected, actual, about = tuple(sorted(beside)), tuple(sorted(used)), {"job": label, "gpus": tuple(indexes)}
        yield Claim(used <= beside, expected, actual, grant.name, Code.SOCKETS_OF_ITS_GPUS, about)


@rule_on(Event, "history.step_sees", "srun(1) --gres, --jobid, --overlap")
def step_sees(event: Event) -> Claims:
    """A new step starts, and sees its job's GPUs: all of them, or as many as it names and no other step has."""
    step, label = event.step, op.job_of(event.operation)
    if not step or event.after.jobs[label].state is not _RUNNING:
        return
    job = event.before.jobs[label]
    yield Claim(step.ran, 0, step.status, "", Code.NEW_STEP_STARTS, {"job": label}, step.messages)
    grants = {grant.name: grant for grant in job.allocation.nodes}
    if step.ran and not step.request.gres:
        nodes = tuple(sorted(task.node for task in step.tasks))
        yield exactly(Code.STEP_NODES, tuple(sorted(grants)), nodes, step=f"a new step of {label}")
    for task in (task for task in step.tasks if step.ran and task.node in grants):
        grant = grants[task.node]
        yield stays_within(task, grant, event.cluster)
        shared = sum(len(item.indexes) or 1 for item in grant.gres if item.name in SHARES_OF_A_GPU and item.count)
        expected = count_of(step.request.all_gres) if step.request.gres else grant.gpu_count + shared
        # A step takes what the job asked for, which for one task, or on whole nodes, is less than the job holds.
        least = 1 if job.request.exclusive else count_of(job.request.per_task) or expected
        least = expected if step.request.gres else least
        name = f"a new step of {label}"
        yield between(Code.STEP_GPU_COUNT, min(least, expected), expected, len(task.devices), task.node, step=name)
        for other in (other for each in job.steps if step.request.gres for other in each.tasks):
            mine, theirs = (set(physical_gpus(each, event.cluster) or ()) for each in (task, other))
            yield exactly(Code.STEPS_DISJOINT, (), tuple((task.node, gpu) for gpu in sorted(mine & theirs)), task.node)


@rule_on(Event, "history.reservation_holds", "Advanced Resource Reservation Guide; scontrol(1) TRES")
def reservation_holds(event: Event) -> Claims:
    """No other job holds a reservation's nodes, cores or GPUs, and its own jobs stay within it."""
    now = event.after
    for name, reservation in now.reservations.items():
        ids = {job.allocation.job_id for job in now.inside(name)}
        others = [each for node in reservation.nodes for each in now.snapshot.holdings_on(node)]
        others = [each for each in others if each.job.job_id not in ids and each.job.state in (_RUNNING, _SUSPENDED)]
        for each in (each for each in others if each.job.state is _RUNNING and not each.job.was_suspended):
            node = now.cluster.node(each.grant.name)
            cores = {cpu // node.threads_per_core for cpu in each.grant.cpu_ids}
            taken = tuple(sorted(cores.intersection(reservation.cores.get(node.name, cores))))
            yield exactly(Code.RESERVED_CORES, (), taken, node.name, subject=name)
        grants = ((job, grant) for job in now.inside(name) for grant in job.allocation.nodes)
        inside = [grant for job, grant in grants if not _is_owed_all_gpus(job, grant, reservation, now)]
        for item in reservation.gpus:
            exist = sum(count_of(now.cluster.node(node).resources, GPU, item.type) for node in reservation.nodes)
            held = sum(count_of(each.grant.gres, GPU, item.type) for each in others)
            where = reservation.nodes[0] if len(reservation.nodes) == 1 else ""
            yield between(Code.GPUS_BESIDE_RESERVATION, 0, exist - item.count, held, where, subject=name, gres=item)
            tres = f"gres/{GPU}:{item.type}" if item.type else f"gres/{GPU}"
            if reservation.cores:  # one of whole nodes may count all their GPUs
                shown = int(parse_tres(reservation.tres).get(tres, "0"))
                yield exactly(Code.RESERVED_TRES, item.count, shown, where, subject=name, tres=tres)
                held = sum(count_of(grant.gres, GPU, item.type) for grant in inside)
                yield between(Code.GPUS_IN_RESERVATION, 0, item.count, held, where, subject=name, gres=item)
        started = [job for job in arriving(event) if job.request.reservation == name and job.allocation.nodes]
        for grant in (grant for job in started for grant in job.allocation.nodes):
            yield claim(
                Code.RESERVED_NODES, grant.name in reservation.nodes, reservation.nodes, grant.name, subject=name
            )
    yield from _reserved_together(now)


def _is_owed_all_gpus(job: Member, grant: NodeGrant, reservation: Reservation, now: Moment) -> bool:
    """sbatch(1) gives an --exclusive job all GRES of its node, which it can have if all cores are reserved."""
    reserved, node = reservation.cores.get(grant.name, ()), now.cluster.node(grant.name)
    return bool(job.request.exclusive) and len(reserved) == node.cores


def _reserved_together(now: Moment) -> Claims:
    """Each of a node's reservations may leave room for the other jobs, though all together do not."""
    for node in now.cluster.nodes:
        here = {name: each for name, each in now.reservations.items() if each.gpus and each.nodes == (node.name,)}
        if len(here) > 1:
            inside = {job.allocation.job_id for name in here for job in now.inside(name)}
            others = (each for each in now.snapshot.holdings_on(node.name) if each.job.job_id not in inside)
            held = sum(each.grant.gpu_count for each in others if each.job.state in (_RUNNING, _SUSPENDED))
            left = node.gpu_count - sum(each.gpu_count for each in here.values())
            about = {"subject": " and ".join(here), "gres": Gres(GPU, None, node.gpu_count - left)}
            yield between(Code.GPUS_BESIDE_RESERVATION, 0, left, held, node.name, **about)


@rule_on(Event, "history.limit_holds", "Resource Limits: MaxTRESPerUser, GrpTRES")
def limit_holds(event: Event) -> Claims:
    """The running jobs of a QOS or an account never hold more GPUs together than its limit."""
    for kind, limit, jobs in limits_of(event.after):
        if jobs and limit.max_gpus_at_once:
            held = sum(job.allocation.gpu_count for job in jobs if job.state is _RUNNING)
            yield between(Code.GPUS_UNDER_LIMIT, 0, limit.max_gpus_at_once, held, subject=f"{kind} {limit.name}")


@rule_on(Event, "history.node_state", "scontrol(1) update node State; gres.conf(5) DESCRIPTION")
def node_state(event: Event) -> Claims:
    """A node offers the GRES that are configured. It is out of service only for a cause, and then takes no new job."""
    was_up = {node.name for node in event.before.snapshot.nodes if node.in_service}
    for node in event.after.snapshot.nodes:
        why_out, earlier = (each.taken_out.get(node.name) for each in (event.after, event.before))
        if not why_out and (earlier or node.name in was_up):
            yield Claim(node.in_service, None, node.state, node.name, Code.IN_SERVICE, said=node.reason)
            configured = event.cluster.node(node.name).resources
            for name, kind in dict.fromkeys((item.name, item.type) for item in (*configured, *node.resources)):
                kind = None if name in SHARES_OF_A_GPU else kind  # a share takes its GPU's type
                expected, actual = (count_of(items, name, kind) for items in (configured, node.resources))
                yield exactly(
                    Code.OFFERED_GRES, expected, actual, node.name, subject=":".join(filter(None, (name, kind)))
                )
        elif why_out in (Out.DRAINED, Out.BROKEN):
            yield claim(Code.OUT_OF_SERVICE, not node.in_service, why_out, node.state, node.name)
        if why_out == earlier == Out.DRAINED:
            new = tuple(job.allocation.job_id for job in arriving(event) if job.is_on(node.name))
            yield exactly(Code.NEW_JOBS_ON_NODE, (), new, node.name)
    for node in (node for node in event.before.snapshot.nodes if "invalid_reg" in node.state):
        if event.after.taken_out.get(node.name) in (Out.BROKEN, Out.DOUBTFUL):
            state = next(each.state for each in event.after.snapshot.nodes if each.name == node.name)
            yield claim(Code.OUT_OF_SERVICE, "invalid_reg" in state, "invalid", state, node.name)
