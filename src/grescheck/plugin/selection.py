"""Which checks a run collects: the sweep and the inventory only where they are asked for."""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path
from typing import Callable

import pytest

from grescheck.files import suite_folder
from grescheck.model import hostlist
from grescheck.model.made_up import made_up_nodes
from grescheck.model.node import Node
from grescheck.plugin.planning import parameters
from grescheck.results.record import INVENTORY_FILE, SWEEP_FILE
from grescheck.target.base import Target


def asked_for(items: list[pytest.Item], config: pytest.Config, with_the_sweep: bool = True) -> list[pytest.Item]:
    """Checks that have no cases, or no site file to compare with, are no part of the run."""
    return [
        item
        for item in items
        if not item.name.endswith(("[NOTSET]", "[swept_node0]", "[job0]"))
        and isinstance(parameters(item).get("detecting_node", ""), str)
        and (config.option.site or not item.get_closest_marker("inventory"))
        and (with_the_sweep or not compares_nodes(item))
    ]


def sweeps_a_node(item: pytest.Item) -> bool:
    return "swept_node" in getattr(item, "fixturenames", ())


def compares_nodes(item: pytest.Item) -> bool:
    return "swept_gpus" in getattr(item, "fixturenames", ())


def with_implied(items: list[pytest.Item], session: pytest.Session) -> list[pytest.Item]:
    """Whatever -k, a path or --lf selects, --payload brings the sweep and --site the inventory, which come first."""
    option = session.config.option
    needs_the_sweep = (
        option.payload or option.proven_within or (any(map(compares_nodes, items)) and not option.only_owed)
    )
    if needs_the_sweep and not any(item.get_closest_marker("sweep") and not compares_nodes(item) for item in items):
        items = [*filter(sweeps_a_node, _shipped(session, SWEEP_FILE)), *items]
    if option.site:
        inventory = _shipped(session, INVENTORY_FILE)
        ids = {each.nodeid for each in inventory}
        rest = [item for item in items if item.nodeid not in ids]
        items = inventory + sorted(rest, key=lambda item: not item.get_closest_marker("sweep"))
    return _with_comparisons_last(items, session)


def _with_comparisons_last(items: list[pytest.Item], session: pytest.Session) -> list[pytest.Item]:
    """A swept GPU is not proven before it has been compared with the others, so no selection leaves that out."""
    comparisons = {item.nodeid: item for item in items if compares_nodes(item)}
    if any(map(sweeps_a_node, items)):
        shipped = filter(compares_nodes, _shipped(session, SWEEP_FILE))
        comparisons = {**{item.nodeid: item for item in shipped}, **comparisons}
    return [*(item for item in items if not compares_nodes(item)), *comparisons.values()]


def in_turn(items: list[pytest.Item], rank: Callable[[str], float]) -> list[pytest.Item]:
    """With the swept nodes in that order. All other checks keep their places."""
    nodes = iter(sorted(filter(sweeps_a_node, items), key=lambda item: rank(parameters(item)["swept_node"])))
    return [next(nodes) if sweeps_a_node(item) else item for item in items]


def only_sweeps(items: list[pytest.Item]) -> bool:
    """Whether no other check sends a job."""
    return not any({"job", "bench", "stage"} & parameters(item).keys() for item in items)


def _shipped(session: pytest.Session, file: str) -> list[pytest.Item]:
    module = pytest.Module.from_parent(session, path=suite_folder() / file, nodeid=file)
    return asked_for([each for each in module.collect() if isinstance(each, pytest.Item)], session.config)


def sweep_is_wanted(config: pytest.Config) -> bool:
    option = config.option
    by_name = re.search(r"(?<!not )sweep", f"{option.markexpr} {option.keyword}")
    by_file = any(re.search(r"\btest_sweep\.py(::|$)", each) for each in config.args)
    return bool(option.site or option.payload or option.proven_within or by_name or by_file)


def nodes_to_sweep(target: Target) -> dict[str, Node]:
    """The GPU nodes that the cluster has or that the site file declares, within the run's options."""
    if target.layout is None:
        target.open()
    found = target.layout or target.scope.cluster
    submit = target.scope.submit if target.is_open else target.options.submit
    listed = set(hostlist.expand(submit.nodelist))
    nodes: dict[str, Node] = {}
    for cluster in filter(None, (found, target.options.site)):
        partition = cluster.partition(submit.partition) if submit.partition else None
        for node in cluster.nodes_of(partition) if partition else () if submit.partition else cluster.nodes:
            chosen = target.scope.includes(node.name) if target.is_open else not listed or node.name in listed
            if chosen and node.gpu_count > (nodes[node.name].gpu_count if node.name in nodes else 0):
                nodes[node.name] = node
    return {name: nodes[name] for name in hostlist.expand(hostlist.fold(nodes))}


def detecting_nodes(target: Target) -> list[str]:
    """One of each kind of the sandbox's nodes that detect their GPUs, within the run's options."""
    if not (target.layout and target.layout.sandbox.hardware):
        return []
    hardware = made_up_nodes(target.layout.sandbox.hardware, target.layout.nodes)
    kinds: dict[object, str] = {}
    for each in (hardware[name] for name in nodes_to_sweep(target) if name in hardware):
        if each.detects and each.node.in_service:
            kinds.setdefault((each.entry, each.node.shape), each.node.name)
    return list(kinds.values())


def description(config: pytest.Config) -> dict[str, str]:
    """The options that decide what a run covers, for the record."""
    option = config.option
    paths = [path for path in config.args if config.args_source is pytest.Config.ArgsSource.ARGS]
    given = {
        "-k": option.keyword,
        "-m": option.markexpr,
        "paths": " ".join(paths),
        "--checks": " ".join(Path(each).name for each in option.checks or ()),
        "--deselect": " ".join(option.deselect or ()),
        "--ignore": " ".join([*(option.ignore or ()), *(option.ignore_glob or ())]),
        "--lf": option.only_owed,
        "--sw": getattr(option, "stepwise", False),
        "--site": bool(option.site),
        "--payload": bool(option.payload),
        "--proven-within": option.proven_within,
        "--strict": is_strict(config),
        "audit": option.read_only,
        "--since": option.since is not None,
        **{
            f"--{name.replace('_', '-')}": getattr(option, name)
            for name in ("partition", "nodelist", "reservation", "whole_cluster", "occupancy")
        },
    }
    return {name: "yes" if value is True else value for name, value in given.items() if value}


def is_strict(config: pytest.Config) -> bool:
    """pytest has a --strict of its own, and each of its versions stores it differently."""
    added = [*config.getini("addopts"), *shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))]
    return "--strict" in (*config.invocation_params.args, *added)
