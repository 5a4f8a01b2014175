"""What a job got, in absolute numbers, and how that differs from what it got before."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct, field

from grescheck.model.gres import GPU
from grescheck.model.job import Part
from grescheck.model.plural import counted, joined


class Granted(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """Of one allocation, on all its nodes together. The run record stores it."""

    nodes: int = 0
    gres: dict[str, int] = field(default_factory=dict)  # by name and type, such as gpu:a100
    cpus: int = 0
    memory: int = 0  # in MiB
    partition: str = ""
    billing: int = 0
    placement: str = ""  # equal where like nodes hold the same numbers of its GPUs and tasks

    def in_words(self) -> dict[str, str]:
        gres = [_gres_in_words(name, count) for name, count in self.gres.items()]
        return {
            "nodes": counted(self.nodes, "node"),
            "gres": " + ".join(gres) or "no GPU",
            "cpus": counted(self.cpus, "CPU"),
            "memory": f"{self.memory}M" if self.memory else "no memory booked",
            "partition": f"partition {self.partition}",
            "billing": f"billing {self.billing}",
        }


def granted_to(part: Part) -> Granted:
    gres: Counter[str] = Counter()
    for item in (item for node in part.nodes for item in node.gres if item.count):
        gres[":".join(filter(None, (item.name, item.type)))] += item.count
    return Granted(
        nodes=len(part.nodes),
        gres=dict(sorted(gres.items())),
        cpus=sum(node.cpus for node in part.nodes),
        memory=sum(node.memory for node in part.nodes),
        partition=part.allocation.partition,
        billing=part.allocation.tres_count("billing"),
        placement=", ".join(f"{times} x {seat}" for seat, times in sorted(Counter(_seats(part)).items())),
    )


def difference(old: Granted, new: Granted) -> str:
    """Such as "1 CPU and 200M become 4 CPUs and 800M", or nothing."""
    before, after = old.in_words(), new.in_words()
    keys = [key for key in before if before[key] != after[key]]
    if (old.billing, new.billing) == (old.cpus, new.cpus):  # without weights, billing only repeats the CPUs
        keys = [key for key in keys if key != "billing"]
    if not keys:
        return ""
    was, now = (joined([side[key] for key in keys]) for side in (before, after))
    is_plural = len(keys) > 1 or was.endswith(("nodes", "CPUs", "GPUs", "shards"))
    return f"{was} {'become' if is_plural else 'becomes'} {now}"


def _gres_in_words(name_and_type: str, count: int) -> str:
    name, _, kind = name_and_type.partition(":")
    unit = {GPU: "GPU", "shard": "shard"}.get(name)
    return counted(count, f"{kind} {unit}".strip()) if unit else f"{count} {name_and_type}"


def _seats(part: Part) -> Iterable[str]:
    for grant in part.nodes:
        node = part.cluster.node(grant.name)
        size = f"{node.usable_cpus} CPUs/{node.usable_memory}M/{node.gres}"
        held = ",".join(str(item) for item in grant.gres if item.count) or "no GRES"
        yield f"{held} and {counted(len(part.tasks_on(grant)), 'task')} on {size}"
