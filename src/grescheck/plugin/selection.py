"""Which checks a run collects: the sweep and the inventory only where they are asked for."""

from __future__ import annotations

import os
import re
import shlex

import pytest

from grescheck.errors import UsageError
from grescheck.jobs.target import Target
from grescheck.model import hostlist
from grescheck.model.cluster import Node


def sweep_is_wanted(config: pytest.Config) -> bool:
    option = config.option
    failed_before = list(config.cache.get("cache/lastfailed", {})) if getattr(option, "lf", False) else []
    by_name = re.search(r"(?<!not )sweep", f"{option.markexpr} {option.keyword}")
    by_file = any(re.search(r"\btest_sweep\.py(::|$)", each) for each in (*config.args, *failed_before))
    return bool(option.site or option.payload or by_name or by_file)


def require_the_payload_again(config: pytest.Config) -> None:
    """Or --lf would clear a GPU of a failure without repeating what failed."""
    if cache := getattr(config, "cache", None):
        if (
            getattr(config.option, "lf", False)
            and cache.get("grescheck/had_payload", False)
            and not config.option.payload
        ):
            raise UsageError("the run that --lf repeats had a --payload; give it again")
        cache.set("grescheck/had_payload", bool(config.option.payload))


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


def description(config: pytest.Config) -> dict[str, str]:
    """The options that decide what a run covers, for the record."""
    option = config.option
    paths = [path for path in config.args if config.args_source is pytest.Config.ArgsSource.ARGS]
    given = {
        "-k": option.keyword,
        "-m": option.markexpr,
        "paths": " ".join(paths),
        "--deselect": " ".join(option.deselect or ()),
        "--lf": getattr(option, "lf", False),
        "--site": bool(option.site),
        "--payload": bool(option.payload),
        "--strict": is_strict(config),
        **{
            f"--{name.replace('_', '-')}": getattr(option, name)
            for name in ("partition", "nodelist", "reservation", "whole_cluster")
        },
    }
    return {name: "yes" if value is True else value for name, value in given.items() if value}


def is_strict(config: pytest.Config) -> bool:
    """pytest has a --strict of its own, and each of its versions stores it differently."""
    added = [*config.getini("addopts"), *shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))]
    return "--strict" in (*config.invocation_params.args, *added)
