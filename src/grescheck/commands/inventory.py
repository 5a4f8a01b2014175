"""`grescheck inventory`: the cluster as a site file."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

import msgspec
import tomlkit
from msgspec.structs import replace
from tomlkit.items import AoT, Table

from grescheck.errors import ExitCode, UsageError
from grescheck.files import MAX_TEXT_BYTES
from grescheck.model import hostlist
from grescheck.model.cluster import Cluster, Partition
from grescheck.model.gpu_names import meant_as_gpus
from grescheck.model.identities import declarable
from grescheck.model.node import Node
from grescheck.model.plural import counted
from grescheck.model.scope import choose_partition
from grescheck.model.site import FORMAT, NO_NODES, Submit
from grescheck.results import gpu_changes, record
from grescheck.results.text import printable
from grescheck.sandbox.left_out import left_out
from grescheck.sandbox.twin import some
from grescheck.slurm.discovery import discover, read_config
from grescheck.target.choice import target_from

_HEADER = """\
This is what Slurm says today. Check it against the purchase order, and correct it:
`grescheck run --site FILE` fails on every difference. A key that is left out has Slurm's usual value."""
_FOOTER = """\
More that this file can hold; see config/site.example.toml:
[policy]       options that every job must carry, minimum sizes, intended job_submit rewrites
[[requests]]   the site's typical requests, as further checks
[[waivers]]    accepted failures, each with a reason and an expiry date
[scripts]      a job_submit.lua for the twin"""
_HOW_TO_ADD_IDENTITIES = """\
[[gpus]]       each GPU's UUID and PCI address. Only a job can read them, so first run
               `grescheck run -m sweep --out DIR`, and then `grescheck inventory --gpus-from DIR`"""


def main(options: argparse.Namespace) -> int:
    swept = None if options.gpus_from is None else _run_with_identities(options.gpus_from)
    with contextlib.closing(target_from(options)) as target:
        target.connect()
        config = read_config(target.client)
        cluster, submit = discover(target.client, config), target.options.submit
        if submit.partition:
            choose_partition(cluster, submit)  # or the file would name one that does not exist
        lacking = [*(target.layout.not_mirrored if target.layout else ()), *left_out(target.client, config, cluster)]
        print(site_file(cluster, submit, list(dict.fromkeys(lacking)), swept), end="")
    return ExitCode.OK


def site_file(cluster: Cluster, submit: Submit, not_mirrored: list[str], swept: record.Run | None = None) -> str:
    partitions = [each for each in cluster.partitions if any(node.gpu_count for node in cluster.nodes_of(each))]
    partitions = partitions or list(cluster.partitions)
    partitions += [each for each in cluster.partitions if each.name == submit.partition and each not in partitions]
    members = {name for partition in partitions for name in hostlist.expand(partition.nodes)}
    nodes = [node for node in cluster.nodes if node.gpu_count or node.name in members] or list(cluster.nodes)
    counts = [node.gpu_count for node in nodes if node.gpu_count]
    document = tomlkit.document()
    size = f"{counted(sum(counts), 'GPU')} on {counted(len(counts), 'node')}"
    _remark(document, f"{cluster.name}, Slurm {cluster.version}: {size}.")
    _remark(document, _HEADER)
    if cluster.hidden_nodes:
        _remark(document, f"Slurm hides {hostlist.fold(cluster.hidden_nodes)}. Add those that should be in service.")
    document.update(format=FORMAT, name=cluster.name)
    if others := [each.name for each in cluster.partitions if each not in partitions]:
        not_mirrored = [*not_mirrored, f"the partitions {some(others)}, which have no GPUs"]
    if not_mirrored:
        notes = tomlkit.array().multiline(True)
        notes.extend(not_mirrored)
        document["not_mirrored"] = notes.comment("what a twin has to do without")
    always = {name: getattr(cluster.settings, name) for name in ("select_type", "select_type_parameters")}
    document["settings"] = _table(cluster.settings, **always)
    if submit != Submit():
        document["submit"] = _table(submit)
    lists = {
        "nodes": [_node_table(group) for group in _like_nodes(nodes)],
        "partitions": [_partition_table(partition, cluster, nodes) for partition in partitions],
        "qos": [_table(limit) for limit in cluster.qos],
        "accounts": [_table(limit) for limit in cluster.accounts],
    }
    document.update({name: AoT(tables) for name, tables in lists.items() if tables})
    document.add(tomlkit.nl())
    _remark(document, _FOOTER)
    if swept is None:
        _remark(document, _HOW_TO_ADD_IDENTITIES)
        return tomlkit.dumps(document)
    text = tomlkit.dumps(document) + _identities(cluster, swept)
    if len(text.encode()) > MAX_TEXT_BYTES:
        limit = f"the limit of {MAX_TEXT_BYTES // 2**20} MiB"
        raise UsageError(f"--gpus-from: so many GPUs would take the site file over {limit}; use --baseline for them")
    return text


