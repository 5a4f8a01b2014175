"""Reads every node's and job's record for an audit. One that cannot be read is set aside, and stops nothing."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Collection
from dataclasses import dataclass, field

from grescheck.errors import NotUnderstood
from grescheck.model.cluster import Cluster
from grescheck.model.evidence import Allocation, NodeGrant
from grescheck.model.node import Node
from grescheck.model.recorded import Recorded
from grescheck.model.snapshot import Listing, Snapshot
from grescheck.slurm.asked import recorded
from grescheck.slurm.client import Client
from grescheck.slurm.discovery import discover_nodes, parse_nodes
from grescheck.slurm.fields import records
from grescheck.slurm.free_text import show_nodes, show_requests
from grescheck.slurm.jobrecord import parse_job
from grescheck.slurm.queue import all_jobs
from grescheck.slurm.snapshot import SHOW_JOBS, agree, has_nodes, trusted_records


@dataclass
class Records:
    """Of the jobs that have nodes."""

    snapshot: Snapshot
    jobs: list[Recorded] = field(default_factory=list)
    unreadable: dict[Listing, str] = field(default_factory=dict)  # with what is wrong
    missed: list[Listing] = field(default_factory=list)  # they started while we read


def readable_nodes(client: Client) -> tuple[tuple[Node, ...], list[str]]:
    """With what is wrong with each of the others."""
    try:
        return discover_nodes(client), []
    except NotUnderstood:
        nodes, problems = _nodes(client)
        if not nodes:
            raise
        return nodes, problems


def read_records(client: Client, cluster: Cluster, sees_all_jobs: bool, only: Collection[str] | None = None) -> Records:
    """At first, with the nodes as they were just discovered. `only` reads those nodes again, and parses no others."""
    nodes = cluster.nodes if only is None else _nodes(client, only)[0]
    text = show_requests(client, *SHOW_JOBS)
    queue = all_jobs(client)
    trusted, agreeing = trusted_records(text, queue), []
    found = Records(Snapshot(cluster, nodes, (), sees_all_jobs, queue, _resized(trusted)))
    for listing in filter(has_nodes, queue):
        if only is not None and not any(name in only for name in listing.nodes):
            continue
        try:
            job = parse_job(trusted[listing.job_id]) if listing.job_id in trusted else None
            if job and agree(job, listing):
                agreeing.append(job)
            if job and job.nodes:
                found.jobs.append(recorded(with_counted_cpus(job, cluster), trusted[listing.job_id]))
            else:
                found.missed.append(listing)
        except NotUnderstood as error:
            found.unreadable[listing] = f"job {listing.job_id}: {first_line(error)}"
    found.snapshot = dataclasses.replace(found.snapshot, jobs=tuple(agreeing))
    return found


def _resized(trusted: dict[int, str]) -> tuple[Allocation, ...]:
    found = []
    for record in (each for each in trusted.values() if "\n   ResizeTime=" in each):
        with contextlib.suppress(NotUnderstood):
            found.append(parse_job(record))
    return tuple(found)


def with_counted_cpus(job: Allocation, cluster: Cluster) -> Allocation:
    """With each node's CPUs as Slurm counts them."""

    if all(_counts_threads(cluster.nodes_by_name.get(each.name)) for each in job.nodes or job.former_nodes):
        return job

    def counted(grant: NodeGrant) -> NodeGrant:
        node = cluster.nodes_by_name.get(grant.name)
        cpus = node.cpus_among(grant.cpu_ids) if node else grant.cpus
        return grant if cpus == grant.cpus else dataclasses.replace(grant, cpus=cpus)

    return dataclasses.replace(job, nodes=(*map(counted, job.nodes),), former_nodes=(*map(counted, job.former_nodes),))


def _counts_threads(node: Node | None) -> bool:
    return not node or node.cpus_per_core == node.threads_per_core


def first_line(error: Exception) -> str:
    """Without the record that it quotes, which may hold other people's text."""
    return str(error).partition("\n")[0].removesuffix(":")[:200]


def _nodes(client: Client, only: Collection[str] | None = None) -> tuple[tuple[Node, ...], list[str]]:
    nodes, problems = list[Node](), []
    for record in records(show_nodes(client, "--all", "--details", "show", "nodes"), "NodeName"):
        name = record.split(maxsplit=1)[0].removeprefix("NodeName=")
        try:
            nodes += parse_nodes(record) if only is None or name in only else ()
        except NotUnderstood as error:
            problems.append(f"node {name}: {first_line(error)}")
    return tuple(nodes), problems
