"""How two tables of `summary.py` differ, and which of those differences a twin cannot show."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from grescheck.model import hostlist
from grescheck.sandbox.conf import keys, lua
from grescheck.sandbox.conf.summary import MISSING
from grescheck.sandbox.conf.values import items

_OF_NODES = re.compile(r"(nodes|gres\.conf for) (\S+): (.*)")
# A twin lacks these, and they decide whether a job runs, or what it gets or sees.
_NOT_IN_A_TWIN = re.compile(
    "(Allow|Deny)(Accounts|Qos|Groups)|QOS|AccountingStorageEnforce|AllocNodes|RootOnly|MCS.*|AutoDetect|CliFilter.*"
    r"|TaskProlog.*|TaskPlugin.*|ConstrainCores|NodeFeaturesPlugins|PlugStackConfig|cli_filter\.lua|plugstack\.conf"
)
_ONLY_IF_ENFORCED = re.compile("Constrain(Devices|RAMSpace)|AllowedRAMSpace")
_AMONG_JOBS = re.compile("Preempt.*|Priority.*|FairShare.*|GraceTime|OverSubscribe|Exclusive.*|Scheduler.*|LLN")
_OF_NO_JOB = (keys.DAEMONS, keys.RECORDS, keys.TIMINGS, keys.POWER, keys.OBSOLETE, keys.PROGRAMS)


class Difference(NamedTuple):
    name: str
    old: str  # empty if it is not set
    new: str
    is_whole: bool = False  # whether its nodes or its partition are on one side only

    @property
    def key(self) -> str:
        return self.name.rpartition(": ")[2]

    @property
    def acts_among_jobs(self) -> bool:
        return bool(_AMONG_JOBS.fullmatch(self.key)) and not self.is_whole

    @property
    def may_bear_on_jobs(self) -> bool:
        known = keys.GENERAL.get(self.key.lower())
        return not (known and known.fate in _OF_NO_JOB)

    def is_beyond_a_twin(self, enforces: bool) -> bool:
        """For a twin from a site's own files."""
        if self.key == "JobSubmitPlugins":
            changed = set(items(self.old)) ^ set(items(self.new))
            return any(re.fullmatch(keys.DROPPED_WORDS[self.key][0], name) for name in changed)
        is_lacking = _NOT_IN_A_TWIN.fullmatch(self.key) or (not enforces and _ONLY_IF_ENFORCED.fullmatch(self.key))
        return self.key == lua.UNSEEN or MISSING in (self.old, self.new) or (bool(is_lacking) and not self.is_whole)


def differences(old: dict[str, str], new: dict[str, str]) -> list[Difference]:
    names = [name for name in old | new if old.get(name) != new.get(name)]
    found = [
        Difference(name, old.get(name, ""), new.get(name, ""), _is_of_a_lone_partition(name, old, new))
        for name in names
        if not _OF_NODES.fullmatch(name)
    ]
    return [*found, *_of_nodes(names, old, new)]


def _is_of_a_lone_partition(name: str, old: dict[str, str], new: dict[str, str]) -> bool:
    members = f"{name.rpartition(': ')[0]}: Nodes"
    return name.startswith("partition ") and (members in old) != (members in new)


def _of_nodes(names: list[str], old: dict[str, str], new: dict[str, str]) -> Iterator[Difference]:
    """A table names all nodes that share a value, so one further node would make every entry differ."""
    values: dict[tuple[str, str, str], list[str]] = defaultdict(lambda: ["", ""])
    for name in names:
        if found := _OF_NODES.fullmatch(name):
            for at, side in ((at, side) for at, side in enumerate((old, new)) if name in side):
                for node in hostlist.expand(found[2]):
                    values[found[1], found[3], node][at] = side[name]
    in_both = _all_nodes(old) & _all_nodes(new)
    groups = defaultdict(list)
    for (title, key, node), (was, now) in values.items():
        if was != now:
            groups[title, key, was, now, node not in in_both].append(node)
    for (title, key, was, now, is_whole), nodes in groups.items():
        yield Difference(f"{title} {hostlist.fold(nodes)}: {key}", was, now, is_whole)


def _all_nodes(table: dict[str, str]) -> set[str]:
    found = filter(None, map(_OF_NODES.fullmatch, table))
    return {node for each in found if each[3] == "CPUs" for node in hostlist.expand(each[2])}
