"""A site's topology.conf and topology.yaml, for the nodes that its twin keeps."""

from __future__ import annotations

import re
from collections.abc import Container
from typing import Any

import yaml

from grescheck.errors import UsageError
from grescheck.sandbox.conf import keys
from grescheck.sandbox.conf.folder import Folder
from grescheck.sandbox.conf.lines import Setting, head
from grescheck.sandbox.conf.values import as_line, names

CONF, YAML = "topology.conf", "topology.yaml"
_MEMBERS = ("nodes", "children", "switches")
_UNITS = ("switch", "block", "ring", "switchname", "blockname", "ringname")

Unit = dict[str, Any]  # a switch, block or ring


def topology_files(folder: Folder, kept: Container[str], is_whole: bool, notes: list[str]) -> dict[str, str]:
    """Their texts, by name."""
    files = {}
    if folder.topology:
        units = [
            {key: each.value for key, each in line.items() if key.lower() in keys.TOPOLOGY} for line in folder.topology
        ]
        places = [head(line) for line in folder.topology]
        units = _with_only(kept, units, places)
        if not is_whole:
            units = _with_small_blocks(units, notes)
        files[CONF] = "".join(f"{as_line(unit)}\n" for unit in units)
    if topologies := read_yaml(folder):
        for topology in topologies:
            if "torus3d" in topology and not is_whole:
                del topology["torus3d"]
                topology["flat"] = True
                notes.append(f"a torus of {YAML}: it needs all its nodes, so it is flat here")
            for kind, key in (("tree", "switches"), ("block", "blocks"), ("ring", "rings")):
                listed = topology[kind].get(key) if isinstance(topology.get(kind), dict) else None
                if isinstance(listed, list) and all(isinstance(unit, dict) for unit in listed):
                    topology[kind][key] = _with_only(kept, listed, [Setting(key, "", YAML, 1)] * len(listed))
        files[YAML] = yaml.safe_dump(topologies, sort_keys=False, explicit_start=True, width=2**30)
    return files


def needs_a_file(plugin: str) -> bool:
    return bool(re.search("tree|block|ring|hypercube", plugin))


def read_yaml(folder: Folder) -> list[dict[str, Any]]:
    if not (folder.path / YAML).exists():
        return []
    text = folder.reader.text(folder.path / YAML)
    try:
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)):
            raise UsageError(f"{YAML}: Slurm does not follow a YAML alias; write its value out")
        topologies = yaml.safe_load(text) or []
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        raise UsageError(f"{YAML}{f' line {mark.line + 1}' if mark else ''}: this is not YAML") from error
    if not (isinstance(topologies, list) and all(isinstance(each, dict) for each in topologies)):
        raise UsageError(f"{YAML}: expected a list of topologies")
    return topologies


def _with_only(kept: Container[str], units: list[Unit], places: list[Setting]) -> list[Unit]:
    """A unit that loses its last node goes, and so does a switch that loses its last switch."""
    gone: set[str] = set()
    left = list(zip(units, places))
    while True:
        emptied = [unit for unit, place in left if not _prune(unit, place, kept, gone)]
        if not emptied:
            return [unit for unit, _ in left]
        gone.update(str(value) for unit in emptied for key, value in unit.items() if key.lower() in _UNITS)
        identities = set(map(id, emptied))
        left = [(unit, place) for unit, place in left if id(unit) not in identities]


def _with_small_blocks(units: list[Unit], notes: list[str]) -> list[Unit]:
    """Some releases do not start if a block has fewer nodes than the first of BlockSizes, or than the first block."""
    sizes = [len(unit["Nodes"].split(",")) for unit in units if "BlockName" in unit and unit.get("Nodes")]
    if not sizes:
        return units
    notes.append(f"BlockSizes of {CONF}: it is {min(sizes)} here, since the blocks have shrunk")
    return [*(unit for unit in units if "BlockSizes" not in unit), {"BlockSizes": str(min(sizes))}]


def _prune(unit: Unit, place: Setting, kept: Container[str], gone: set[str]) -> bool:
    """Whether it stays."""
    lists = [key for key in unit if str(key).lower() in _MEMBERS and unit[key]]
    for key in lists:
        members = names(Setting(key, str(unit[key]), place.file, place.line))
        stay = [name for name in members if (name in kept if key.lower() == "nodes" else name not in gone)]
        unit[key] = ",".join(stay)
    return not lists or any(unit[key] for key in lists)
