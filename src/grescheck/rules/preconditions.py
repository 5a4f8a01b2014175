"""Whether an operation makes sense at a moment. A history that has lost some operations skips those that do not."""

from __future__ import annotations

import re

from grescheck.model import operations as op
from grescheck.model.gres import GPU, count_of
from grescheck.model.history import Member, Moment, Out
from grescheck.model.release import Feature
from grescheck.model.states import JobState, Launcher

_RUNNING, _PENDING, _SUSPENDED = JobState.RUNNING, JobState.PENDING, JobState.SUSPENDED
_SIZE_OF_A_RESERVATION = re.compile(r"(?i)\b(node|corecnt|tres|partition|licenses)")


def is_possible(operation: op.Operation, now: Moment) -> bool:
    if isinstance(operation, op.Submit):
        return operation.job not in now.jobs and op.request_of(operation).reservation in (None, *now.reservations)
    if label := op.job_of(operation):
        return label in now.jobs and _suits_the_job(operation, now.jobs[label], now)
    if isinstance(operation, op.Reserve):
        has_a_size = operation.name in now.reservations or _SIZE_OF_A_RESERVATION.search(operation.what)
        return bool(has_a_size) and not now.inside(operation.name)
    if isinstance(operation, op.EndReservation):
        return operation.name in now.reservations and not now.inside(operation.name)
    node = getattr(operation, "node", "")
    if node and node not in now.cluster.nodes_by_name:
        return False
    why_out = now.taken_out.get(node)
    if isinstance(operation, op.Wake):
        return why_out == Out.SILENT
    if isinstance(operation, op.ResumeNode):
        return why_out in (Out.DRAINED, Out.LOST, Out.MENDED)
    if isinstance(operation, (op.Drain, op.LoseNode, op.Silence)):
        return not why_out
    if isinstance(operation, op.BreakGres):
        return not (why_out or now.snapshot.holdings_on(node))
    return Out.SILENT not in now.taken_out.values() or operation == op.Restart("slurmctld")


def _suits_the_job(operation: op.Operation, job: Member, now: Moment) -> bool:
    if isinstance(operation, op.Cancel):
        return not job.state.is_over
    if isinstance(operation, op.Hold):
        return job.may_start and not job.is_delayed
    if isinstance(operation, op.Release):
        return job.state is _PENDING and job.is_held
    if isinstance(operation, op.Update):
        return job.state is _PENDING
    if isinstance(operation, op.Resume):
        return job.state is _SUSPENDED and job.is_suspended and _has_its_cores(job, now)
    if isinstance(operation, op.Requeue):
        return job.launcher is Launcher.SBATCH and job.state in (_RUNNING, _SUSPENDED)
    if job.state is not _RUNNING:
        return False
    if isinstance(operation, op.Suspend):
        return not now.takes_turns(job.request)
    if isinstance(operation, op.Finish):
        return job.launcher is not Launcher.SALLOC
    if isinstance(operation, op.EndSteps):
        return bool(job.steps)
    if isinstance(operation, op.Shrink):
        needs_it = job.launcher is Launcher.SRUN or (
            job.launcher is Launcher.SBATCH and operation.without == job.allocation.batch_host
        )
        return job.is_on(operation.without) and len(job.allocation.nodes) > 1 and not needs_it
    if any(job.is_on(node) for node, why in now.taken_out.items() if why is not Out.DRAINED):
        return False
    if isinstance(operation, op.Step) and count_of(job.request.in_total) > job.allocation.gpu_count:
        return False  # a step asks for the job's --gpus, and the manual does not say what a shrunk job's then gets
    if isinstance(operation, op.Step) and operation.options:
        return _has_room_for(operation, job)
    if isinstance(operation, op.Step):
        overlaps = job.steps or job.launcher is Launcher.SRUN
        return not operation.stays and (not overlaps or now.cluster.has(Feature.OVERLAP_SHARES_GPUS))
    return True


def _has_its_cores(job: Member, now: Moment) -> bool:
    """scontrol(1) warns against resuming a job whose CPUs another job has got, and promises nothing about it."""
    return all(
        other.job.state is _SUSPENDED or set(other.grant.cpu_ids).isdisjoint(grant.cpu_ids)
        for grant in job.allocation.nodes
        for other in now.snapshot.holdings_on(grant.name)
    )


def _has_room_for(step: op.Step, job: Member) -> bool:
    """Beside the steps that stay."""
    if len(job.allocation.nodes) > 1 or job.launcher is Launcher.SRUN:
        return False
    grant = job.allocation.nodes[0]
    wanted = [item for each in (op.request_of(step), *(other.request for other in job.steps)) for item in each.all_gres]
    types = {item.type for item in wanted}
    if len(types) > 1 and None in types:  # the untyped step may have the GPU that the typed one needs
        return False
    has_the_gpus = all(count_of(wanted, GPU, kind) <= count_of(grant.gres, GPU, kind) for kind in types)
    return has_the_gpus and len(job.steps) < (job.request.task_cpus or 1)
