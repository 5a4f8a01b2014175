"""The GRES and TRES grammar, in every dialect that options, nodes and job records use."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass

from grescheck.model.units import parse_count, parse_indexes

GPU = "gpu"
SHARES_OF_A_GPU = ("shard", "mps")

_ITEM = re.compile(r"([^,()]+)(?:\(([^()]*)\))?")
_LIST = re.compile(rf"{_ITEM.pattern}(?:,{_ITEM.pattern})*")
_WORD = re.compile(r"\w[\w.+-]*", re.ASCII)
_EMPTY = ("", "(null)", "N/A", "none")


@dataclass(frozen=True)
class Gres:
    """A count of one generic resource, with the detail that its source gave."""

    name: str  # such as `gpu` or `shard`
    type: str | None = None  # such as `a100`
    count: int = 1  # how many
    indexes: tuple[int, ...] = ()  # the devices that a job holds
    shares: tuple[int, ...] = ()  # for shard and mps, how much of each of the node's GPUs it holds
    sockets: tuple[int, ...] = ()  # where a node's devices are attached
    no_consume: bool = False  # whether any number of jobs can have it at once

    def __str__(self) -> str:
        words = (self.name, self.type, "no_consume" if self.no_consume else None, str(self.count))
        affinity = f"(S:{','.join(map(str, self.sockets))})" if self.sockets else ""
        return ":".join(word for word in words if word) + affinity


@functools.lru_cache(maxsize=4096)
def parse_gres(text: str) -> tuple[Gres, ...]:
    """`gpu:2`, `gres/gpu:a100=2`, `gpu:a100:3(IDX:0,2-3),shard:2(2/4,0/4)` and the like."""
    if text in _EMPTY:
        return ()
    text = text.replace(":(null)", "")  # some releases print a missing type
    if not _LIST.fullmatch(text):
        raise ValueError(f"{text!r} is not a list of GRES, such as gpu:a100:4,shard:16")
    return tuple(_parse_item(*item) for item in _ITEM.findall(text))


def parse_gpus(value: int | str) -> tuple[Gres, ...]:
    """The value of --gpus and its relatives: `2`, `a100:2` or `a100:1,v100:1`."""
    return parse_gres(",".join(f"{GPU}:{item}" for item in str(value).split(",")))


def parse_tres(text: str) -> dict[str, str]:
    """`cpu=2,mem=1.50G,gres/gpu=1` by name, each value as it was printed."""
    if text in _EMPTY:
        return {}
    pairs = [item.partition("=") for item in text.split(",")]
    if not all(name and value for name, _, value in pairs):
        raise ValueError(f"{text!r} is not a list of TRES, such as cpu=2,mem=1G")
    return {name: value for name, _, value in pairs}


def count_of(items: Iterable[Gres], name: str = GPU, type: str | None = None) -> int:
    """How many of a GRES the items hold: of one type, or of any."""
    return sum(item.count for item in items if item.name == name and type in (None, item.type))


def names_shares(items: Iterable[Gres]) -> bool:
    """Whether shards or MPS are among the items, whatever their count."""
    return any(item.name in SHARES_OF_A_GPU for item in items)


def _parse_item(head: str, detail: str) -> Gres:
    words = re.sub(r"^gres[:/]", "", head).replace("=", ":").split(":")
    no_consume = "no_consume" in words[1:]
    name, *rest = (word for position, word in enumerate(words) if not (position and word == "no_consume"))
    # A type may begin with a digit (1g.10gb), so only a whole count is taken for one.
    count = parse_count(rest.pop()) if rest and re.fullmatch(r"\d+[KMGTPkmgtp]?", rest[-1]) else None
    if len(rest) > 1 or not all(_WORD.fullmatch(word) for word in (name, *rest)):
        raise ValueError(f"{head!r} is not a GRES, such as gpu:a100:4")
    indexes = shares = sockets = ()  # type: tuple[int, ...]
    kind, _, value = detail.partition(":")
    if kind == "IDX":
        indexes = () if value == "N/A" else parse_indexes(value)
    elif kind == "S":
        sockets = parse_indexes(value)
    elif kind == "CNT":
        count = parse_count(value)
    elif re.fullmatch(r"(\d+|-)/\d+(,(\d+|-)/\d+)*", detail):  # a dash for a GPU that is allocated whole
        shares = tuple(int(share.split("/")[0].replace("-", "0")) for share in detail.split(","))
        indexes = tuple(index for index, share in enumerate(shares) if share)
    elif detail:
        raise ValueError(f"({detail}) after {head!r} is not a known kind of GRES detail")
    if count is None:
        count = len(indexes) if kind == "IDX" else 1
    return Gres(name, rest[0] if rest else None, count, indexes, shares, sockets, no_consume)
