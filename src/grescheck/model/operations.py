"""What a history can do, as data. It names a job by a label of its own, never by an id."""

from __future__ import annotations

import shlex
from typing import Annotated, Literal, Union, get_args

from msgspec import Meta, Struct
from msgspec.structs import asdict

from grescheck.errors import UsageError
from grescheck.model.options import parse_options
from grescheck.model.request import Request

Label = Annotated[str, Meta(pattern=r"\A[a-z][a-z0-9_]{0,30}\Z")]
Word = Annotated[str, Meta(pattern=r"\A[\w.:,()\[\]-]*\Z")]
# The fields of a request that `scontrol update job` can change, with its name for each.
UPDATABLE = {
    "gres": "Gres",
    "mem": "MinMemoryNode",
    "mem_per_cpu": "MinMemoryCPU",
    "cpus_per_task": "CPUsPerTask",
    "cpus_per_gpu": "CpusPerTres",
}


class _Operation(Struct, frozen=True, tag=True, tag_field="do", omit_defaults=True, forbid_unknown_fields=True):
    def __str__(self) -> str:
        given = (name if value is True else str(value) for name, value in asdict(self).items() if value)
        return " ".join([type(self).__name__, *given])


class OwnOperation(_Operation, frozen=True):
    """What any user may do to a job of their own."""

    job: Label  # the history's name for it


class AdminOperation(_Operation, frozen=True):
    """What only a sandbox allows."""


class Submit(OwnOperation, frozen=True):
    """Submits a job. With salloc it runs nothing, and starts at once or not at all."""

    options: str = ""  # Slurm's
    on: Word = ""  # its --nodelist
    launcher: Literal["sbatch", "srun", "salloc"] = "sbatch"  # the command
    fits: bool = False  # the check's word that it must start now, where the rules leave that open


class Step(OwnOperation, frozen=True):
    """Starts a step, with a task on each of the job's nodes. With options, it is one task that takes only those."""

    options: str = ""  # such as --gres=gpu:1
    stays: bool = False  # whether it runs on until EndSteps


class EndSteps(OwnOperation, frozen=True):
    """Lets the job's steps end."""


class Finish(OwnOperation, frozen=True):
    """Lets the job's script exit."""


class Cancel(OwnOperation, frozen=True):
    """Cancels the job."""


class TimeOut(OwnOperation, frozen=True):
    """Moves the job's end to now. Slurm looks at time limits every 30 s."""


class Hold(OwnOperation, frozen=True):
    """Holds a pending job."""


class Release(OwnOperation, frozen=True):
    """Releases a held job."""


class Requeue(OwnOperation, frozen=True):
    """Requeues a running or suspended batch job."""


class Update(OwnOperation, frozen=True):
    """Changes what a pending job asks for."""

    options: str  # --gres, --mem, --mem-per-cpu, --cpus-per-task or --cpus-per-gpu


class Shrink(OwnOperation, frozen=True):
    """Makes a running job give up one node."""

    without: Word  # the node


class Suspend(AdminOperation, frozen=True):
    """Suspends a running job."""

    job: Label  # the history's name for it


class Resume(AdminOperation, frozen=True):
    """Resumes a suspended job."""

    job: Label  # the history's name for it


class Reserve(AdminOperation, frozen=True):
    """Creates a reservation from now on, or changes the one of that name."""

    name: Label  # for a job's --reservation
    what: str  # in scontrol's words, such as `Nodes=n1 TRES=gres/gpu:a100=2,cpu=2`


class EndReservation(AdminOperation, frozen=True):
    """Deletes a reservation that no job uses."""

    name: Label  # the reservation's


class Drain(AdminOperation, frozen=True):
    """Drains a node."""

    node: Word  # its name


class LoseNode(AdminOperation, frozen=True):
    """Sets a node down under its jobs."""

    node: Word  # its name


class ResumeNode(AdminOperation, frozen=True):
    """Returns a node to service."""

    node: Word  # its name


class Reconfigure(AdminOperation, frozen=True):
    """Runs `scontrol reconfigure`, with no change to any file."""


class Restart(AdminOperation, frozen=True):
    """Stops a daemon and starts it again. A takeover starts slurmctld with -R, as a backup controller does."""

    daemon: Literal["slurmctld", "slurmd", "takeover"] = "slurmctld"  # which
    node: Word = ""  # of that slurmd; all if empty


class ChangeGres(AdminOperation, frozen=True):
    """Gives a node other GRES in slurm.conf and gres.conf, and puts the files in force."""

    node: Word  # its name
    gres: Word  # as Slurm prints it, such as `gpu:a100:4(S:0-1)`
    by: Literal["restart", "reconfigure"] = "restart"  # how
    cores_per_socket: int = 0  # if those change too


class BreakGres(AdminOperation, frozen=True):
    """Makes a mistake in a node's gres.conf, and restarts its slurmd. ChangeGres mends it."""

    node: Word  # its name
    mistake: Literal["missing_gpu", "part_of_a_socket"]  # a GPU is left out, or Cores= names one core


class AddNode(AdminOperation, frozen=True):
    """Adds a future node before all others, which changes their places in Slurm's tables, and restarts the daemons."""


class Silence(AdminOperation, frozen=True):
    """Makes a node's slurmd answer nothing until Wake."""

    node: Word  # its name


class Wake(AdminOperation, frozen=True):
    """Lets a silenced slurmd go on."""

    node: Word  # its name


# Those for which Slurm has no command.
OnTheMachines = Union[Restart, ChangeGres, BreakGres, AddNode, Silence, Wake]
Operation = Union[
    Submit, Step, EndSteps, Finish, Cancel, TimeOut, Hold, Release, Requeue, Update, Shrink,
    Suspend, Resume, Reserve, EndReservation, Drain, LoseNode, ResumeNode, Reconfigure, OnTheMachines,
]  # fmt: skip
KINDS = get_args(Operation)
# After these, every daemon or some has forgotten all that it did not save.
RELOADS = (Reconfigure, Restart, ChangeGres, AddNode)


def request_of(operation: Submit | Step | Update) -> Request:
    request, withheld = parse_options(shlex.split(operation.options))
    allowed = ["--hold"] if isinstance(operation, Submit) else []
    unusable = [option for option in withheld if option not in allowed]
    if isinstance(operation, Update):
        unusable += request.but(**dict.fromkeys(UPDATABLE)).options()
    if unusable:
        raise UsageError(f"a history cannot use {unusable[0]} in `{operation}`")
    if isinstance(operation, Submit):
        return request.but(hold="--hold" in withheld, nodelist=operation.on or request.nodelist)
    return request


def job_of(operation: Operation) -> str:
    """The label of the job that it acts on, if any."""
    return operation.job if isinstance(operation, (OwnOperation, Suspend, Resume)) else ""
