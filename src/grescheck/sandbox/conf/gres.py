"""The lines of gres.conf that each node of a twin gets, and what has to be assumed where the files do not say."""

from __future__ import annotations

import dataclasses
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from grescheck.model import hostlist
from grescheck.model.gres import GPU, Gres
from grescheck.model.hardware_problems import MAX_GPUS_PER_NODE
from grescheck.model.node import Node
from grescheck.model.units import parse_indexes
from grescheck.sandbox.conf import keys
from grescheck.sandbox.conf.lines import Line, Setting, head, value_of
from grescheck.sandbox.conf.values import items, names

FILE_KEYS = ("File", "MultipleFiles")
_MOST_FILES = 4 * MAX_GPUS_PER_NODE
_VARIABLES_OF = {"nvml": "nvidia_gpu_env", "nvidia": "nvidia_gpu_env", "rsmi": "amd_gpu_env", "oneapi": "intel_gpu_env"}
SLICE_TYPE = re.compile(r"\dg\.\d+gb")

_DETECTED = (
    "what AutoDetect finds on {nodes}: it assumes the GPUs of slurm.conf, and ties them to no cores or links that "
    "gres.conf does not name. For their sockets, save `grescheck inventory` as inventory.toml beside slurm.conf"
)
_DETECTED_WITH_SOCKETS = (
    "the links that AutoDetect finds on {nodes}: the GPUs' sockets are from {inventory}, and are filled in order"
)
_NO_LINES = "the gres.conf of {nodes}: no line here fits, so it assumes the GPUs of slurm.conf, tied to no cores"
_NO_LINES_WITH_SOCKETS = "the gres.conf of {nodes}: no line here fits, so the GPUs' sockets are from {inventory}"
_TOO_FEW = "{nodes} in service: gres.conf lacks some GPUs that slurm.conf has, for which Slurm drains a node"

Entry = dict[str, str]  # a line, whose files are plain names for the sandbox's own /dev


@dataclasses.dataclass(frozen=True)
class NodeGres:
    entries: tuple[Entry, ...]
    note: str = ""  # with {nodes} and {inventory} still to be filled in

    @property
    def is_short(self) -> bool:
        return self.note == _TOO_FEW


def lines_by_node(lines: list[Line], nodes: dict[str, Node]) -> dict[str, tuple[int, ...]]:
    """The positions of the lines that each node reads."""
    general = [at for at, line in enumerate(lines) if head(line).key != "NodeName"]
    if len(general) > _MOST_FILES:
        raise head(lines[general[-1]]).error(f"more than the limit of {_MOST_FILES:,} lines for one node")
    own = defaultdict(list)
    for at, line in enumerate(lines):
        for name in names(line["NodeName"]) if head(line).key == "NodeName" else ():
            own[name].append(at)
    shared = tuple(general)
    return {name: tuple(sorted(general + own[name])) if name in own else shared for name in nodes}


def gres_by_node(
    lines: list[Line], nodes: dict[str, Node], inventory: dict[str, Node], trusts_nodes: bool
) -> dict[str, NodeGres]:
    """Like nodes share one value. `trusts_nodes` is the site's config_overrides."""
    kinds = defaultdict(list)
    for name, positions in lines_by_node(lines, nodes).items():
        node = nodes[name]
        kinds[positions, node.shape, inventory[name].gres if name in inventory else ""].append(node)
    read = {kind: [lines[at] for at in kind[0]] for kind in kinds}
    # Lines without a NodeName that fit some nodes are those nodes' own file. The others have theirs.
    some_fit = any(_has_all_gpus(read[kind], group[0]) for kind, group in kinds.items() if group[0].gpu_count)
    found = {}
    for kind, group in kinds.items():
        plan = _plan(read[kind], group[0], inventory.get(group[0].name), some_fit, trusts_nodes)
        found.update(dict.fromkeys((node.name for node in group), plan))
    return found


def detection_in(lines: list[Line]) -> str:
    """The AutoDetect of a node that reads these lines, or nothing. Its own overrides the general one."""
    chosen = sorted((line for line in lines if "AutoDetect" in line), key=lambda line: "NodeName" in line)
    return chosen[-1]["AutoDetect"].value.lower().replace("off", "") if chosen else ""


