"""Cancels a run's jobs, and looks at the nodes that they leave behind."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Callable, NamedTuple

from grescheck.errors import NoEvidence
from grescheck.jobs.bench import wait_until_gone
from grescheck.jobs.lanes import Lane
from grescheck.model.cluster import Node
from grescheck.model.scope import Scope
from grescheck.slurm.client import Client
from grescheck.slurm.queue import my_jobs

# The reasons that Slurm gives when a job takes a node out. On a shared cluster any other may be an administrator's.
_SET_BY_A_JOB = re.compile("prolog|epilog|Kill task failed|batch job|launch|Duplicate jobid|SpoolDir", re.IGNORECASE)


class Harm(NamedTuple):
    node: str
    what: str
    is_ours: bool  # False where the node may just as well have failed by itself


def cancel_jobs(client: Client, is_meant: Callable[[str], bool]) -> list[int]:
    """Only the user's own jobs with such a name, each by its id."""
    ids = sorted({entry.job_id for entry in my_jobs(client) if is_meant(entry.name) and entry.is_active})
    if ids:
        done = client.run("scancel", "--quiet", *map(str, ids))
        if done.returncode and any(is_meant(entry.name) and entry.is_active for entry in my_jobs(client)):
            raise NoEvidence(f"scancel failed: {done.stderr.strip()}")
    return ids


def harm_done(lane: Lane, scope: Scope, nodes_used: set[str], is_ours: Callable[[str], bool]) -> Iterator[Harm]:
    """The nodes of our jobs that have left service since the run began, or that still hold resources for no job."""
    try:
        wait_until_gone(lane, is_ours)
    except NoEvidence:
        lane.check_alive()
        for entry in (entry for entry in my_jobs(lane.client) if is_ours(entry.name)):
            what = f"job {entry.job_id} is still {entry.state} after --queue-timeout, perhaps in a slow Epilog"
            yield from (Harm(name, what, False) for name in entry.nodes or ["the queue"])
    for node in lane.nodes_now(0):
        earlier = scope.cluster.nodes_by_name.get(node.name)
        if earlier and node.name in nodes_used:
            if earlier.in_service and not node.in_service:
                by_itself = "not_responding" in node.state or re.search("Not responding|rebooted", node.reason)
                had_company = earlier.used_cpus or node.used_cpus
                by_a_job = scope.whole_cluster or (_SET_BY_A_JOB.search(node.reason) and not had_company)
                yield Harm(
                    node.name,
                    f"it is {node.state}: {node.reason or 'no reason given'}",
                    bool(by_a_job and not by_itself),
                )
            elif _holds_for_no_job(node) and not _holds_for_no_job(earlier):
                held = f"it is idle and still holds {node.used_memory}M and {node.used_gres or 'no GRES'}"
                yield Harm(node.name, held, scope.whole_cluster)  # so does a node with somebody's suspended job


def _holds_for_no_job(node: Node) -> bool:
    return node.state == "idle" and bool(node.used_gres or node.used_memory)