def _run_with_identities(path: str) -> record.Run:
    if not path.strip():
        raise UsageError("--gpus-from is empty")
    run = record.load(Path(path))
    if not run.coverage:
        raise UsageError(f"--gpus-from {path}: that run had no sweep; make one with `grescheck run -m sweep --out DIR`")
    if not any(gpu.uuid or gpu.pci for node in run.coverage for gpu in node.details):
        raise UsageError(f"--gpus-from {path}: that run recorded no GPU's UUID or PCI address")
    return run


def _identities(cluster: Cluster, swept: record.Run) -> str:
    if swept.cluster and swept.cluster.name != cluster.name:
        raise UsageError(
            f"--gpus-from: that run is of the cluster {swept.cluster.name!r}, and this is {cluster.name!r}"
        )
    today = {node.name: node.gpu_count for node in cluster.nodes if node.gpu_count}
    then = gpu_changes.offered(swept, today)
    # Where the count has changed since the run, its indexes name other GPUs.
    gpus = [gpu for node in swept.coverage for gpu in node.details if then.get(gpu.node) == today.get(gpu.node)]
    entries = declarable([gpu for gpu in gpus if gpu.index in range(today.get(gpu.node, 0))])
    listed = Counter(entry.node for entry in entries)
    remarks = tomlkit.document()
    _remark(remarks, f"{len(entries):,} of {counted(sum(today.values()), 'GPU')}, from the run of {swept.started}.")
    if lacking := [name for name, count in today.items() if listed[name] < count]:
        _remark(remarks, f"GPUs of {hostlist.fold(lacking)} are left out. The run did not identify each of them,")
        _remark(remarks, "or the node's number of GPUs has changed since.")
    return "\n".join(["", tomlkit.dumps(remarks), *(f"[[gpus]]\n{_table(entry).as_string()}" for entry in entries)])


def _like_nodes(nodes: list[Node]) -> Iterable[list[Node]]:
    groups = defaultdict(list)
    for node in nodes:
        groups[replace(node.hardware, name="")].append(node)
    return groups.values()


def _node_table(group: list[Node]) -> Table:
    table = _table(replace(group[0].hardware, name=hostlist.fold(node.name for node in group), gres=_gres(group[0])))
    _remark(table, f"{counted(len(group), 'node')} of {counted(group[0].gpu_count, 'GPU')}")
    for node in (node for node in group if not node.in_service):
        _remark(table, f"{node.name} is {node.state} today: {node.reason}")
    return table


def _gres(node: Node) -> str:
    """Spelt so that it cannot be taken for one of the mistakes that people make in this key."""
    suspect, items = meant_as_gpus(node.resources), node.resources
    # slurmd reports the sockets that it finds, which may be more than slurm.conf says.
    is_odd = any(socket >= node.sockets for item in items for socket in item.sockets)
    return ",".join(
        ("gres/" if item in suspect else "") + str(dataclasses.replace(item, sockets=()) if is_odd else item)
        for item in items
    )


def _partition_table(partition: Partition, cluster: Cluster, nodes: list[Node]) -> Table:
    members = {node.name for node in cluster.nodes_of(partition)}
    has_all = members == {node.name for node in nodes}
    return _table(replace(partition, nodes="" if has_all else hostlist.fold(members) or NO_NODES))


def _table(values: msgspec.Struct, **always: object) -> Table:
    table = tomlkit.table()
    for key, value in {**always, **msgspec.to_builtins(values)}.items():
        if "mem" in key and type(value) is int:
            value = f"{value // 1024}G" if value and not value % 1024 else f"{value}M"
        table[key] = value
    return table


def _remark(where: tomlkit.TOMLDocument | Table, text: str) -> None:
    for line in printable(text).splitlines():
        where.add(tomlkit.comment(line))
