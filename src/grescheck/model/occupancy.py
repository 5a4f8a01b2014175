"""What other jobs hold on a cluster's nodes: as a layout declares it, or as it was found around one of our jobs."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Optional

from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from grescheck.errors import UsageError
from grescheck.model import hostlist, tomlform
from grescheck.model.cluster import Cluster, Partition
from grescheck.model.forms import Count, GresList, Memory
from grescheck.model.gres import GPU, count_of, parse_gres
from grescheck.model.node import Node

NONE = "none"  # as the value of --occupancy


class Holder(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """An `[[occupancy]]` entry: one job on each of its nodes. A job takes at least a core and 1M."""

    # Not expanded until it is checked, so that the first unknown node ends the reading.
    nodes: Annotated[str, Meta(extra={"form": "list"})]  # their names
    gpus: Count = 0  # how many whole GPUs
    gpu_type: Annotated[str, Meta(pattern=r"\A[\w.+-]*\Z")] = ""  # of those GPUs; any, if left out
    gpu_indexes: tuple[Count, ...] = ()  # exactly these, in place of a number and a type
    gres: GresList = ""  # other than whole GPUs, such as `shard:3`
    cores: Count = 0  # with all of their threads
    memory: Memory = 0  # in MiB

    @property
    def gpu_count(self) -> int:
        """How many whole GPUs it holds on each node."""
        return len(self.gpu_indexes) or self.gpus

    @property
    def holds_nothing(self) -> bool:
        """Such an entry starts no job. It only keeps its nodes in a twin that shrinks."""
        return not (self.gpu_count or self.gres or self.cores or self.memory)

    def __str__(self) -> str:
        """As --occupancy takes it."""
        values = {**asdict(self), "gpu_indexes": ",".join(map(str, self.gpu_indexes))}
        values["memory"] = self.memory and f"{self.memory}M"
        return " ".join([values.pop("nodes"), *(f"{key}={value}" for key, value in values.items() if value)])


Occupancy = tuple[Holder, ...]


@dataclass(frozen=True)
class Surroundings:
    """What else was held in a job's partition, just after the job was placed."""

    held: Occupancy  # one entry may stand for several jobs
    nodes: frozenset[str]  # all that `held` speaks for; of a large partition, not every one
    closed: frozenset[str]  # those of them that were out of service or reserved
    is_the_layouts: bool  # whether these are the holders that the sandbox starts with
    is_steady: bool = True  # False where jobs may have started or ended since this one was placed
    just_ended: Occupancy = ()  # those of them that were ours


class _Entries(Struct):
    occupancy: Occupancy


def spelt(occupancy: Occupancy) -> str:
    """As the value of --occupancy."""
    return "; ".join(map(str, occupancy)) or NONE


def parse_occupancy(text: str) -> Occupancy:
    """From such as `n1 gpus=2 memory=4G; n[2-3] gpu_indexes=0,2`."""
    lines = []
    for nodes, *words in filter(None, map(str.split, text.split(";"))):
        if "=" in nodes or not all("=" in word for word in words):
            raise UsageError("--occupancy: write each job as its nodes and then KEY=VALUE, as in 'n1 gpus=2 cores=4'")
        lines += ["[[occupancy]]", f"nodes = {json.dumps(nodes)}"]
        for key, _, value in (word.partition("=") for word in words):
            lines.append(f"{json.dumps(key)} = {json.dumps(value.split(',') if 'index' in key.lower() else value)}")
    return tomlform.decode("\n".join(lines), _Entries, "--occupancy", 1).occupancy


def by_node(occupancy: Occupancy) -> dict[str, list[Holder]]:
    """Each job by itself. The choosiest come first, so that the others cannot take their GPUs."""
    found = defaultdict(list)
    for holder in sorted(occupancy, key=lambda each: (not each.gpu_indexes, not each.gpu_type)):
        for name in () if holder.holds_nothing else hostlist.expand(holder.nodes):
            found[name].append(replace(holder, nodes=name))
    return dict(found)


