"""Renders a layout as slurm.conf, gres.conf and cgroup.conf."""

from __future__ import annotations

import functools
import itertools
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from grescheck.errors import UsageError
from grescheck.model import hostlist
from grescheck.model.cluster import SLURM_KEYS_OF_DEFAULTS, Cluster, Defaults, Partition
from grescheck.model.gres import GPU, SHARES_OF_A_GPU
from grescheck.model.made_up import MadeUpNode, made_up_nodes
from grescheck.model.node import Node
from grescheck.model.release import Release
from grescheck.model.site import Site
from grescheck.sandbox import detection
from grescheck.sandbox.cgroups import is_v2
from grescheck.sandbox.conf.gres import SLICE_TYPE
from grescheck.sandbox.conf.lua import JOB_SUBMIT
from grescheck.sandbox.conf.own import OwnLines, own_lines
from grescheck.sandbox.conf.values import as_line
from grescheck.sandbox.installation import Installation
from grescheck.slurm.client import user_name

DATABASE_PORT = 3306
SLURMDBD_PORT = 6819
PLAIN_FILES = "plain"
_FIRST_PORT = 7000  # the network is the sandbox's own, so every port is free

_SCHEDULER = "batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1"


@dataclass(frozen=True)
class Configuration:
    """The files of one copy of a layout."""

    layout: Site
    installation: Installation
    sandbox_folder: Path
    copy: int
    trusts_nodes: bool = True  # to have what slurm.conf says, though the host has less

    @property
    def folder(self) -> Path:
        return self.sandbox_folder / str(self.copy)

    @property
    def programs(self) -> Path:
        """A folder of links. Each copy has its own, since any one may be upgraded."""
        return self.folder / "bin"

    @property
    def cluster_name(self) -> str:
        """Copies that share a database must differ in name."""
        name = re.sub(r"[^\w-]", "_", self.layout.name.lower()) or "sandbox"
        return f"{name}{self.copy}" if self.copy and self.layout.settings.accounting else name

    @property
    def plugins(self) -> Path | None:
        """A link whose path is plain enough for slurm.conf. Each build has its own, which its running steps keep."""
        folder = self.installation.plugins
        return folder and self.sandbox_folder / f"plugins-{zlib.crc32(bytes(folder)):x}"

    @property
    def needs_own_lua_plugin(self) -> bool:
        """Before 21.08, the plugin has the script's whole path built in."""
        has_script = bool(self.layout.scripts.job_submit or (self.own and JOB_SUBMIT in self.own.files))
        return has_script and self.installation.release < Release(21, 8)

    @property
    def enforces(self) -> bool:
        return self.layout.settings.constrain_devices or self.layout.settings.constrain_ram_space

    @functools.cached_property
    def hardware(self) -> dict[str, MadeUpNode]:
        """By node. Empty where the nodes show the host's."""
        options = self.layout.sandbox
        return made_up_nodes(options.hardware, self.layout.nodes) if options.shows_hardware else {}

    @property
    def own(self) -> OwnLines | None:
        return own_lines(self.layout)

    def slurm_conf(self, munge_socket: Path) -> str:
        if self.own:
            return "".join(f"{line}\n" for line in self._own_lines(self.own, munge_socket))
        lines = [
            *_assignments(
                {**self._daemons(munge_socket), **allocation_keys(self.layout), **self._accounting(munge_socket)}
            ),
            *(" ".join(_assignments(self._node(node, number))) for number, node in enumerate(self.layout.nodes, 1)),
            *(" ".join(_assignments(partition_keys(partition))) for partition in self.layout.partitions),
        ]
        return "\n".join(lines) + "\n"

    def gres_conf(self) -> str:
        if self.own and not self.hardware:
            return "".join(f"{line}\n" for line in self.own.gres_lines(self.sandbox_folder / "dev"))
        return "".join(map(self.gres_lines, self.layout.nodes))

    def gres_lines(self, node: Node) -> str:
        entries = ({"NodeName": node.name, **entry} for entry in self._gres_entries(node))
        return "".join(" ".join(_assignments(entry)) + "\n" for entry in entries)

    def cgroup_conf(self) -> str:
        settings = self.layout.settings
        if not self.enforces:
            return "CgroupPlugin=disabled\n" if self.installation.release >= Release(24, 5) else ""
        if is_v2() and self.installation.release < Release(22, 5):
            raise UsageError("this host has cgroup v2, which Slurm supports from 22.05")
        values: dict[str, object] = {
            "CgroupPlugin": self.installation.release >= Release(21, 8) and f"cgroup/v{2 if is_v2() else 1}",
            "IgnoreSystemd": is_v2() and "yes",
            "ConstrainDevices": "yes" if settings.constrain_devices else "no",
            "ConstrainRAMSpace": "yes" if settings.constrain_ram_space else "no",
            "AllowedRAMSpace": settings.allowed_ram_space,
            "MinRAMSpace": str(settings.min_ram_space),
            "MaxRAMPercent": settings.max_ram_percent,
        }
        return "\n".join(_assignments(values)) + "\n"

    def device_files(self, gres_conf: str = "") -> set[Path]:
        """Every file that gres.conf names in the sandbox's folder."""
        lists = re.findall(rf"Files?=({re.escape(str(self.sandbox_folder))}/\S+)", gres_conf or self.gres_conf())
        return {Path(file) for files in lists for file in files.split(",")}

    def _own_lines(self, own: OwnLines, munge_socket: Path) -> Iterator[str]:
        release = self.installation.release
        theirs = own.general_for(release)
        ours = {**self._daemons(munge_socket), **self._accounting(munge_socket)}
        ours["SchedulerParameters"] = ",".join(filter(None, (_SCHEDULER, theirs.pop("SchedulerParameters", ""))))
        yield from _assignments(ours)
        yield from (as_line({key: value}) for key, value in theirs.items())
        for number, node in enumerate(self.layout.nodes, 1):
            yield " ".join([*_assignments(self._address(node, number)), as_line(own.node_for(node.name, release))])
        yield from own.partition_lines(release)

    @functools.cached_property
    def _has_long_names(self) -> bool:
        """A step's socket is named after its node, and its path is limited to 107 bytes. Its folder must give way."""
        name = max(self.layout.nodes_by_name, key=len)
        return len(f"{self.folder}/nodes/{name}/{name}_1000000.4294967291") > 107

    def _port(self, number: int) -> int:
        return _FIRST_PORT + self.copy * (len(self.layout.nodes) + 1) + number

    def _daemons(self, munge_socket: Path) -> dict[str, object]:
        scripts = self.layout.scripts
        if self.needs_own_lua_plugin and not self.plugins:  # or the host's own script would run
            raise UsageError(
                f"Slurm {self.installation.release} reads job_submit.lua only from the folder that it was built for, "
                "so a sandbox cannot run the layout's. Give --slurm its packages, or use 21.08 or later"
            )
        task_plugins = {"task/cgroup": self.enforces, "task/affinity": self.layout.sandbox.task_affinity}
        return {
            "ClusterName": self.cluster_name,
            "SlurmctldHost": "localhost(127.0.0.1)",
            "SlurmctldPort": self._port(0),
            "SlurmUser": user_name(),
            "SlurmdUser": user_name(),
            "AuthInfo": f"socket={munge_socket}",
            "PluginDir": f"{self.folder}/plugins:{self.plugins}" if self.needs_own_lua_plugin else self.plugins,
            "StateSaveLocation": self.folder / "state",
            "SlurmctldPidFile": self.folder / "slurmctld.pid",
            "SlurmctldLogFile": self.folder / "slurmctld.log",
            "SlurmdSpoolDir": self.folder / ("nodes/%h" if self._has_long_names else "nodes/%n"),
            "SlurmdPidFile": self.folder / "nodes/%n/slurmd.pid",
            "SlurmdLogFile": self.folder / "nodes/%n/slurmd.log",
            "SlurmdParameters": self.trusts_nodes and "config_overrides",
            "CommunicationParameters": "NoInAddrAny,NoCtldInAddrAny",
            "DebugFlags": not self.installation.multiple_slurmd and "NO_CONF_HASH",
            "ProctrackType": "proctrack/cgroup" if self.enforces else "proctrack/linuxproc",
            "TaskPlugin": ",".join(name for name, is_on in task_plugins.items() if is_on) or "task/none",
            "MpiDefault": "none",
            "MailProg": "/bin/true",
            "ReturnToService": 2,
            "SchedulerParameters": _SCHEDULER,
            "JobSubmitPlugins": scripts.job_submit and "lua",
            "Prolog": scripts.prolog and self.folder / "prolog",
            "Epilog": scripts.epilog and self.folder / "epilog",
            "TaskProlog": scripts.task_prolog and self.folder / "task_prolog",
        }

    def _accounting(self, munge_socket: Path) -> dict[str, object]:
        settings = self.layout.settings
        if not settings.accounting:
            return {}
        return {
            "AccountingStorageType": "accounting_storage/slurmdbd",
            "AccountingStorageHost": "127.0.0.1",
            "AccountingStoragePort": SLURMDBD_PORT,
            "AccountingStoragePass": munge_socket,
            "AccountingStorageTRES": settings.accounting_storage_tres,
            "AccountingStorageEnforce": settings.accounting_storage_enforce,
        }

    def _node(self, node: Node, number: int) -> dict[str, object]:
        return {**self._address(node, number), **hardware_keys(node)}

    def _address(self, node: Node, number: int) -> dict[str, object]:
        return {
            "NodeName": node.name,
            "NodeHostname": f"host.{number}" if self._has_long_names else node.name,
            "NodeAddr": "127.0.0.1",
            "Port": self._port(number),
            "State": self.layout.sandbox.idle_at_start and "IDLE",
        }

    def _gres_entries(self, node: Node) -> Iterator[dict[str, object]]:
        if (made_up := self.hardware.get(node.name)) and made_up.entry:
            yield from detection.gres_entries(made_up, self.installation.release)
        elif self.layout.sandbox.device_ranges:
            yield from _in_ranges(self._gpus_without_a_driver(node))
        else:
            yield from self._gpus_without_a_driver(node)
        for item in node.resources:
            if item.name in SHARES_OF_A_GPU:
                yield {"Name": item.name, "Count": item.count}
            elif item.name != GPU:
                yield {"Name": item.name, "Type": item.type, "Count": item.count, "Flags": "CountOnly"}

    def _gpus_without_a_driver(self, node: Node) -> Iterator[dict[str, object]]:
        # Where a node has no /dev of its own, links to /dev/null pass for devices.
        devices = Path("/dev") if self.hardware else self.sandbox_folder / "dev"
        if node.name in hostlist.expand(self.layout.sandbox.plain_device_files):
            devices = self.sandbox_folder / PLAIN_FILES
        index = 0
        for item in node.gpus:
            for position in range(item.count):
                entry: dict[str, object] = {"Name": GPU, "Type": item.type}
                if SLICE_TYPE.search(item.type or ""):
                    entry["MultipleFiles"] = f"{devices}/nvidia{index},{devices}/nvidia-cap{index}"
                else:
                    entry["File"] = f"{devices}/nvidia{index}"
                if item.sockets:
                    first = item.sockets[position * len(item.sockets) // item.count] * node.cores_per_socket
                    entry["Cores"] = f"{first}-{first + node.cores_per_socket - 1}"
                index += 1
                yield entry


def _in_ranges(entries: Iterable[dict[str, object]]) -> Iterator[dict[str, object]]:
    """Slurm then counts those GPUs together, in code that a line for each never reaches."""
    for _, group in itertools.groupby(entries, lambda entry: [item for item in entry.items() if item[0] != "File"]):
        alike = list(group)
        yield alike[0] | {"File": ",".join(str(entry["File"]) for entry in alike if "File" in entry)}


def allocation_lines(cluster: Cluster, partition_name: str | None) -> list[str]:
    """The part of a slurm.conf that decides what a job in that partition gets."""
    partition = cluster.partition(partition_name)
    assert partition
    lines = _assignments(allocation_keys(cluster))
    for nodes in cluster.shapes_of(partition):
        described = {"NodeName": hostlist.fold(node.name for node in nodes), **hardware_keys(nodes[0])}
        remark = f"  # gres.conf has Cores=: {nodes[0].gres}" if nodes[0].has_affinity else ""
        lines.append(" ".join(_assignments(described)) + remark)
    return [*lines, " ".join(_assignments(partition_keys(partition)))]


def allocation_keys(cluster: Cluster) -> dict[str, object]:
    settings = cluster.settings
    suspends = any("suspend" in partition.preempt_mode for partition in cluster.partitions)
    return {
        "GresTypes": ",".join(dict.fromkeys(item.name for node in cluster.nodes for item in node.resources)),
        "SelectType": settings.select_type,
        "SelectTypeParameters": settings.select_type_parameters,
        "EnforcePartLimits": settings.enforce_part_limits,
        "PreemptType": settings.preempt_type,
        "PreemptMode": settings.preempt_type and ("suspend,gang" if suspends else "cancel"),
        "PriorityFlags": settings.priority_flags,
        **_defaults(settings),
    }


def hardware_keys(node: Node) -> dict[str, object]:
    return {
        "CPUs": node.total_cpus,
        "Sockets": node.sockets,
        "CoresPerSocket": node.cores_per_socket,
        "ThreadsPerCore": node.threads_per_core,
        "RealMemory": node.memory,
        "MemSpecLimit": node.reserved_memory,
        "CoreSpecCount": node.reserved_cpus // node.cpus_per_core,
        "Gres": re.sub(r"\(S:[^)]*\)", "", node.gres),
        "Features": node.features,
        "Weight": node.weight != 1 and str(node.weight),
    }


def partition_keys(partition: Partition) -> dict[str, object]:
    return {
        "PartitionName": partition.name,
        "Nodes": partition.nodes,
        "Default": partition.default and "YES",
        "State": partition.state,
        "OverSubscribe": partition.over_subscribe,
        "SelectTypeParameters": partition.select_type_parameters,
        "MinNodes": partition.min_nodes,
        "MaxNodes": partition.max_nodes,
        "MaxCPUsPerNode": partition.max_cpus_per_node,
        "MaxTime": partition.max_minutes,
        "DefaultTime": partition.default_minutes,
        "LLN": partition.lln and "YES",
        "PriorityTier": partition.priority_tier,
        "PreemptMode": partition.preempt_mode,
        "TRESBillingWeights": partition.tres_billing_weights,
        **_defaults(partition),
        **({"DefMemPerCPU": "0"} if partition.unlimited_mem_per_cpu else {}),
    }


def _defaults(defaults: Defaults) -> dict[str, object]:
    return {key: getattr(defaults, name) for name, key in SLURM_KEYS_OF_DEFAULTS.items()}


def _assignments(values: dict[str, object]) -> list[str]:
    """What is empty, zero or false is left to Slurm's default."""
    return [f"{name}={value}" for name, value in values.items() if value]
