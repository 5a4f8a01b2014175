"""Slurm's commands for the operations of a history. A replay script has the same ones."""

from __future__ import annotations

import shlex
from typing import Union

from grescheck.model import operations as op
from grescheck.model.request import Request, spelling

OnOurJob = Union[op.Cancel, op.TimeOut, op.Hold, op.Release, op.Requeue]
ByTheAdministrator = Union[op.Suspend, op.Resume, op.Reserve, op.EndReservation, op.Drain, op.LoseNode, op.ResumeNode]
_RESERVED_MINUTES = 600


def own_command(operation: OnOurJob, job_id: str) -> list[str]:
    """Each names one job, and needs no privilege."""
    return {
        op.Cancel: ["scancel", job_id],
        op.TimeOut: _update(job_id, "EndTime=now+1"),
        op.Hold: ["scontrol", "uhold", job_id],  # root's `hold` would be an administrator's
        op.Release: ["scontrol", "release", job_id],
        op.Requeue: ["scontrol", "requeue", job_id],
    }[type(operation)]


def update_command(job_id: str, changes: Request, tasks: int) -> list[str]:
    values = {name: spelling(value) for name, value in changes.given().items()}
    if "cpus_per_gpu" in values:
        values["cpus_per_gpu"] = f"gres/gpu:{values['cpus_per_gpu']}"
    values.update({name: str(int(getattr(changes, name))) for name in ("mem", "mem_per_cpu") if name in values})
    words = [f"{op.UPDATABLE[name]}={value}" for name, value in values.items()]
    if each := changes.cpus_per_task:  # the manual does not say that Slurm works these out again
        words += [f"MinCPUsNode={each}", f"NumCPUs={each * tasks}"]
    return _update(job_id, *words)


def start_now_command(job_id: str) -> list[str]:
    """Only for a sandbox. The delay after a requeue protects a node that has not yet heard of it."""
    return _update(job_id, "StartTime=now")


def admin_command(operation: ByTheAdministrator, job_id: str, user: str, exists: bool) -> list[str]:
    """`exists` is about the reservation."""
    if isinstance(operation, (op.Suspend, op.Resume)):
        return ["scontrol", "suspend" if isinstance(operation, op.Suspend) else "resume", job_id]
    if isinstance(operation, op.EndReservation):
        return ["scontrol", "delete", f"ReservationName={operation.name}"]
    if isinstance(operation, op.Reserve):
        new = [] if exists else [f"Users={user}", "StartTime=now", f"Duration={_RESERVED_MINUTES}"]
        verb = "update" if exists else "create"
        return ["scontrol", verb, f"ReservationName={operation.name}", *new, *shlex.split(operation.what)]
    state = {op.Drain: ["State=DRAIN", "Reason=history"], op.LoseNode: ["State=DOWN", "Reason=history"]}
    return ["scontrol", "update", f"NodeName={operation.node}", *state.get(type(operation), ["State=RESUME"])]


def step_request(operation: op.Step, node_count: int, overlaps: bool) -> Request:
    """After a job has shrunk, srun must be told the size."""
    if operation.options:
        return op.request_of(operation).over(Request(nodes=1, ntasks=1, cpus_per_task=1, exact=True, mem=50))
    return Request(nodes=node_count, ntasks=node_count, overlap=overlaps)


def _update(job_id: str, *changes: str) -> list[str]:
    return ["scontrol", "update", f"JobId={job_id}", *changes]
