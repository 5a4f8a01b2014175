"""A configuration as a flat table, in which only a change of meaning is a difference."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from grescheck.files import read_text
from grescheck.model import hostlist
from grescheck.model.node import Node
from grescheck.model.site import Site
from grescheck.model.units import parse_count, parse_indexes, parse_minutes
from grescheck.sandbox.conf import keys, lua
from grescheck.sandbox.conf.folder import Folder
from grescheck.sandbox.conf.gres import detection_in, files_of, lines_by_node
from grescheck.sandbox.conf.lines import Line, head, in_folder, value_of
from grescheck.sandbox.conf.nodes import Nodes
from grescheck.sandbox.conf.topology import CONF, YAML, needs_a_file, read_yaml
from grescheck.sandbox.conf.values import NO, NO_LIMIT, YES, folded, items, names
from grescheck.sandbox.configuration import allocation_keys, hardware_keys, partition_keys

Pairs = Iterator[tuple[str, str]]
MISSING = "needed, but not in the folder"

_SECRET_KEYS = re.compile(
    r"Pass|^Auth(Info|AltParameters)|HttpAuth|^JobComp(Loc|Host|Params)|StorageLoc|^SchedulerAuth|PrivateKey"
    r"|^(AccountingStorage|TLS|Cert\w+|Metrics|PrEp|CliFilter|PrioritySiteFactor|Switch|BurstBuffer)Parameters"
)
_SECRET_VALUE = re.compile(r"://|@|(pass|pwd|token|secret|key|cred|auth)\w*[=: ]", re.IGNORECASE)
_KEEP_THEIR_CASE = ("Features", "Gres", "GresTypes", "Type", "Alternate", "Licenses", "AllowGroups", "Topology")
_KEEP_THEIR_ORDER = ("JobSubmitPlugins", "CliFilterPlugins", "Links", "SlurmctldHost", "BlockSizes")
_OLD_NAMES = (("Shared", "OverSubscribe"), ("Priority", "PriorityTier"), ("Priority", "PriorityJobFactor"))
_TRUTHS = re.compile("Default|LLN|Hidden|RootOnly|ReqResv|Exclusive(User|Topo)|DisableRootJobs|Constrain.*")
_USUAL = {
    "State": ("UP", "UNKNOWN", "IDLE"),
    "OverSubscribe": ("NO",),
    "EnforcePartLimits": ("NO",),
    "AllowGroups": ("ALL",),
    "AllowAccounts": ("ALL",),
    "AllowQos": ("ALL",),
    "AllocNodes": ("ALL",),
    "SchedulerType": ("sched/backfill",),
    "PreemptType": ("preempt/none",),
    **dict.fromkeys(("Weight", "PriorityTier", "PriorityJobFactor", "Boards"), ("1",)),
    **dict.fromkeys(("MaxTime", "MaxNodes", "MaxCPUsPerNode", "MaxCPUsPerSocket"), ("UNLIMITED",)),
    **dict.fromkeys(("MinNodes", "MemSpecLimit", "CoreSpecCount", "TmpDisk", "GraceTime"), ("0",)),
}


def of_files(folder: Folder) -> dict[str, str]:
    nodes = Nodes(folder)
    found = dict(_described("", folder.general, keys.GENERAL))
    if hosts := [use.setting.value for use in folder.uses if use.setting.key == "SlurmctldHost"]:
        found["SlurmctldHost"] = ",".join(hosts).lower()  # the one key that adds up when it is repeated
    found.update(_by_nodes("nodes", _of_nodes(nodes)))
    for line in folder.with_defaults("partitionname"):
        prefix = f"partition {line['PartitionName'].value}: "
        line = {**{new: line[old] for old, new in _OLD_NAMES if old in line}, **line}
        found.update(_described(prefix, line, keys.PARTITION, "Shared", "Priority", "PartitionName", "Nodes"))
        found[f"{prefix}Nodes"] = folded(tuple(nodes.members(line.get("Nodes")))) or "none"
    found.update(_by_nodes("gres.conf for", _of_gres(folder, nodes)))
    found.update(_described("cgroup.conf: ", folder.cgroup, keys.CGROUP))
    for line in folder.topology:
        first = head(line)
        prefix = f"topology.conf: {first.value} " if len(line) > 1 else "topology.conf: "
        lists = {key: hostlist.fold(names(line[key])) for key in ("Nodes", "Switches") if key in line}
        found.update(_described(prefix, line, keys.TOPOLOGY, *lists, first.key if len(line) > 1 else ""))
        found.update({f"{prefix}{key}": value for key, value in lists.items()})
    for at, topology in enumerate(read_yaml(folder)):
        found[f"{YAML}: {topology.get('topology', at)}"] = json.dumps(topology, sort_keys=True, default=str)
    texts = lua.sources(folder)
    found.update({name: lua.digest(text) for name, text in texts.items()})
    runs_lua = "lua" in value_of(folder.general, "JobSubmitPlugins")
    if runs_lua and lua.JOB_SUBMIT not in texts:
        found[lua.JOB_SUBMIT] = MISSING
    if needs_a_file(value_of(folder.general, "TopologyPlugin")) and not (folder.topology or read_yaml(folder)):
        found[CONF] = MISSING
    if runs_lua and (unseen := lua.unseen(texts)):
        found[f"{lua.JOB_SUBMIT}: {lua.UNSEEN}"] = lua.digest("\n".join(unseen.values()))
    # It can change what every task sees.
    if (script := in_folder(folder.path, value_of(folder.general, "TaskProlog"))) and os.access(script, os.R_OK):
        code = re.sub(r"(?m)^\s*#.*", "", folder.reader.text(script))
        found["TaskProlog's text"] = _hidden("TaskProlog's text", " ".join(code.split()))
    for name in (name for name in keys.OTHER_FILES if os.access(folder.path / name, os.R_OK)):
        text = folder.reader.text(folder.path / name)
        code = lua.digest(text) if name.endswith(".lua") else " ".join(re.sub("#.*", "", text).split())
        found[name] = _hidden(name, code)
    return found


def of_site_file(site: Site, folder: Path) -> dict[str, str]:
    """In the same words as for a slurm.conf, where Slurm has words for it."""
    settings = site.settings
    general = {
        **allocation_keys(site),
        "ClusterName": site.name,
        "PreemptMode": "",
        "JobSubmitPlugins": settings.job_submit_plugins,
        "AccountingStorageType": settings.accounting and "accounting_storage/slurmdbd",
        "AccountingStorageTRES": settings.accounting_storage_tres,
        "AccountingStorageEnforce": settings.accounting_storage_enforce,
    }
    found = dict(_plain("", general))
    confinement = ("constrain_devices", "constrain_ram_space", "allowed_ram_space", "min_ram_space", "max_ram_percent")
    stated = msgspec.to_builtins(settings)
    in_cgroup_conf = {keys.CGROUP[key.replace("_", "")].name: stated[key] for key in confinement if key in stated}
    found.update(_plain("cgroup.conf: ", in_cgroup_conf))
    described = (
        (node.name, list(_plain("", {**hardware_keys(node), "Gres": node.gres, "State": node.state})))
        for node in site.nodes
    )
    found.update(_by_nodes("nodes", described))
    for partition in site.partitions:
        prefix = f"partition {partition.name}: "
        mode = partition.preempt_mode.replace("off", "")
        found.update(_plain(prefix, {**partition_keys(partition), "PartitionName": "", "PreemptMode": mode}))
        found[f"{prefix}Nodes"] = partition.nodes or "none"
    for kind, limits in (("QOS", site.qos), ("account", site.accounts)):
        for limit in limits:
            found.update(_plain(f"{kind} {limit.name}: ", {**msgspec.to_builtins(limit), "name": ""}))
    for key, name in msgspec.to_builtins(site.scripts).items():
        text = read_text(folder / name)
        found[lua.JOB_SUBMIT if key == "job_submit" else key] = lua.digest(text)
    for key, value in msgspec.to_builtins(site.sandbox).items():
        found[f"sandbox: {key}"] = json.dumps(value)
    if site.occupancy:
        found["occupancy"] = "; ".join(map(str, site.occupancy))
    return found


def _of_nodes(nodes: Nodes) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    worked_out = (
        "NodeName",
        "Procs",
        "SocketsPerBoard",
        "State",
        "Reason",
        *_counts(next(iter(nodes.by_name.values()))),
    )
    shared: dict[tuple[int, str], list[tuple[str, str]]] = {}
    for name, node in nodes.by_name.items():
        line = nodes.lines[name]
        if (kind := (id(line), node.state)) not in shared:
            counts = _plain("", {**_counts(node), "State": node.state})
            shared[kind] = [*counts, *_described("", line, keys.NODE, *worked_out)]
        yield name, shared[kind]


def _counts(node: Node) -> dict[str, object]:
    names = ("CPUs", "Sockets", "CoresPerSocket", "ThreadsPerCore", "RealMemory")
    return {**{key: value for key, value in hardware_keys(node).items() if key in names}, "Gres": node.gres}


def _of_gres(folder: Folder, nodes: Nodes) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    @functools.cache
    def described(positions: tuple[int, ...]) -> list[tuple[str, str]]:
        lines = [folder.gres[at] for at in positions]
        found = {"AutoDetect": detection_in(lines)}
        files: dict[tuple[str, str], list[str]] = defaultdict(list)
        for line in (line for line in lines if "Name" in line):
            name = line["Name"].value.lower()
            counted = ("Count",) if name == "gpu" and "File" in line else ()
            rest = _described("", line, keys.GRES, "NodeName", "AutoDetect", "Name", "File", *counted)
            text = " ".join(f"{key}={value}" for key, value in sorted(rest))
            files[name, text] += files_of(line["File"]) if "File" in line else []
        for (name, text), paths in sorted(files.items()):
            key = f"{name} {_folded_paths(paths)}".strip()
            found[key] = "; ".join(filter(None, (found.get(key), text or "listed")))
        return [(key, value) for key, value in found.items() if value]

    for name, positions in lines_by_node(folder.gres, nodes.by_name).items():
        if nodes.by_name[name].gres:
            yield name, described(positions)


def _folded_paths(paths: list[str]) -> str:
    numbers = defaultdict(list)
    for path in sorted(paths):
        stem = path.rstrip("0123456789")
        numbers[stem].append(f"n{path[len(stem) :][:18]}")
    return ",".join(stem + item[1:] for stem in numbers for item in items(hostlist.fold(numbers[stem])))


def _by_nodes(title: str, described: Iterable[tuple[str, list[tuple[str, str]]]]) -> Pairs:
    owners = defaultdict(list)
    for name, pairs in described:
        for pair in pairs:
            owners[pair].append(name)
    return ((f"{title} {folded(tuple(group))}: {key}", value) for (key, value), group in owners.items())


def _described(prefix: str, line: Line, table: dict[str, keys.Key], *apart_from: str) -> Pairs:
    for name, setting in line.items():
        key = table.get(name.lower())
        if not key:
            yield f"{prefix}{name.lower()}", _hidden(name.lower(), setting.value)
        elif _SECRET_KEYS.search(name) or (key.fate != keys.KEPT and _SECRET_VALUE.search(setting.value)):
            yield f"{prefix}{name}", _hidden(name, setting.value)
        elif name not in apart_from:
            yield from _plain(prefix, {name: setting.value})


def _plain(prefix: str, values: dict[str, object]) -> Pairs:
    """Without what Slurm would assume anyway."""
    for key, value in values.items():
        text = _normal(key, str(value)) if value else ""
        if text and text not in _USUAL.get(key, ()) and not (text == "NO" and _TRUTHS.fullmatch(key)):
            yield f"{prefix}{key}", text


def _normal(key: str, value: str) -> str:
    lower = value.lower()
    if lower in NO_LIMIT or (lower == "-1" and key.endswith("Time")):
        return "UNLIMITED"
    if _TRUTHS.fullmatch(key) and lower in (*YES, *NO):
        return "YES" if lower in YES else "NO"
    with contextlib.suppress(ValueError):
        if key in ("MaxTime", "DefaultTime"):
            days, minutes = divmod(parse_minutes(value), 24 * 60)
            return f"{days}-{minutes // 60:02}:{minutes % 60:02}:00".removeprefix("0-")
        if key in ("Cores", "CpuSpecList"):
            return hostlist.fold(f"n{each}" for each in parse_indexes(value.strip("[]"))).strip("n[]")
        if key == "Count" or re.fullmatch(r"\d+[kK]?", value):
            return str(parse_count(value))
    if value.startswith(("/", ".")) or key.endswith(("Program", "Prog", "User", "Options", "Command")):
        return value
    words = items(value if key in _KEEP_THEIR_CASE else lower)
    if key == "TRESBillingWeights":
        words = [re.sub(r"(=\d+)\.0+(?!\d)", r"\1", word) for word in words]
    text = ",".join(words if key in _KEEP_THEIR_ORDER else sorted(set(words)) if key != "Gres" else sorted(words))
    return text.upper() if key in _USUAL and "/" not in text and (key != "AllowGroups" or lower == "all") else text


@functools.cache
def _values_seen(key: str) -> dict[str, int]:
    return {}


def _hidden(key: str, value: str) -> str:
    """Tells a changed secret from the same one, within one process. A digest would let a weak password be guessed."""
    seen = _values_seen(key)
    number = seen.setdefault(value, len(seen) + 1)
    return "(hidden)" if number == 1 else f"(hidden, value {number})"
