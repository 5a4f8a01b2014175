"""A layout file: a cluster, and the site scripts that a sandbox of it runs."""

from __future__ import annotations

from collections import Counter

from msgspec import Struct
from msgspec.structs import replace

from grescheck.errors import UsageError
from grescheck.model import hostlist, tomlform
from grescheck.model.cluster import Cluster

FORMAT = 1


class Scripts(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """Paths, relative to the layout file."""

    job_submit: str = ""
    prolog: str = ""
    epilog: str = ""
    task_prolog: str = ""


class Layout(Cluster, frozen=True, omit_defaults=True, kw_only=True, dict=True):
    scripts: Scripts = Scripts()


def parse_layout(text: str, source: str) -> Layout:
    """The layout, with one entry for each node."""
    layout = tomlform.decode(text, Layout, source, FORMAT)
    if sum(len(hostlist.expand(group.name)) for group in layout.nodes) > hostlist.MAX_NODES:
        raise UsageError(f"{source}: nodes: more than the limit of {hostlist.MAX_NODES:,}")
    nodes = tuple(replace(group, name=name) for group in layout.nodes for name in hostlist.expand(group.name))
    everything = hostlist.fold(node.name for node in nodes)
    partitions = tuple(replace(each, nodes=each.nodes or everything) for each in layout.partitions)
    layout = replace(layout, nodes=nodes, partitions=partitions)
    if problem := _inconsistency(layout):
        raise UsageError(f"{source}: {problem}")
    return layout


def _inconsistency(layout: Layout) -> str | None:
    for key, entries in (("nodes", layout.nodes), ("partitions", layout.partitions)):
        if not entries:
            return f"{key}: there must be at least one"
        if repeated := [name for name, times in Counter(entry.name for entry in entries).items() if times > 1]:
            return f"{key}: {', '.join(repeated[:5])} listed twice"
    if sum(partition.default for partition in layout.partitions) > 1:
        return "partitions: only one can be the default"
    for partition in layout.partitions:
        if unknown := set(hostlist.expand(partition.nodes)) - layout.nodes_by_name.keys():
            return f"partitions: {partition.name} has {hostlist.fold(unknown)}, which no [[nodes]] entry describes"
    for node in layout.nodes:
        if any(socket >= node.sockets for item in node.resources for socket in item.sockets):
            return f"nodes: {node.name} has {node.sockets} socket(s), numbered from 0, but its gres is {node.gres}"
    for defaults in (layout.settings, *layout.partitions):
        for pair in (("def_mem_per_cpu", "def_mem_per_node"), ("max_mem_per_cpu", "max_mem_per_node")):
            if all(getattr(defaults, key) for key in pair):
                return f"{getattr(defaults, 'name', 'settings')}: Slurm allows only one of {' and '.join(pair)}"
    return None
