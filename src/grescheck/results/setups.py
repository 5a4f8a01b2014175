"""How the clusters of two runs differ: in release, settings, partitions and kinds of node."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import asdict

from grescheck.model.cluster import Cluster, Partition, Settings
from grescheck.results.record import Run

Facts = dict[str, object]

# Earlier records lack these, and would seem to have their defaults.
LATER_FIELDS = ("default_minutes", "lln", "features", "weight")


def setup_changes(old: Run, new: Run, with_service: bool = True) -> Iterator[str]:
    """Such as `def_mem_per_cpu: 100 -> 7`. Without `with_service`, a drained node is no change."""
    if old.cluster and new.cluster:
        knows_all = bool(old.audit) or any(job.granted for result in old.results for job in result.jobs)
        before, after = (each if with_service else each.as_if_all_in_service for each in (old.cluster, new.cluster))
        yield from differences(_facts(before), _facts(after), knows_all)


def differences(before: Mapping[str, object], after: Mapping[str, object], knows_all: bool) -> Iterator[str]:
    """`knows_all` says that `before` is of a record that has the later fields."""
    for key in {**before, **after}:
        was, now = before.get(key) or None, after.get(key) or None
        if was != now and (was or knows_all or not key.startswith(LATER_FIELDS)):
            yield f"{key}: {was or 'none'} -> {now or 'none'}"


def configuration(version: str, settings: Settings, partitions: Iterable[Partition]) -> Facts:
    facts: Facts = {"Slurm version": version, **asdict(settings)}
    for partition in partitions:
        facts.update({f"{key} of partition {partition.name}": value for key, value in asdict(partition).items()})
    return facts


def _facts(cluster: Cluster) -> Facts:
    shapes = Counter(
        f"nodes {'in' if node.in_service else 'out of'} service with {node.gres or 'no GRES'}, "
        f"{node.usable_cpus} CPUs and {node.usable_memory}M"
        for node in cluster.nodes
    )
    return {"name": cluster.name, **configuration(cluster.version, cluster.settings, cluster.partitions), **shapes}
