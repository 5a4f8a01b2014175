"""Memory sizes and counts, as users write them and as Slurm prints them. Memory is in MiB throughout."""

from __future__ import annotations

import functools
import math
import re
from fractions import Fraction

_MIB: dict[str, Fraction | int] = {"K": Fraction(1, 1024), "M": 1, "G": 1024, "T": 1024**2, "P": 1024**3}
_SIZE = re.compile(r"(\d{1,19}(?:\.\d{1,9})?)\s*(?:([KMGTP])(?:i?B)?)?", re.IGNORECASE | re.ASCII)
_COUNT = re.compile(r"(\d{1,20})([KMGTP])?", re.IGNORECASE | re.ASCII)
_INDEXES = re.compile(r"(\d{1,5})(?:-(\d{1,5}))?", re.ASCII)


@functools.lru_cache(maxsize=4096)
def parse_memory(text: str) -> int:
    """`1536`, `1.50G` or `512 GB`, in MiB. A part of a MiB rounds up, as in Slurm."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise ValueError(f"{text!r} is not a memory size, such as 16000M or 512G")
    return math.ceil(Fraction(match[1]) * _MIB[(match[2] or "M").upper()])


def prints_as(mebibytes: int, printed: str) -> bool:
    """Whether Slurm's `printed` size stands for this one. Two decimals lose precision only from terabytes up."""
    if re.fullmatch(r"\d+\.\d\d[TP]", printed):
        return abs(mebibytes - parse_memory(printed)) <= _MIB[printed[-1]] / 1024
    return mebibytes == parse_memory(printed)


def parse_count(text: str) -> int:
    """A GRES count, where each suffix multiplies by 1024."""
    match = _COUNT.fullmatch(text)
    if not match:
        raise ValueError(f"{text!r} is not a count")
    return int(match[1]) * int(1024 ** " KMGTP".index((match[2] or " ").upper()))


def parse_minutes(text: str) -> int:
    """A time as slurm.conf takes it, such as `90`, `1:30:00` or `2-12`. A part of a minute rounds up, as in Slurm."""
    match = re.fullmatch(r"(?:(\d{1,9})-)?(\d{1,10}(?::\d{1,9}){0,2})", text, re.ASCII)
    if not match:
        raise ValueError(f"{text!r} is not a time, such as 90, 1:30:00, 2-00:00:00 or UNLIMITED")
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    return int(match[1] or 0) * 24 * 60 + divide_up(sum(part * unit for part, unit in zip(parts, units)), 60)


def parse_time_limit(text: str) -> float:
    """A job's --time in minutes, which is infinite for `0` or `UNLIMITED`."""
    return math.inf if text.lower() in ("unlimited", "infinite", "-1") else parse_minutes(text) or math.inf


@functools.lru_cache(maxsize=4096)
def parse_indexes(text: str) -> tuple[int, ...]:
    """`0,2-3` as (0, 2, 3)."""
    indexes: list[int] = []
    for part in text.split(",") if text else ():
        match = _INDEXES.fullmatch(part)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise ValueError(f"{text!r} is not a list of indexes, such as 0,2-3")
        indexes += range(int(match[1]), int(match[2] or match[1]) + 1)
    return tuple(indexes)


def round_up(value: int, unit: int) -> int:
    return divide_up(value, unit) * unit


def divide_up(value: int, divisor: int) -> int:
    return -(-value // divisor)


class Size(int):
    """A number of MiB that keeps its spelling for the command line: `Size("1G") == 1024`."""

    spelling: str  # as it was typed

    def __new__(cls, spelling: str) -> Size:
        size = super().__new__(cls, parse_memory(spelling))
        size.spelling = spelling
        return size

    def __getnewargs__(self) -> tuple[str]:  # type: ignore[override]
        return (self.spelling,)


class TypedCount(int):
    """A number of GPUs that keeps their type for the command line: `TypedCount("a100", 2) == 2`."""

    kind: str
    spelling: str  # such as `a100:2`

    def __new__(cls, kind: str, count: int) -> TypedCount:
        typed = super().__new__(cls, count)
        typed.kind, typed.spelling = kind, f"{kind}:{count}"
        return typed

    def __getnewargs__(self) -> tuple[str, int]:  # type: ignore[override]
        return (self.kind, int(self))
