"""A job's broken claim, with the component and the node that it is about."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from grescheck.model import hostlist
from grescheck.model.evidence import NodeGrant
from grescheck.model.gres import GPU, count_of
from grescheck.model.job import Job, Part
from grescheck.model.node import Node
from grescheck.model.occupancy import Holder
from grescheck.model.request import Request
from grescheck.model.snapshot import Snapshot
from grescheck.rules.capacity import memory_defaults
from grescheck.rules.claims import Claim


class NodeFault(NamedTuple):
    """A broken claim about all the jobs of a node."""

    claim: Claim
    snapshot: Snapshot


class Case:
    """Without a node's name it is about the job's first node, or the one that it named or the widest."""

    def __init__(
        self,
        job: Job,
        part: Part | None,
        node_name: str,
        on_the_node: NodeFault | None = None,
        about: Mapping[str, Any] | None = None,
    ) -> None:
        self.about = about or {}  # the claim's further values
        self.step: Request = self.about.get("step", Request())  # the further step that the claim is about
        self.fault = on_the_node
        self.job, self.part, self.cluster = job, part, job.cluster
        self.request = part.request if part else job.request
        partition = part.partition if part else job.cluster.partition(self.request.partition)
        self.partition = partition or job.cluster.partitions[0]
        self.types = {item.type for item in self.request.all_gres if item.name == GPU and item.type}
        self.memory_options = dict(memory_defaults(self.request, job.cluster, self.partition))
        self.grants = (part.nodes or part.allocation.former_nodes) if part else ()
        self.grant = next((each for each in self.grants if node_name in ("", each.name)), NodeGrant("", 0, 0, ()))
        self.tasks = part.tasks_on(self.grant) if part else []

    @property
    def node(self) -> Node:
        name = self.grant.name or next(iter(hostlist.expand(self.request.nodelist or "")), "")
        return self.cluster.nodes_by_name.get(name) or max(self.candidates, key=self.gpus_on)

    @property
    def candidates(self) -> list[Node]:
        """The nodes that the job could have had."""
        barred = set(hostlist.expand(self.request.exclude or ""))
        members = [node for node in self.cluster.nodes_of(self.partition) if node.name not in barred]
        return members or list(self.cluster.nodes)

    def others_on(self, node: Node) -> list[Holder]:
        """All that other jobs may have held there when the job was placed."""
        around = self.job.surroundings
        held = (*around.held, *around.just_ended) if around else ()
        return [each for each in held if node.name in hostlist.expand(each.nodes)]

    def free_gpus_on(self, node: Node) -> int:
        return max(0, min(self.gpus_on(node), node.gpu_count - sum(each.gpu_count for each in self.others_on(node))))

    def gpus_on(self, node: Node) -> int:
        """Those of the types that the job names."""
        return sum(count_of(node.gpus, GPU, name) for name in self.types) if self.types else node.gpu_count
