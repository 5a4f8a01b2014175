"""Reads a snapshot in three queries, however many jobs and nodes there are, or that of a few nodes."""

from __future__ import annotations

import contextlib
import os
import re
from collections import Counter
from collections.abc import Collection

from grescheck.errors import Cause, NoEvidence, NotUnderstood
from grescheck.model import hostlist
from grescheck.model.cluster import Cluster
from grescheck.model.evidence import Allocation
from grescheck.model.snapshot import Listing, Snapshot
from grescheck.model.states import JobState
from grescheck.slurm.client import Client
from grescheck.slurm.discovery import discover_nodes
from grescheck.slurm.fields import records
from grescheck.slurm.free_text import show_jobs
from grescheck.slurm.jobrecord import parse_job
from grescheck.slurm.queue import all_jobs

SHOW_JOBS = ("--all", "--local", "--details", "show", "jobs")
_MOST_SINGLE_QUERIES = 32
# A part of an array or a heterogeneous job may be on nodes that we did not ask about, and an ended job may be purged.
_MAY_BE_UNLISTED = re.compile(
    rf"JobId=\d+ (Array|Het)JobId=|.*\n   JobState=({'|'.join(state for state in JobState if state.is_over)}) "
)


def read_snapshot(client: Client, cluster: Cluster, sees_all_jobs: bool) -> Snapshot:
    """The queue comes last: if two snapshots' queues agree, no job changed while the second was read."""
    nodes = discover_nodes(client)
    text = show_jobs(client, *SHOW_JOBS)
    queue = all_jobs(client)
    return Snapshot(cluster, nodes, jobs_with_nodes(text, queue), sees_all_jobs, queue)


def read_snapshot_of(client: Client, cluster: Cluster, sees_all_jobs: bool, names: Collection[str]) -> Snapshot:
    """Without the records of jobs on other nodes, which on a large cluster take the controller seconds to send."""
    before = all_jobs(client, names)
    nodes = discover_nodes(client, hostlist.fold(names))
    jobs = read_jobs(client, [each.job_id for each in before if has_nodes(each)], before)
    queue = all_jobs(client, names)
    unchanged = {each.job_id for each in set(before) & set(queue)}
    return Snapshot(cluster, nodes, tuple(job for job in jobs if job.job_id in unchanged), sees_all_jobs, queue)


def read_jobs(client: Client, job_ids: Collection[int], queue: tuple[Listing, ...]) -> tuple[Allocation, ...]:
    """The records of those that are still there, and can be trusted."""
    if len(job_ids) > _MOST_SINGLE_QUERIES:
        return jobs_with_nodes(show_jobs(client, *SHOW_JOBS), all_jobs(client))
    found: list[Allocation] = []
    for job_id in job_ids:
        try:
            text = show_jobs(client, *SHOW_JOBS, str(job_id))
        except NoEvidence as error:
            if error.cause is not Cause.COMMAND_FAILED:
                raise
        else:  # the id of an array or a heterogeneous job brings all of its parts
            found += [job for job in jobs_with_nodes(text, queue) if job.job_id == job_id]
    return tuple(found)


def has_nodes(listing: Listing) -> bool:
    return not (listing.state.is_over or listing.state is JobState.PENDING)


def jobs_with_nodes(text: str, queue: tuple[Listing, ...]) -> tuple[Allocation, ...]:
    """Those whose records can be trusted. The snapshot says on which nodes any other is."""
    trusted, jobs = trusted_records(text, queue), []
    for listing in filter(has_nodes, queue):
        with contextlib.suppress(KeyError, NotUnderstood):
            job = parse_job(trusted[listing.job_id])
            if agree(job, listing):
                jobs.append(job)
    return tuple(jobs)


def agree(job: Allocation, listing: Listing) -> bool:
    # squeue lists only the nodes on which a completing job has yet to end.
    has_its_nodes = job.state is JobState.COMPLETING or {each.name for each in job.nodes} == set(listing.nodes)
    return job.state == listing.state and has_its_nodes


def trusted_records(text: str, queue: tuple[Listing, ...]) -> dict[int, str]:
    """By job id. An imitated record can get this far if its job's comment is changed while we read."""
    found = records(text, "JobId") if re.search("^JobId=", text, re.MULTILINE) else []
    heads = [record.partition(" ")[0] for record in found]
    times, listed = Counter(heads), {f"JobId={listing.job_id}": listing.job_id for listing in queue}
    is_real = [
        times[head] == 1 and (head in listed or bool(_MAY_BE_UNLISTED.match(record)))
        for head, record in zip(heads, found)
    ]
    return {
        listed[head]: record
        for head, record, real, next_is_real in zip(heads, found, is_real, [*is_real[1:], True])
        if real and next_is_real and head in listed and record.count("\n   JobState=") == 1
    }


def may_see_all_jobs(config: dict[str, str]) -> bool:
    """True if PrivateData hides no jobs from us. Operators also see all, but we cannot tell who is one."""
    is_administrator = os.geteuid() == 0 or config.get("SlurmUser", "").endswith(f"({os.geteuid()})")
    return is_administrator or "jobs" not in config.get("PrivateData", "").lower()
