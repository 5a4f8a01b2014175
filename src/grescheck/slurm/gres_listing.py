"""Reads what `slurmd -G` prints."""

from __future__ import annotations

import re
from typing import NamedTuple

from grescheck.model.history import GpuSockets
from grescheck.model.node import Node
from grescheck.model.units import parse_indexes

_LINE = re.compile(r"Gres Name=gpu Type=(\S+) Count=(\d+) .*?File=(\S+) (?:Cores=([\d,-]*) )?")


class ListedGpu(NamedTuple):
    files: tuple[str, ...]
    type: str | None
    cores: tuple[int, ...]  # as Slurm numbers them


def parse_listing(text: str) -> list[ListedGpu]:
    """In the order of Slurm's indexes. The Index= that it prints is only the number in a file's name."""
    return [
        ListedGpu(tuple(own.split(",")), None if kind == "(null)" else kind, tuple(parse_indexes(cores)))
        for kind, count, files, cores in _LINE.findall(text)
        for own in ([files] if count == "1" else files.split(","))  # one GPU may have MultipleFiles
    ]


def sockets_of_gpus(text: str, node: Node) -> GpuSockets:
    return tuple(frozenset(core // node.cores_per_socket for core in each.cores) for each in parse_listing(text))
