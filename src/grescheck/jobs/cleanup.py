"""Cancels a run's jobs, and waits until they have left the queue."""

from __future__ import annotations

from typing import Callable

from grescheck.errors import Cause, NoEvidence
from grescheck.polling import poll
from grescheck.slurm import control
from grescheck.slurm.client import Client, failure
from grescheck.slurm.queue import Entry, my_jobs
from grescheck.target.connection import Connection


def cancel_jobs(client: Client, is_meant: Callable[[str], bool]) -> list[int]:
    """Only the user's own jobs with such a name, each by its id."""
    ids = sorted({entry.job_id for entry in my_jobs(client) if is_meant(entry.name) and entry.is_active})
    if ids:
        done = control.cancel(client, ids)
        if done.returncode and any(is_meant(entry.name) and entry.is_active for entry in my_jobs(client)):
            raise failure("scancel failed", done.stderr)
    return ids


def jobs_that_stay(connection: Connection, is_meant: Callable[[str], bool]) -> list[Entry]:
    """Waits until no job with such a name is pending, running or completing. Returns those that still are."""
    left: list[Entry] = []

    def are_gone() -> bool:
        left[:] = [entry for entry in connection.patiently(lambda: my_jobs(connection.client)) if is_meant(entry.name)]
        return not left

    poll(are_gone, connection.time_to_leave, longest_pause=2, pause=connection.pause)
    return left


def wait_until_gone(connection: Connection, is_meant: Callable[[str], bool]) -> None:
    if left := jobs_that_stay(connection, is_meant):
        problem = f"job {left[0].job_id} is still {left[0].state} after {connection.time_to_leave:g} s"
        raise NoEvidence(problem, Cause.JOB_STAYS)
