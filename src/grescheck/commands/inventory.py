"""`grescheck inventory`: the cluster as a site file."""

from __future__ import annotations

import argparse
import contextlib
import json
from collections import defaultdict
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from grescheck.errors import ExitCode
from grescheck.jobs.target import target_from
from grescheck.model import hostlist
from grescheck.model.cluster import Cluster, Node
from grescheck.model.site import FORMAT, Submit
from grescheck.results.text import printable
from grescheck.slurm.discovery import discover, not_modelled

_HEADER = """\
# This is what Slurm says today. Check it against the purchase order, and correct it:
# `grescheck run --site FILE` fails on every difference. A key that is left out has Slurm's usual value."""
_FOOTER = """\
# More that this file can hold; see config/site.example.toml:
# [policy]       options that every job must carry, minimum sizes, intended job_submit rewrites
# [[requests]]   the site's typical requests, as further checks
# [[waivers]]    accepted failures, each with a reason and an expiry date
# [scripts]      a job_submit.lua for the twin"""


def main(options: argparse.Namespace) -> int:
    with contextlib.closing(target_from(options)) as target:
        target.connect()
        print(site_file(discover(target.client), target.options.submit, not_modelled(target.client)))
    return ExitCode.OK


def site_file(cluster: Cluster, submit: Submit, not_mirrored: list[str]) -> str:
    partitions = [each for each in cluster.partitions if any(node.gpu_count for node in cluster.nodes_of(each))]
    partitions = partitions or list(cluster.partitions)
    members = {name for partition in partitions for name in hostlist.expand(partition.nodes)}
    nodes = [node for node in cluster.nodes if node.gpu_count or node.name in members]
    everything = hostlist.fold(node.name for node in nodes)
    gpus = sum(node.gpu_count for node in nodes)
    lines = [
        f"# {cluster.name}, Slurm {cluster.version}: {gpus:,} GPUs on "
        f"{sum(bool(node.gpu_count) for node in nodes):,} nodes."
    ]
    lines += [_HEADER, f"format = {FORMAT}", f"name = {json.dumps(cluster.name)}"]
    lines += [f"not_mirrored = {json.dumps(not_mirrored)}  # what a twin has to do without"] * bool(not_mirrored)
    always = {
        "select_type": cluster.settings.select_type,
        "select_type_parameters": cluster.settings.select_type_parameters,
    }
    lines += _table("[settings]", {**always, **msgspec.to_builtins(cluster.settings)})
    lines += _table("[submit]", msgspec.to_builtins(submit)) if submit != Submit() else []
    for group in _like_nodes(nodes):
        lines += _table(
            "[[nodes]]",
            msgspec.to_builtins(replace(_hardware(group[0]), name=hostlist.fold(each.name for each in group))),
        )
        lines += [f"# {len(group)} node(s) of {group[0].gpu_count} GPU(s)"]
        lines += [
            printable(f"# {node.name} is {node.state} today: {node.reason}") for node in group if not node.in_service
        ]
    if cluster.hidden_nodes:
        lines += ["", f"# Slurm hides {hostlist.fold(cluster.hidden_nodes)}. Add those that should be in service."]
    for partition in partitions:
        listed = hostlist.fold(node.name for node in cluster.nodes_of(partition))
        described = replace(partition, nodes="" if listed == everything else listed)
        lines += _table("[[partitions]]", msgspec.to_builtins(described))
    for kind in ("qos", "accounts"):
        lines += [
            line for limit in getattr(cluster, kind) for line in _table(f"[[{kind}]]", msgspec.to_builtins(limit))
        ]
    return "\n".join([*lines, "", _FOOTER])


def _hardware(node: Node) -> Node:
    return replace(node, name="", state="", reason="", used_gres="", used_cpus=0, used_memory=0)


def _like_nodes(nodes: list[Node]) -> list[list[Node]]:
    groups = defaultdict(list)
    for node in nodes:
        groups[_hardware(node)].append(node)
    return list(groups.values())


def _table(header: str, values: dict[str, object]) -> Iterator[str]:
    yield from ("", header)
    for key, value in values.items():
        if "mem" in key and isinstance(value, int):
            value = f"{value // 1024}G" if value and not value % 1024 else f"{value}M"
        yield f"{key} = {json.dumps(value)}"  # JSON's strings, numbers and booleans are TOML's too
