"""The nodes and partitions of a slurm.conf, as far as shrinking, holders and the sweep need to know them."""

from __future__ import annotations

import re
from typing import Any

from msgspec.structs import replace

from grescheck.errors import UsageError
from grescheck.model import hostlist
from grescheck.model.cluster import SLURM_KEYS_OF_DEFAULTS, Partition
from grescheck.model.gres import parse_gres
from grescheck.model.node import Node
from grescheck.model.units import parse_indexes
from grescheck.sandbox.conf.folder import Folder
from grescheck.sandbox.conf.lines import Line, Setting, value_of
from grescheck.sandbox.conf.values import folded, is_on, items, minutes, names, number

_MOST_CPUS = 65_533
_STATES = {"down": "down", "drain": "drain", "fail": "drain", "failing": "drain", "future": "future", "cloud": "cloud"}


class Nodes:
    """In the order of the files. A node's `state` is empty, or one of down, drain, future and cloud."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self.by_name: dict[str, Node] = {}
        self.lines: dict[str, Line] = {}
        for line in folder.with_defaults("nodename"):
            node = _node(line)
            for name in names(line["NodeName"]):
                if name in self.lines:
                    raise line["NodeName"].error(f"{name} is also on {self.lines[name]['NodeName'].where}")
                self.by_name[name], self.lines[name] = replace(node, name=name), line
            if len(self.lines) > hostlist.MAX_NODES:
                raise line["NodeName"].error(f"more than the limit of {hostlist.MAX_NODES:,} nodes")
        if not self.lines:
            raise UsageError(
                f"{folder.slurm_conf.name} has no NodeName line. If the nodes register themselves, add a line for "
                "them to a copy of it, or take `grescheck inventory` as the layout"
            )
        self._sets = {line["NodeSet"].value: line for line in folder.records["nodeset"]}
        for line in folder.records["downnodes"]:
            state = _STATES.get(value_of(line, "State", "down").lower(), "")
            for name in self.by_name.keys() & names(line["DownNodes"]):
                self.by_name[name] = replace(self.by_name[name], state=state, reason=_reason(line["DownNodes"], state))

    def members(self, nodes: Setting | None) -> list[str]:
        """The nodes that a partition's Nodes= stands for."""
        found: list[str] = []
        for item in items(nodes.value) if nodes else ():
            assert nodes
            if feature := re.fullmatch(r"feature\{(.+)\}", item):
                found += self._having(feature[1], nodes)
                continue
            for name in self._listed(Setting(nodes.key, item, nodes.file, nodes.line)):
                line = self._sets.get(name)
                found += self._in_set(line, nodes) if line else [name]
        if nodes and (unknown := [name for name in found if name not in self.by_name]):
            raise nodes.error(f"no NodeName or NodeSet line has {hostlist.fold(unknown[:100])}")
        return list(dict.fromkeys(found))

    def _listed(self, nodes: Setting) -> list[str]:
        if nodes.value.upper() != "ALL":
            return names(nodes)
        self._folder.count_names(nodes, len(self.by_name))
        return list(self.by_name)

    def _in_set(self, line: Line, user: Setting) -> list[str]:
        listed = self._listed(line["Nodes"]) if "Nodes" in line else []
        self._folder.count_names(user, len(listed))
        return listed + (self._having(line["Feature"].value, user) if "Feature" in line else [])

    def _having(self, feature: str, user: Setting) -> list[str]:
        self._folder.count_names(user, len(self.by_name))
        return [name for name, node in self.by_name.items() if feature in node.features.split(",")]


def partition_of(line: Line, members: list[str]) -> Partition:
    sharing = value_of(line, "OverSubscribe", value_of(line, "Shared", "no"))
    whole_nodes = value_of(line, "Exclusive").lower() in ("node", "topo")
    return Partition(
        name=line["PartitionName"].value,
        nodes=folded(tuple(members)),
        default=is_on(line, "Default"),
        state=value_of(line, "State", "up").lower(),
        over_subscribe="exclusive" if whole_nodes else sharing.lower(),
        select_type_parameters=value_of(line, "SelectTypeParameters").lower(),
        min_nodes=number(line, "MinNodes"),
        max_nodes=number(line, "MaxNodes"),
        max_cpus_per_node=number(line, "MaxCPUsPerNode"),
        max_minutes=minutes(line, "MaxTime"),
        default_minutes=minutes(line, "DefaultTime"),
        lln=is_on(line, "LLN"),
        priority_tier=number(line, "PriorityTier", number(line, "Priority", 1)),
        **defaults_of(line),
    )


def defaults_of(line: Line) -> dict[str, Any]:
    return {name: number(line, key) for name, key in SLURM_KEYS_OF_DEFAULTS.items()}


def _node(line: Line) -> Node:
    """Slurm works out the counts that a line leaves out, and corrects a number of CPUs that fits none of them."""
    cpus_key = "CPUs" if "CPUs" in line else "Procs"
    boards, per_board, sockets, cores, threads, cpus = (
        number(line, key, most=_MOST_CPUS)
        for key in ("Boards", "SocketsPerBoard", "Sockets", "CoresPerSocket", "ThreadsPerCore", cpus_key)
    )
    boards, cores, threads = boards or 1, cores or 1, threads or 1
    implied = 0 if cpus % (cores * threads) else cpus // (cores * threads)
    sockets = boards * per_board or sockets or implied or boards
    if (all_threads := sockets * cores * threads) > _MOST_CPUS:
        raise line["NodeName"].error(f"more than the limit of {_MOST_CPUS:,} CPUs on a node")
    state = _STATES.get(value_of(line, "State").lower(), "")
    node = Node(
        name="",
        sockets=sockets,
        cores_per_socket=cores,
        threads_per_core=threads,
        cpus=cpus if cpus in (sockets, sockets * cores) and cpus != all_threads else 0,
        memory=number(line, "RealMemory", 1),
        gres=_gres(line),
        reserved_memory=number(line, "MemSpecLimit"),
        features=",".join(items(value_of(line, "Features"))),
        weight=number(line, "Weight", 1),
        state=state,
        reason=_reason(line["NodeName"], state),
    )
    reserved = number(line, "CoreSpecCount") * node.cpus_per_core
    if "CpuSpecList" in line:
        with line["CpuSpecList"].to_blame():
            reserved = len({cpu // threads for cpu in parse_indexes(line["CpuSpecList"].value)}) * node.cpus_per_core
    return replace(node, reserved_cpus=reserved)


def _gres(line: Line) -> str:
    if "Gres" not in line:
        return ""
    with line["Gres"].to_blame():
        return ",".join(map(str, parse_gres(",".join(items(line["Gres"].value)))))


def _reason(setting: Setting, state: str) -> str:
    """The site's own is free text, which a run record need not hold."""
    return f"as on {setting.where}" if state in ("down", "drain") else ""
