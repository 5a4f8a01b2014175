"""Reads a snapshot in three queries, however many jobs and nodes there are."""

from __future__ import annotations

import contextlib
import os
import re
from collections import defaultdict

from grescheck.errors import NotUnderstood
from grescheck.model.cluster import Cluster
from grescheck.model.evidence import Allocation
from grescheck.model.snapshot import Listing, Snapshot
from grescheck.model.states import JobState
from grescheck.slurm.client import Client
from grescheck.slurm.discovery import discover_nodes
from grescheck.slurm.fields import records
from grescheck.slurm.jobrecord import parse_job
from grescheck.slurm.queue import all_jobs


def read_snapshot(client: Client, cluster: Cluster, sees_all_jobs: bool) -> Snapshot:
    """The queue comes last: if two snapshots' queues agree, no job changed while the second was read."""
    nodes = discover_nodes(client)
    text = client.output("scontrol", "--all", "--local", "--details", "show", "jobs")
    queue = all_jobs(client)
    return Snapshot(cluster, nodes, jobs_with_nodes(text, queue), sees_all_jobs, queue)


def jobs_with_nodes(text: str, queue: tuple[Listing, ...]) -> tuple[Allocation, ...]:
    """Any user's comment can imitate a record. So one counts only if it is the only one, and squeue agrees with it."""
    by_id = defaultdict(list)
    for record in records(text, "JobId") if re.search("^JobId=", text, re.MULTILINE) else ():
        by_id[record.partition(" ")[0]].append(record)
    jobs = []
    for listing in (each for each in queue if not (each.state.is_over or each.state is JobState.PENDING)):
        candidates = by_id[f"JobId={listing.job_id}"]
        with contextlib.suppress(NotUnderstood):  # the snapshot then says that it does not know all jobs there
            if len(candidates) == 1 and (job := parse_job(candidates[0])).state == listing.state:
                jobs.append(job)
    return tuple(jobs)


def may_see_all_jobs(config: dict[str, str]) -> bool:
    """True if PrivateData hides no jobs from us. Operators also see all, but we cannot tell who is one."""
    is_administrator = os.geteuid() == 0 or config.get("SlurmUser", "").endswith(f"({os.geteuid()})")
    return is_administrator or "jobs" not in config.get("PrivateData", "").lower()
