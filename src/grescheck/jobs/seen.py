"""What the tracker can tell the lifecycle. `said` is all that the launcher has printed."""

from __future__ import annotations

from msgspec import Struct

from grescheck.model.states import Ending
from grescheck.slurm.queue import Entry


class Seen(Struct, frozen=True):
    pass


class Sent(Seen, frozen=True):
    """The launcher has been started."""


class Awaited(Seen, frozen=True):
    """A check begins to wait for the job."""

    until_pending: bool = False  # Slurm's reason why it waits is answer enough
    alone: bool = True  # the check has no other job that it could be waiting for


class EndAsked(Seen, frozen=True):
    ending: Ending


class Nothing(Seen, frozen=True):
    """The launcher lives, and the job has not reported."""


class Reported(Seen, frozen=True):
    """Every task has reported, and the job holds."""

    job_id: int


class Exited(Seen, frozen=True):
    status: int  # negative for a signal
    said: str = ""
    timed_out: bool = False  # we stopped waiting for sbatch


class Listed(Seen, frozen=True):
    """The job's components or array elements in the queue."""

    entries: tuple[Entry, ...]
    said: str = ""
    has_output: bool = False  # whether the job's output reaches us by itself


class StepsCounted(Seen, frozen=True):
    job_ids: tuple[int, ...]
    count: int
    said: str = ""


class Stuck(Seen, frozen=True):
    """The pending job will never start."""

    job_id: int


class NoNews(Seen, frozen=True):
    """A closer look settled nothing."""

    said: str = ""


class Registration(Seen, frozen=True):
    is_awaited: bool  # whether the controller has yet to hear from nodes that the job may need
