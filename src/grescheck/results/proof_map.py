"""The trend page's map of when each GPU was last proven."""

from __future__ import annotations

import datetime
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from grescheck.results.gpu_rows import GpuVerdict
from grescheck.results.history import Past, Setup
from grescheck.results.node_map import natural_order
from grescheck.results.past_changes import fold
from grescheck.results.proofs import Proofs, Standing

# The classes of the squares, with their words. See trend.html.
AGES = {
    "day": "within a day",
    "week": "within 7 days",
    "month": "within 30 days",
    "old": "longer ago",
    "untested": "not proven",
    "failed": "failed",
}
_DAYS = {"day": 1, "week": 7, "month": 30}


class Square(NamedTuple):
    age: str  # a key of AGES
    words: str  # such as "proven on 2026-03-01"


class MapNode(NamedTuple):
    name: str
    squares: list[Square]  # by index

    @property
    def gpus_by_words(self) -> dict[str, str]:
        indexes = defaultdict(list)
        for index, square in enumerate(self.squares):
            indexes[square.words].append(str(index))
        return {words: "all GPUs" if len(indexes) == 1 else f"GPU {','.join(each)}" for words, each in indexes.items()}

    @property
    def has_failed(self) -> bool:
        return any(square.age == "failed" for square in self.squares)


class ProofMap(NamedTuple):
    nodes: list[MapNode]
    problems: list[str]

    @property
    def counts(self) -> dict[str, int]:
        found = Counter(square.age for node in self.nodes for square in node.squares)
        return {age: found[age] for age in AGES if found[age]}

    def behind(self) -> list[tuple[Square, int, str]]:
        """What is not proven within 7 days, the worst first: how many GPUs, and their nodes."""
        nodes = defaultdict(list)
        for node in self.nodes:
            for square in (square for square in node.squares if square.age not in ("day", "week")):
                nodes[square].append(node.name)
        worst_first = sorted(nodes, key=lambda square: (-list(AGES).index(square.age), square.words))
        return [(each, len(nodes[each]), fold(nodes[each])) for each in worst_first]


def proof_map(runs: Sequence[Past], setup: Setup, now: datetime.datetime) -> ProofMap:
    proofs = Proofs(runs, setup.nodes, now)
    nodes = [
        MapNode(node.name, [_square(proofs.standings[node.name].get(index), now) for index in range(node.gpu_count)])
        for node in sorted(setup.nodes, key=lambda node: natural_order(node.name))
        if node.gpu_count
    ]
    return ProofMap(nodes, proofs.problems)


def _square(standing: Standing | None, now: datetime.datetime) -> Square:
    if standing is None:
        return Square("untested", "never proven")
    date = standing.started.date().isoformat()
    if standing.verdict is GpuVerdict.PROVEN:
        days = (now - standing.started) / datetime.timedelta(days=1)
        return Square(next((age for age, most in _DAYS.items() if days <= most), "old"), f"proven on {date}")
    if standing.verdict is GpuVerdict.FAILED:
        return Square("failed", f"failed on {date}")
    return Square("untested", f"undecided on {date}" if standing.verdict is GpuVerdict.UNDECIDED else "moved away")
