"""What changed between two runs of a cluster, in words. No I/O."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import asdict

from grescheck.model import hostlist
from grescheck.results import gpu_changes, setups
from grescheck.results.history import Past, Setup
from grescheck.results.text import is_node_name

_ASKS_MORE = ("--strict", "--site", "--payload", "--whole-cluster", "--partition", "--occupancy")


def changes(old: Past, new: Past, same_checks: bool) -> Iterator[str]:
    if old.setup and new.setup:
        yield from configuration_changes(old.setup, new.setup)
        left = defaultdict(list)
        for name in new.out_of_service.keys() - old.out_of_service.keys():
            left[new.out_of_service[name]].append(name)
        yield from (f"{fold(names)} left service: {reason}" for reason, names in sorted(left.items()))
        if back := old.out_of_service.keys() - new.out_of_service.keys():
            yield f"{fold(back)} returned to service"
    for each in (each for each in new.gpu_changes if each not in old.gpu_changes):
        yield f"a GPU is {each.kind} on {each.node}: {gpu_changes.in_words(each)}"
    if same_checks:
        yield from our_changes(old, new)


def our_changes(old: Past, new: Past) -> Iterator[str]:
    before, after = (
        {"grescheck": run.grescheck, **{f"the run's {name}": run.selection.get(name) for name in _ASKS_MORE}}
        for run in (old, new)
    )
    return setups.differences(before, after, knows_all=True)


@functools.lru_cache(maxsize=1024)
def configuration_changes(old: Setup, new: Setup) -> list[str]:
    before, after = (setups.configuration(each.version, each.settings, each.partitions) for each in (old, new))
    was, now = ({node.name: node for node in each.nodes} for each in (old, new))
    knows_all = any(node.features or node.weight != 1 for node in old.nodes)
    changed = defaultdict(list)
    for name in (name for name in now if name in was and was[name] != now[name]):
        for change in setups.differences(asdict(was[name]), asdict(now[name]), knows_all):
            changed[change].append(name)
    return [
        *setups.differences(before, after, knows_all),
        *(f"on {fold(names)}, {change}" for change, names in changed.items()),
        *([f"new nodes: {fold(now.keys() - was.keys())}"] if now.keys() - was.keys() else []),
        *([f"nodes that are gone: {fold(was.keys() - now.keys())}"] if was.keys() - now.keys() else []),
    ]


def fold(names: Iterable[str]) -> str:
    return hostlist.fold(set(filter(is_node_name, names)))
