"""The errors that users see, and the exit codes."""

from enum import IntEnum


class ExitCode(IntEnum):
    OK = 0
    FAILED = 1
    INTERRUPTED = 2
    INTERNAL_ERROR = 3
    USAGE = 4
    NOTHING_SELECTED = 5
    INCONCLUSIVE = 10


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


class NoEvidence(GrescheckError):
    """Slurm did not answer, or a job never got far enough to prove anything."""

    exit_code = ExitCode.INCONCLUSIVE


class NoAnswer(NoEvidence):
    """A command timed out."""


class NotApplicable(GrescheckError):
    """The cluster lacks what a case needs."""

    exit_code = ExitCode.INCONCLUSIVE
