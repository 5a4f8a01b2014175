"""Notices other jobs on a scenario's nodes. What they take and give back would be counted for or against Slurm."""

from __future__ import annotations

from typing import Callable

from grescheck.errors import NoEvidence
from grescheck.jobs.lanes import Lane
from grescheck.model import hostlist
from grescheck.slurm.queue import ended_jobs, jobs_ever_on, my_jobs


class Company:
    """The jobs that are not ours and have held resources since this object was made."""

    def __init__(self, lane: Lane, is_ours: Callable[[str], bool]) -> None:
        self._lane, self._is_ours = lane, is_ours
        self._over_before = lane.patiently(lambda: ended_jobs(lane.client))

    def require_none_on(self, nodes: set[str]) -> None:
        if not nodes:
            return
        client, where = self._lane.client, hostlist.fold(nodes)
        there = self._lane.patiently(lambda: jobs_ever_on(client, where))
        mine = self._lane.patiently(lambda: my_jobs(client, "--states=all"))
        if others := there - self._over_before - {entry.job_id for entry in mine if self._is_ours(entry.name)}:
            raise NoEvidence(
                f"job {min(others)} is not this run's, and ran on {where}, which the check needs to itself"
            )
