"""What the lifecycle can tell the tracker to do. `after` is a pause, in seconds."""

from __future__ import annotations

from msgspec import Struct

from grescheck.errors import NoEvidence
from grescheck.model.evidence import Outcome
from grescheck.model.states import Ending


class Action(Struct, frozen=True):
    pass


class Send(Action, frozen=True):
    after: float = 0


class Adopt(Action, frozen=True):
    """The controller took the job, although sbatch never heard so."""

    job_id: int


class Listen(Action, frozen=True):
    """For the launcher's output or its exit."""


class ReadQueue(Action, frozen=True):
    fresh: bool = False  # otherwise a reading that was just made for another job will do
    after: float = 0  # counted from when the controller answers


class FetchReports(Action, frozen=True):
    """From the nodes of a batch job that cannot see our folder."""


class CountSteps(Action, frozen=True):
    job_ids: tuple[int, ...]


class ExamineWait(Action, frozen=True):
    """The job waits for resources. Its nodes may be out of service, or it may be stuck."""

    job_id: int
    names_missing_nodes: bool = False
    is_overdue: bool = False
    is_stuck: bool = False  # already certain, since nothing else runs there


class CheckRegistration(Action, frozen=True):
    pass


class End(Action, frozen=True):
    ending: Ending
    after: float = 0


# Each of the rest ends the wait.


class Capture(Action, frozen=True):
    """Reads the record of the job while it holds."""


class ConcludeRefused(Action, frozen=True):
    pass


class ConcludePending(Action, frozen=True):
    """Unless its record shows that the job has started meanwhile."""

    outcome: Outcome
    job_id: int
    reason: str


class ConcludeKilled(Action, frozen=True):
    job_id: int


class ConcludeFailedStep(Action, frozen=True):
    job_id: int


class ConcludeWithoutStep(Action, frozen=True):
    job_id: int


class GiveUp(Action, frozen=True):
    error: NoEvidence


class Stop(Action, frozen=True):
    """The job is over."""
