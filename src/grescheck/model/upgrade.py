"""What became of a node's GPU jobs when Slurm was upgraded under them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from grescheck.model.cluster import Cluster, Partition
from grescheck.model.evidence import Allocation
from grescheck.model.node import Node


@dataclass(frozen=True)
class Upgrade:
    """The records are by job id. The first job runs with one GPU, and the last asks for the same and has to wait."""

    cluster: Cluster  # under the old release
    partition: Partition
    typed: bool  # whether the jobs named a GPU type
    before: Mapping[int, Allocation]
    after: Mapping[int, Allocation]
    at_the_end: Mapping[int, Allocation]
    node_at_the_end: Node
