"""A cluster's nodes and jobs at one moment."""

from __future__ import annotations

import functools
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

from grescheck.model.cluster import Cluster
from grescheck.model.evidence import Allocation, NodeGrant
from grescheck.model.node import Node
from grescheck.model.states import JobState


class Listing(NamedTuple):
    """A job's line in squeue."""

    job_id: int
    state: JobState
    nodes: tuple[str, ...]


class Holding(NamedTuple):
    """What one job holds on one node."""

    job: Allocation
    grant: NodeGrant


@dataclass(frozen=True)
class Snapshot:
    cluster: Cluster  # its settings and partitions, as they were discovered
    nodes: tuple[Node, ...]
    jobs: tuple[Allocation, ...]  # the records of those that have nodes: running, suspended or completing
    sees_all_jobs: bool  # False where PrivateData may hide some
    queue: tuple[Listing, ...] = ()  # every visible job, also pending and ended ones
    resized: tuple[Allocation, ...] = ()  # for an audit: those that have given up nodes, whether they have ended or not

    def holdings_on(self, node: str) -> list[Holding]:
        return self._holdings.get(node, [])

    def listings_on(self, node: str) -> frozenset[Listing]:
        """The jobs that are on the node, or were and are still remembered."""
        return frozenset(self._listings.get(node, ()))

    def knows_all_jobs_on(self, node: str) -> bool:
        """False where a job may be hidden, or its record could not be read."""
        known = {holding.job.job_id for holding in self.holdings_on(node)}
        return self.sees_all_jobs and all(
            listing.job_id in known or listing.state.is_over or listing.state is JobState.PENDING
            for listing in self.listings_on(node)
        )

    def of(self, node: Node) -> Snapshot:
        """With only that node, and with only what its jobs hold there."""
        jobs = (job if len(job.nodes) == 1 else replace(job, nodes=(own,)) for job, own in self.holdings_on(node.name))
        queue = (each._replace(nodes=(node.name,)) for each in self.listings_on(node.name))
        return Snapshot(self.cluster, (node,), tuple(jobs), self.sees_all_jobs, tuple(queue), self.resized)

    @functools.cached_property
    def _holdings(self) -> dict[str, list[Holding]]:
        by_node = defaultdict(list)
        for job in self.jobs:
            for grant in job.nodes:
                by_node[grant.name].append(Holding(job, grant))
        return by_node

    @functools.cached_property
    def _listings(self) -> dict[str, list[Listing]]:
        by_node = defaultdict(list)
        for listing in self.queue:
            for name in listing.nodes:
                by_node[name].append(listing)
        return by_node