def folded(holders: Iterable[Holder]) -> Occupancy:
    """One entry for the nodes that hold the same, from holders of one node each."""
    alike, seen = defaultdict(list), Counter[Holder]()
    for holder in holders:
        seen[holder] += 1
        alike[replace(holder, nodes=""), seen[holder]].append(holder.nodes)
    return tuple(replace(holder, nodes=hostlist.fold(names)) for (holder, _), names in alike.items())


def partition_for_holders(cluster: Cluster, node_name: str) -> Optional[Partition]:
    """Of the node's partitions that are up, the one that leaves a job most freedom."""

    def obstacles(partition: Partition) -> tuple[int, ...]:
        return (
            partition.over_subscribe == "exclusive",
            -partition.priority_tier if cluster.settings.preempt_type else 0,  # or a job could end the holder
            bool(partition.max_cpus_per_node or partition.max_mem_per_cpu or partition.max_mem_per_node),
            partition.min_nodes > 1,
            not partition.default,
        )

    up = [each for each in cluster.partitions if each.state == "up" and node_name in hostlist.expand(each.nodes)]
    return min(up, key=obstacles, default=None)


def occupancy_problem(occupancy: Occupancy, cluster: Cluster) -> Optional[str]:
    """Why no jobs could hold this."""
    jobs = 0
    for at, holder in enumerate(occupancy):
        try:
            names = hostlist.expand(holder.nodes)
        except ValueError as error:
            return f"occupancy[{at}].nodes: {error}"
        if (jobs := jobs + len(names)) > hostlist.MAX_NODES:
            return f"occupancy: more than the limit of {hostlist.MAX_NODES:,} jobs"
        if unknown := set(names) - cluster.nodes_by_name.keys():
            return f"occupancy[{at}].nodes: no [[nodes]] entry describes {hostlist.fold(unknown)}"
        if problem := ("it names no node" if not names else _entry_problem(holder)):
            return f"occupancy[{at}]: {problem}"
    for name, holders in by_node(occupancy).items():
        if problem := _node_problem(cluster.node(name), holders):
            return f"occupancy: {name} {problem}"
    return None


def _entry_problem(holder: Holder) -> Optional[str]:
    if holder.gpu_indexes and (holder.gpu_type or holder.gpus not in (0, holder.gpu_count)):
        return "gpu_indexes already says which GPUs and how many, so leave out gpus and gpu_type"
    if holder.gpu_type and not holder.gpus:
        return "gpu_type needs a number of gpus"
    if count_of(parse_gres(holder.gres)):
        return "give whole GPUs as gpus, and not in gres"
    return None


def _node_problem(node: Node, holders: Sequence[Holder]) -> Optional[str]:
    if not node.in_service:
        return f"is {node.state}, so no job can start there"
    indexes = [index for holder in holders for index in holder.gpu_indexes]
    if len(set(indexes)) < len(indexes):
        return "has a GPU that is listed twice"
    if max(indexes, default=-1) >= node.gpu_count:
        return f"has no GPU {max(indexes)}: it has {node.gpu_count}, numbered from 0"
    others = [item for holder in holders for item in parse_gres(holder.gres)]
    amounts = {
        "GPUs": (sum(holder.gpu_count for holder in holders), node.gpu_count),
        "cores": (sum(holder.cores or 1 for holder in holders), node.usable_cpus // node.cpus_per_core),
        "MiB of memory": (sum(holder.memory for holder in holders), node.usable_memory),
        **{item.name: (count_of(others, item.name), count_of(node.resources, item.name)) for item in others},
    }
    for kind in {holder.gpu_type for holder in holders} - {""}:
        typed = sum(holder.gpus for holder in holders if holder.gpu_type == kind)
        typed += sum(type_of_gpu(node, index) == kind for index in indexes)
        amounts[f"GPUs of type {kind}"] = (typed, count_of(node.resources, GPU, kind))
    for what, (held, there) in amounts.items():
        if held > there:
            return f"has {there} {what} for jobs, and they would hold {held}"
    return None


def type_of_gpu(node: Node, index: int) -> Optional[str]:
    """In a sandbox, which numbers a node's GPUs in the order of its `gres`."""
    for item in node.gpus:
        if (index := index - item.count) < 0:
            return item.type
    return None
