"""Slurm's job states, its launchers, and the ways to end a job. Each member equals its text."""

from __future__ import annotations

from enum import Enum


class TextEnum(str, Enum):
    """Prints as its text on every Python."""

    def __str__(self) -> str:
        return str(self.value)

    def __repr__(self) -> str:
        return repr(self.value)


class JobState(TextEnum):
    """A job's state, as squeue(1) names it."""

    PENDING = "PENDING"
    CONFIGURING = "CONFIGURING"
    RUNNING = "RUNNING"
    SUSPENDED = "SUSPENDED"
    STOPPED = "STOPPED"
    COMPLETING = "COMPLETING"
    BOOT_FAIL = "BOOT_FAIL"
    CANCELLED = "CANCELLED"
    COMPLETED = "COMPLETED"
    DEADLINE = "DEADLINE"
    FAILED = "FAILED"
    NODE_FAIL = "NODE_FAIL"
    OUT_OF_MEMORY = "OUT_OF_MEMORY"
    PREEMPTED = "PREEMPTED"
    TIMEOUT = "TIMEOUT"

    @classmethod
    def _missing_(cls, value: object) -> JobState | None:
        """Slurm shows some flags, such as REQUEUE_HOLD, in place of the state, and new releases add more."""
        if not (isinstance(value, str) and value.isidentifier() and value.isupper()):
            return None
        other = str.__new__(cls, value)
        other._name_ = other._value_ = value
        return other

    @property
    def is_over(self) -> bool:
        """Whether the job has ended, and has given everything back."""
        return self in _OVER


_OVER = {
    JobState.BOOT_FAIL,
    JobState.CANCELLED,
    JobState.COMPLETED,
    JobState.DEADLINE,
    JobState.FAILED,
    JobState.NODE_FAIL,
    JobState.OUT_OF_MEMORY,
    JobState.PREEMPTED,
    JobState.TIMEOUT,
}


class Launcher(TextEnum):
    """The command that submits a job."""

    SRUN = "srun"
    SBATCH = "sbatch"
    SALLOC = "salloc"


class Ending(TextEnum):
    """How a scenario ends a job."""

    SUCCESS = "success"  # it exits 0
    FAILURE = "failure"  # it exits 1
    SCANCEL = "scancel"
    INTERRUPT = "interrupt"  # Ctrl-C

    @classmethod
    def _missing_(cls, value: object) -> None:
        raise ValueError(f"{value!r} is not a way to end a job; choose from {', '.join(cls)}")
