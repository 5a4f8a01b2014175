"""The errors that users see, and the exit codes."""

from enum import Enum, IntEnum


class ExitCode(IntEnum):
    OK = 0
    FAILED = 1
    INTERRUPTED = 2
    INTERNAL_ERROR = 3
    USAGE = 4
    NOTHING_SELECTED = 5
    INCONCLUSIVE = 10


def exit_code_after_saving(code: int, write_error: str) -> int:
    """Only success gives way to a failed write. Any other code says more."""
    return ExitCode.USAGE.value if write_error and code == ExitCode.OK else code


class GrescheckError(Exception):
    """An error whose message is complete without a traceback."""

    exit_code = ExitCode.INTERNAL_ERROR


class UsageError(GrescheckError):
    """A bad option or file, or a machine that lacks what the options need."""

    exit_code = ExitCode.USAGE


class NotUnderstood(GrescheckError):
    """Slurm printed something that we cannot read. Guessing could turn it into a pass."""

    def __init__(self, what: str, text: str) -> None:
        super().__init__(f"cannot read {what}:\n{text.rstrip() or '(no output)'}")


class Cause(str, Enum):
    """Why there is no evidence. Code decides by this, never by the message. The run record stores the value."""

    STATED = "stated"  # by a check, in its own words
    CLUSTER_CHANGED = "cluster_changed"  # the job got a node or partition that was not there when the run began
    COMMAND_FAILED = "command_failed"
    CONTROLLER_DIED = "controller_died"  # a sandbox's, which nobody will restart
    CONTROLLER_RESTARTED = "controller_restarted"
    JOB_LOST = "job_lost"  # cancelled, preempted, requeued or timed out
    JOB_STAYS = "job_stays"  # it does not end, or does not leave the queue
    JOB_TABLE_FULL = "job_table_full"  # MaxJobCount is reached, or too near
    KILLED_FOR_MEMORY = "killed_for_memory"
    MOVED = "moved"  # by the site, to another partition or cluster
    NEVER_REPORTED = "never_reported"
    NO_ANSWER = "no_answer"  # a command timed out
    NODES_UNAVAILABLE = "nodes_unavailable"
    NOT_SENT = "not_sent"
    OTHER_JOBS = "other_jobs"  # they alone were in the way, so a comparison does not count it as lost coverage
    OUTAGE = "outage"
    POLICY = "policy"
    QUEUE_TIMEOUT = "queue_timeout"
    STOPPED = "stopped"  # the run is ending
    UNDECIDABLE = "undecidable"  # all went well, but what was seen cannot settle the question


class NoEvidence(GrescheckError):
    """Makes a check inconclusive: Slurm did not answer, or a job never got far enough to prove anything."""

    exit_code = ExitCode.INCONCLUSIVE
    cause: Cause  # why, for programs
    said: str  # Slurm's own words, if it gave any

    def __init__(self, message: object = "", cause: Cause = Cause.STATED, said: str = "") -> None:
        super().__init__(message)
        self.cause, self.said = cause, said


class TurnedAway(NoEvidence):
    """The site's policy refused or held a job, which says nothing about the arithmetic."""

    def __init__(self, message: object = "", said: str = "") -> None:
        super().__init__(message, Cause.POLICY, said)


class NotApplicable(GrescheckError):
    """Makes a check not applicable: the cluster lacks what the case needs."""

    exit_code = ExitCode.INCONCLUSIVE


class HeldByOthers(NotApplicable):
    """The cluster has what the case needs, but other jobs hold it."""
