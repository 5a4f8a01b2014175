"""How a cluster differs from what its site file declares."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Callable

from msgspec.structs import asdict

from grescheck.model import hostlist
from grescheck.model.cluster import Cluster
from grescheck.model.node import Node
from grescheck.model.release import Release
from grescheck.rules.claims import Claim, Code, claim, exactly

_HARDWARE = (
    "sockets",
    "cores_per_socket",
    "threads_per_core",
    "total_cpus",
    "memory",
    "reserved_cpus",
    "reserved_memory",
    "features",
    "weight",
)
# Files from before these keys cannot declare them, so each counts only where it has not this value.
_IF_DECLARED = {"features": "", "weight": 1, "unlimited_mem_per_cpu": False, "default_minutes": 0, "lln": False}


def node_differences(declared: Cluster, found: Cluster, is_chosen: Callable[[str], bool]) -> Iterator[Claim]:
    """A node without GPUs may be left out of the file."""
    for node in (node for node in declared.nodes if is_chosen(node.name)):
        actual = found.nodes_by_name.get(node.name)
        if actual is None:
            yield exactly(Code.NODE_EXISTS, True, False, node.name)
            continue
        if not actual.in_service:
            yield Claim(False, None, actual.state, node.name, Code.IN_SERVICE, said=actual.reason)
        if _resources(node) != _resources(actual) or _affinity_differs(node, actual):
            yield claim(Code.DECLARED_VALUE, False, node.gres, actual.gres, node.name, subject="gres")
        for key in _HARDWARE:
            if getattr(node, key) != _IF_DECLARED.get(key):
                yield from _difference(key, getattr(node, key), getattr(actual, key), node.name)
    for node in found.nodes:
        if node.gpu_count and node.name not in declared.nodes_by_name and is_chosen(node.name):
            yield exactly(Code.NO_EXTRA_NODE, None, node.gres, node.name)


def setting_differences(declared: Cluster, found: Cluster) -> Iterator[Claim]:
    if declared.name:
        yield from _difference("name", declared.name.lower(), found.name.lower())
    if declared.version and Release.parse(declared.version) != found.release:
        yield from _difference("version", declared.version, found.version)
    for key, value in asdict(declared.settings).items():
        yield from _difference(f"settings.{key}", value, getattr(found.settings, key))
    for kind in ("qos", "accounts"):
        actual = {limit.name: limit for limit in getattr(found, kind)}
        for limit in getattr(declared, kind):
            for key in ("max_gpus_per_job", "max_gpus_at_once", "max_mps_per_job"):
                yield from _difference(
                    f"{kind} {limit.name}: {key}", getattr(limit, key), getattr(actual.get(limit.name), key, 0)
                )


def partition_differences(declared: Cluster, found: Cluster) -> Iterator[Claim]:
    """Only the declared nodes count as members, and a partition without GPUs may be left out."""
    both = declared.nodes_by_name.keys() & found.nodes_by_name.keys()
    for partition in declared.partitions:
        actual = found.partition(partition.name)
        if actual is None:
            yield exactly(Code.PARTITION_EXISTS, True, False, subject=partition.name)
            continue
        wanted, present = (both & set(hostlist.expand(each.nodes)) for each in (partition, actual))
        for name in sorted(wanted ^ present):
            yield exactly(Code.PARTITION_MEMBER, name in wanted, name in present, name, subject=partition.name)
        for key, value in asdict(partition).items():
            if key != "nodes" and value != _IF_DECLARED.get(key):
                yield from _difference(f"partition {partition.name}: {key}", value, getattr(actual, key))
    for extra in found.partitions:
        if not declared.partition(extra.name) and any(node.gpu_count for node in found.nodes_of(extra)):
            yield exactly(Code.NO_EXTRA_PARTITION, None, extra.name, subject=extra.name)


def _difference(key: str, declared: object, actual: object, node: str = "") -> Iterator[Claim]:
    # The order of a list of keywords means nothing.
    values = [sorted(value.split(",")) if isinstance(value, str) else value for value in (declared, actual)]
    if values[0] != values[1]:
        yield claim(Code.DECLARED_VALUE, False, declared, actual, node, subject=key)


def _resources(node: Node) -> Counter[tuple[str, str]]:
    """Slurm gives shards and MPS the type of their GPU, and may change a type's letter case."""
    counts: Counter[tuple[str, str]] = Counter()
    for item in node.resources:
        counts[item.name, "" if item.name in ("shard", "mps") else (item.type or "").lower()] += item.count
    return +counts


def _affinity_differs(declared: Node, actual: Node) -> bool:
    """A file that states no affinity accepts any."""
    sockets = [{socket for item in node.gpus for socket in item.sockets} for node in (declared, actual)]
    return declared.has_affinity and sockets[0] != sockets[1]