def with_sockets(node: Node, plan: NodeGres) -> Node:
    """The node with its GRES as Slurm will print them."""

    def sockets(item: Gres) -> tuple[int, ...]:
        lists = [each.get("Cores", "") for each in plan.entries if _gives(each, item)]
        found = {core // node.cores_per_socket for cores in lists for core in parse_indexes(cores)}
        return tuple(sorted(found & set(range(node.sockets))))

    placed = [dataclasses.replace(item, sockets=sockets(item)) for item in node.resources]
    return replace(node, gres=",".join(map(str, placed)))


def files_of(setting: Setting) -> list[str]:
    """`/dev/nvidia[0-1]` as its two paths."""
    files = []
    with setting.to_blame():
        if hostlist.size(setting.value) > _MOST_FILES:
            raise ValueError(f"more than the limit of {_MOST_FILES:,} files")
        for item in items(setting.value):
            start, numbers, end = re.fullmatch(r"([^\[]*)(\[.*\])?(.*)", item).groups("")  # type: ignore[union-attr]
            if numbers and not re.fullmatch(r"\[\d+(-\d+)?(,\d+(-\d+)?)*\]", numbers):
                raise ValueError("expected files such as /dev/nvidia[0-3]")
            files += [f"{start}{each[1:]}{end}" for each in hostlist.expand(f"n{numbers}")]
    return files


def _plan(lines: list[Line], node: Node, listed: Node | None, some_fit: bool, trusts_nodes: bool) -> NodeGres:
    if node.gpu_count > MAX_GPUS_PER_NODE:  # which is refused as for any layout
        return NodeGres(())
    detection = detection_in(lines)
    entries = [_entry(line) for line in lines if "Name" in line]
    gpus, others = ([each for each in entries if (each["Name"].lower() == GPU) == wanted] for wanted in (True, False))
    is_complete = _has_all_gpus(lines, node)
    if not node.gpu_count or (is_complete and not detection):
        return NodeGres(tuple(entries))
    if listed and not (listed.has_affinity and listed.gpu_count == node.gpu_count):
        listed = None
    flags = next((each["Flags"] for each in gpus if "Flags" in each), _VARIABLES_OF.get(detection, ""))
    if detection:
        note = _DETECTED_WITH_SOCKETS if listed else _DETECTED
    elif gpus and not trusts_nodes and (not some_fit or any("NodeName" in line for line in lines if "Name" in line)):
        note = _TOO_FEW
    else:
        note = _NO_LINES_WITH_SOCKETS if listed else _NO_LINES
    devices = list(_one_by_one(gpus) if is_complete else _assumed(node, gpus))
    if listed:
        _tie_to_sockets(devices, listed, node)
    return NodeGres((*({**each, "Flags": flags} if flags else each for each in devices), *others), note)


def _entry(line: Line) -> Entry:
    kept = {key: each.value for key, each in line.items() if key.lower() in keys.GRES}
    entry = {"Name": kept["Name"], **{key: kept[key] for key in kept if keys.GRES[key.lower()].fate == keys.KEPT}}
    for key in (key for key in FILE_KEYS if key in line):
        # No path of the site's is opened. Slurm goes by the order of the names, and by the number that ends each.
        plain = (re.sub(r"[^\w.-]", "_", file.removeprefix("/dev/"))[-100:] for file in files_of(line[key]))
        entry[key] = ",".join(re.sub(r"^\.|^$", "_", name) for name in plain)
    if cores := line.get("Cores") or line.get("CPUs"):
        entry.pop("CPUs", None)
        entry["Cores"] = cores.value.strip("[]")
        with cores.to_blame():
            parse_indexes(entry["Cores"])
    return entry


def _has_all_gpus(lines: list[Line], node: Node) -> bool:
    """Slurm counts only GPUs that have a file. A type in slurm.conf must be the same in gres.conf."""
    counts: Counter[str] = Counter()
    for line in (line for line in lines if value_of(line, "Name").lower() == GPU):
        count = len(files_of(line["File"])) if "File" in line else int("MultipleFiles" in line)
        counts[value_of(line, "Type").lower()] += count
    wanted: Counter[str] = Counter()
    for item in node.gpus:
        wanted[(item.type or "").lower()] += item.count
    return sum(counts.values()) >= node.gpu_count and all(counts[kind] >= wanted[kind] for kind in wanted if kind)


def _one_by_one(entries: list[Entry]) -> Iterator[Entry]:
    for entry in entries:
        rest = {key: value for key, value in entry.items() if key != "Count"}
        if "File" in entry:
            yield from ({**rest, "File": file} for file in entry["File"].split(","))
        elif "MultipleFiles" in entry:
            yield rest


def _assumed(node: Node, said: list[Entry]) -> Iterator[Entry]:
    """The GPUs of slurm.conf, with the Cores= of a line that names no file."""
    for index, item in enumerate(each for each in node.gpus for _ in range(each.count)):
        entry = {"Name": GPU, **({"Type": item.type} if item.type else {})}
        if SLICE_TYPE.search(item.type or ""):
            entry["MultipleFiles"] = f"nvidia{index},nvidia-cap{index}"
        else:
            entry["File"] = f"nvidia{index}"
        cores = {each.get("Cores", "") for each in said if _gives(each, item)}
        yield {**entry, "Cores": min(cores)} if len(cores) == 1 and all(cores) else entry


def _tie_to_sockets(devices: list[Entry], listed: Node, node: Node) -> None:
    for item in (each for each in listed.gpus if each.sockets):
        mine = [each for each in devices if _gives(each, item) or len(listed.gpus) == 1]
        for at, entry in enumerate(mine):
            first = item.sockets[at * len(item.sockets) // len(mine)] * node.cores_per_socket
            if first < node.cores:
                entry.setdefault("Cores", f"{first}-{first + node.cores_per_socket - 1}")


def _gives(entry: Entry, item: Gres) -> bool:
    is_of_its_type = not item.type or entry.get("Type", "").lower() == item.type.lower()
    return entry["Name"].lower() == item.name.lower() and is_of_its_type
