"""The values of slurm.conf, as numbers, truths and lists."""

from __future__ import annotations

import functools
import re

from grescheck.model import hostlist
from grescheck.model.units import parse_minutes
from grescheck.sandbox.conf.lines import Line, Setting

NO_LIMIT = ("unlimited", "infinite")
YES, NO = ("yes", "up", "true", "1"), ("no", "down", "false", "0")


def number(line: Line, key: str, default: int = 0, most: int = 2**63) -> int:
    """UNLIMITED is 0."""
    if key not in line:
        return default
    if line[key].value.lower() in NO_LIMIT:
        return 0
    if not (found := re.fullmatch(r"([0-9]{1,20})([kK]?)", line[key].value)):
        unit = " of MiB" if "Mem" in key else ""
        raise line[key].error(f"Slurm takes only a whole number{unit} here")
    if (value := int(found[1]) * (1024 if found[2] else 1)) > most:
        raise line[key].error(f"more than the limit of {most:,}")
    return value


def minutes(line: Line, key: str) -> int:
    if key not in line or line[key].value.lower() in (*NO_LIMIT, "-1"):
        return 0
    with line[key].to_blame():
        return parse_minutes(line[key].value)


def is_on(line: Line, key: str) -> bool:
    if key in line and line[key].value.lower() not in (*YES, *NO):
        raise line[key].error("Slurm takes only YES or NO here")
    return key in line and line[key].value.lower() in YES


def items(text: str) -> list[str]:
    """Parted by commas, apart from those in brackets."""
    return re.findall(r"(?:[^\s,\[(]+|\[[^\]]*\]?|\([^)]*\)?)+", text)


def names(setting: Setting) -> list[str]:
    """Of nodes or switches, in the order of the list."""
    if re.fullmatch(r"\w[\w.-]*", setting.value, re.ASCII):  # many sites have a line for each node
        return [setting.value]
    with setting.to_blame():
        if hostlist.size(setting.value) > hostlist.MAX_NODES:
            raise ValueError(f"more than the limit of {hostlist.MAX_NODES:,} names")
        return [name for item in items(setting.value) for name in hostlist.expand(item)]


@functools.lru_cache(maxsize=64)
def folded(nodes: tuple[str, ...]) -> str:
    """Folding is slow, and many partitions and settings have the same nodes."""
    return hostlist.fold(nodes)


def as_line(values: dict[str, str]) -> str:
    """`folder.py` lets through no value that quotes could not hold."""
    return " ".join(
        f"{key}={value}" if re.fullmatch(r"\S+", value) else f'{key}="{value}"' for key, value in values.items()
    )
