"""Slurm's node ranges, such as `gpu[01-16],big1`."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

MAX_NODES = 100_000

# NodeSet also knows groups, wildcards, steps and set operators, none of which Slurm has.
_BRACKETS = r"\[\d{1,18}(?:-\d{1,18})?(?:,\d{1,18}(?:-\d{1,18})?)*\]"
_PATTERN = rf"\w(?:[\w.-]|{_BRACKETS})*"


@functools.lru_cache(maxsize=4096)
def expand(ranges: str) -> tuple[str, ...]:
    """Every name in the ranges, once, in natural order."""
    is_one_name = re.fullmatch(r"\w[\w.-]*", ranges, re.ASCII)  # NodeSet takes a hundred times as long
    return (ranges,) if is_one_name else tuple(_node_set(ranges))


@functools.lru_cache(maxsize=256)
def members(ranges: str) -> frozenset[str]:
    """For asking again and again whether a node is in a partition."""
    return frozenset(expand(ranges))


def normal(ranges: str) -> str:
    """The same nodes, folded. Much quicker than folding their names one by one."""
    return str(_node_set(ranges))


def fold(names: Iterable[str]) -> str:
    return _folded(",".join(names))


@functools.lru_cache(maxsize=16)  # partitions often have the same nodes
def _folded(names: str) -> str:
    return str(NodeSet(names, resolver=RESOLVER_NOGROUP))


def _node_set(ranges: str) -> NodeSet:
    if ranges and not re.fullmatch(f"{_PATTERN}(?:,{_PATTERN})*", ranges, re.ASCII):
        raise ValueError(f"{ranges[:200]!r} is not a list of nodes, such as gpu[01-16],big1")
    if size(ranges) > MAX_NODES:
        raise ValueError(f"{ranges[:200]!r} names more than the limit of {MAX_NODES:,} nodes")
    try:
        return NodeSet(ranges, resolver=RESOLVER_NOGROUP)
    except NodeSetException as error:
        raise ValueError(f"{ranges[:200]!r} is not a list of nodes: {error}") from error


def size(text: str) -> int:
    """How many names the text has, worked out without building them. It counts to just over the limit."""
    total = 0
    for pattern in re.findall(_PATTERN, text):
        names = 1
        for brackets in re.findall(_BRACKETS, pattern):
            names = min(names * span_size(brackets), MAX_NODES + 1)
        total += names
    return min(total, MAX_NODES + 1)


def span_size(text: str) -> int:
    """How many numbers `0,2-3` stands for."""
    spans = re.findall(r"(\d{1,18})(?:-(\d{1,18}))?", text)
    return sum(abs(int(last or first) - int(first)) + 1 for first, last in spans)
