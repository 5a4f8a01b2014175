"""Makes a layout of a site's files, and lists all that it drops, replaces, assumes or does not know."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from msgspec.structs import asdict, replace

from grescheck.errors import UsageError
from grescheck.files import read_text
from grescheck.model import hostlist
from grescheck.model.cluster import Partition, Settings
from grescheck.model.node import Node
from grescheck.model.site import SandboxOptions, Site, Submit, parse_site
from grescheck.sandbox.conf import keys, lua
from grescheck.sandbox.conf.folder import Folder
from grescheck.sandbox.conf.gres import NodeGres, gres_by_node, with_sockets
from grescheck.sandbox.conf.lines import Line, value_of
from grescheck.sandbox.conf.nodes import Nodes, defaults_of, partition_of
from grescheck.sandbox.conf.own import OwnLines, SiteTwin, Values
from grescheck.sandbox.conf.topology import needs_a_file, topology_files
from grescheck.sandbox.conf.values import is_on, items
from grescheck.sandbox.twin import cut_to_size, enforced_if_asked, some


class Draft:
    """`site` has every node. An occupancy may be laid over it before `twin` shrinks it."""

    def __init__(self, folder: Folder, source: str) -> None:
        self._folder, self._source, self._nodes = folder, source, Nodes(folder)
        self._notes: list[str] = []
        self._dropped: dict[str, dict[str, None]] = defaultdict(dict)  # names, by the reason
        inventory_name, inventory = _inventory(folder.path)
        nodes = self._present_nodes()
        trusts_nodes = "config_overrides" in value_of(folder.general, "SlurmdParameters").lower()
        self._gres = gres_by_node(folder.gres, nodes, inventory.nodes_by_name if inventory else {}, trusts_nodes)
        self._note_assumptions(inventory_name)
        self.site = Site(
            name=value_of(folder.general, "ClusterName"),
            settings=_settings(folder),
            nodes=tuple(_with_their_gres(nodes.values(), self._gres)),
            partitions=tuple(self._partitions(nodes)),
        )
        if inventory:
            options = SandboxOptions(full_size=inventory.sandbox.full_size, enforce=inventory.sandbox.enforce)
            submit = Submit(partition=inventory.submit.partition)
            self.site = replace(self.site, sandbox=options, submit=submit, policy=inventory.policy)

    def twin(self, site: Site, also: Collection[str] = ()) -> SiteTwin:
        lines, notes = self._nodes.lines, self._notes
        # Nodes are alike only if their lines are, in all that the twin keeps and that shrinking does not weigh itself.
        details = {
            node.name: (
                _frozen(_kept(lines[node.name], keys.NODE), "Features", "Weight", "Topology"),
                self._devices(node),
            )
            for node in site.nodes
        }
        site = enforced_if_asked(cut_to_size(site, notes, details, also), notes, "in inventory.toml beside slurm.conf")
        kept = site.nodes_by_name
        if site.settings.constrain_devices or site.settings.constrain_ram_space:
            notes.append("the files, links and exact cores of gres.conf: with `enforce`, each GPU has only its socket")
        else:
            site = replace(site, sandbox=replace(site.sandbox, enforce=False))
        files = topology_files(self._folder, kept, len(kept) == len(lines), notes)
        general = self._general(files)
        own = OwnLines(
            source=self._source,
            general=general,
            nodes={name: _kept(lines[name], keys.NODE) for name in kept},
            partitions=list(self._partition_lines(site)),
            gres={name: self._gres[name].entries for name in kept},
            files=files,
            uses=self._folder.uses,
        )
        notes = [*self._unknown_keys(), *notes, *self._folder.reader.notes, *self._dropped_keys()]
        return SiteTwin(**{**asdict(site), "not_mirrored": tuple(dict.fromkeys(notes))}, own=own)

    def _devices(self, node: Node) -> tuple[object, ...]:
        return tuple(_frozen(entry) for entry in self._gres[node.name].entries)

    def _present_nodes(self) -> dict[str, Node]:
        nodes = self._nodes.by_name
        if future := [name for name, node in nodes.items() if node.state == "future"]:
            self._notes.append(f"{_some_nodes(future)}: a node with State=FUTURE takes no job")
        if cloud := [name for name, node in nodes.items() if node.state == "cloud"]:
            self._dropped[keys.POWER][f"State=CLOUD of {_some_nodes(cloud)}"] = None
        present = {name: node for name, node in nodes.items() if node.state != "future"}
        if not present:
            raise UsageError("every node has State=FUTURE")
        return {name: replace(node, state="") if node.state == "cloud" else node for name, node in present.items()}

    def _note_assumptions(self, inventory_name: str) -> None:
        nodes = defaultdict(list)
        for name, plan in self._gres.items():
            nodes[plan.note].append(name)
        self._notes += [note.format(nodes=_some_nodes(nodes[note]), inventory=inventory_name) for note in nodes if note]

    def _partitions(self, nodes: dict[str, Node]) -> Iterator[Partition]:
        lines = {line["PartitionName"].value: line for line in self._folder.with_defaults("partitionname")}
        if not lines:
            raise UsageError(f"{self._folder.slurm_conf.name} has no PartitionName line")
        default = next((name for name in reversed(lines) if is_on(lines[name], "Default")), None)
        for name, line in lines.items():
            members = [each for each in self._nodes.members(line.get("Nodes")) if each in nodes]
            yield replace(partition_of(line, members), default=name == default)

    def _partition_lines(self, site: Site) -> Iterator[Values]:
        members = {partition.name: partition.nodes for partition in site.partitions}
        for line in self._folder.records["partitionname"]:
            values = _kept(line, keys.PARTITION)
            name = values["PartitionName"]
            yield {**values, "Nodes": members[name]} if name in members else values

    def _general(self, files: dict[str, str]) -> Values:
        """Adds job_submit.lua to `files`, if it is in use."""
        values, folder = _kept(self._folder.general, keys.GENERAL), self._folder
        lists = {key: items(values.pop(key)) for key in keys.DROPPED_WORDS if key in values}
        for key, words in lists.items():
            pattern, reason = keys.DROPPED_WORDS[key]
            dropped = [word for word in words if re.fullmatch(pattern, word.partition("=")[0], re.IGNORECASE)]
            lists[key] = [word for word in words if word not in dropped]
            if dropped:
                self._dropped[reason][f"{key}={','.join(word.partition('=')[0] for word in dropped)}"] = None
            if dropped and key == "PrologFlags":  # each of those implies it
                lists[key].append("Alloc")
        plugins = lists.get("JobSubmitPlugins", [])
        has_script = (folder.path / lua.JOB_SUBMIT).is_file()
        if not {"lua", "job_submit/lua"}.intersection(plugins):
            self._notes += [f"{lua.JOB_SUBMIT}: JobSubmitPlugins does not name lua"] if has_script else []
        elif has_script:
            files[lua.JOB_SUBMIT] = lua.guarded(folder)
            texts = lua.sources(folder)
            if unseen := lua.unseen(texts):
                self._notes.append(f"{some(list(unseen))}: it tests what a probe does not share with a user's job")
            if places := lua.held_back(texts):
                self._notes.append(f"{some(places)}: the script starts no program here, and changes no file")
        else:
            lists["JobSubmitPlugins"] = [name for name in plugins if not name.endswith("lua")]
            self._notes.append(f"JobSubmitPlugins=lua: there is no {lua.JOB_SUBMIT} beside slurm.conf")
        needs_file = needs_a_file(values.get("TopologyPlugin", ""))
        if needs_file and not any(name.startswith("topology") for name in files):
            self._notes.append(f"TopologyPlugin={values.pop('TopologyPlugin')}: there is no topology.conf beside it")
        return {**values, **{key: ",".join(words) for key, words in lists.items() if words}}

    def _unknown_keys(self) -> Iterator[str]:
        unknown: dict[str, str] = {}
        for use in (use for use in self._folder.uses if not use.key):
            guess = f", perhaps {use.guess}" if use.guess else ""
            unknown.setdefault(use.setting.key, f"{use.setting.key} ({use.setting.where}{guess})")
        if unknown:
            yield f"{some(list(unknown.values()), 50)}: unknown in every Slurm from {keys.OLDEST} to {keys.NEWEST}"

    def _dropped_keys(self) -> Iterator[str]:
        """Those that bear most on what a job gets come first."""
        folder = self._folder
        order = (keys.ACCOUNTS, keys.USERS, keys.PROGRAMS, keys.PROCESSES)
        names: dict[str, dict[str, None]] = defaultdict(dict, {reason: {} for reason in order})
        if self.site.settings.accounting:
            names[keys.ACCOUNTS]["the contents of slurmdbd"] = None
        for use in folder.uses:
            if use.key and use.key.fate not in (keys.KEPT, keys.READ):
                owner = f"{use.place}'s " if use.place.endswith(".conf") else use.place and f"a {use.place}'s "
                names[use.key.fate][f"{owner}{use.key.name}"] = None
        if "AccountingStorageType" in folder.general:
            names[keys.DAEMONS]["AccountingStorageType"] = None
        for name, reason in {**keys.OTHER_FILES, keys.DATABASE_FILE: keys.DAEMONS}.items():
            if (folder.path / name).exists():
                names[reason][name] = None
        for reason, more in self._dropped.items():
            names[reason].update(more)
        return (f"{', '.join(found)}: {reason}" for reason, found in names.items() if found)


def _inventory(folder: Path) -> tuple[str, Site | None]:
    for name in ("inventory.toml", "site.toml"):
        if (folder / name).is_file() and (folder / name).stat().st_size:  # the shell empties it for `inventory >`
            return name, parse_site(read_text(folder / name), name)
    return "", None


def _settings(folder: Folder) -> Settings:
    general, cgroup = folder.general, folder.cgroup
    confines = "cgroup" in value_of(general, "TaskPlugin")

    def amount(key: str, default: int) -> int:
        found = re.match(r"[0-9]{1,6}", value_of(cgroup, key))
        return int(found[0]) if found else default

    return Settings(
        select_type=value_of(general, "SelectType", "select/cons_tres").lower(),
        select_type_parameters=value_of(general, "SelectTypeParameters", "cr_core_memory").lower(),
        enforce_part_limits=value_of(general, "EnforcePartLimits", "no").lower(),
        preempt_type=value_of(general, "PreemptType").lower().replace("preempt/none", ""),
        job_submit_plugins=value_of(general, "JobSubmitPlugins").lower(),
        accounting="slurmdbd" in value_of(general, "AccountingStorageType").lower(),
        constrain_devices=confines and is_on(cgroup, "ConstrainDevices"),
        constrain_ram_space=confines and is_on(cgroup, "ConstrainRAMSpace"),
        allowed_ram_space=amount("AllowedRAMSpace", 100),
        min_ram_space=amount("MinRAMSpace", 30),
        max_ram_percent=amount("MaxRAMPercent", 100),
        **defaults_of(general),
    )


def _with_their_gres(nodes: Iterable[Node], plans: dict[str, NodeGres]) -> Iterator[Node]:
    printed: dict[int, str] = {}
    for node in nodes:
        plan = plans[node.name]
        if id(plan) not in printed:
            printed[id(plan)] = with_sockets(node, plan).gres
        node = replace(node, gres=printed[id(plan)])
        yield replace(node, state="drain", reason="gres.conf has too few GPUs") if plan.is_short else node


def _kept(line: Line, table: dict[str, keys.Key]) -> Values:
    known = {name: each.value for name, each in line.items() if name.lower() in table}
    return {name: value for name, value in known.items() if table[name.lower()].fate == keys.KEPT}


def _frozen(values: Values, *apart_from: str) -> frozenset[tuple[str, str]]:
    return frozenset(pair for pair in values.items() if pair[0] not in apart_from)


def _some_nodes(names: list[str]) -> str:
    return some(items(hostlist.fold(names)))
