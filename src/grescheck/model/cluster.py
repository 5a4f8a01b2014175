"""A cluster: what discovery finds, what a layout describes and what the sandbox builds."""

from __future__ import annotations

import functools
from collections import defaultdict
from typing import Annotated, Optional

from msgspec import Meta, Struct
from msgspec.structs import replace

from grescheck.model import hostlist
from grescheck.model.forms import Count, Keywords, Label, Limit, Memory, MemoryLimit, NodeList, TimeLimit
from grescheck.model.node import Node
from grescheck.model.release import Feature, Release


class Defaults(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The defaults and limits that both the cluster and a partition can set. 0 means not set."""

    def_mem_per_cpu: MemoryLimit = 0
    def_mem_per_gpu: MemoryLimit = 0
    def_mem_per_node: MemoryLimit = 0
    def_cpu_per_gpu: Limit = 0
    max_mem_per_cpu: MemoryLimit = 0
    max_mem_per_node: MemoryLimit = 0


SLURM_KEYS_OF_DEFAULTS = {
    "def_mem_per_cpu": "DefMemPerCPU",
    "def_mem_per_gpu": "DefMemPerGPU",
    "def_mem_per_node": "DefMemPerNode",
    "def_cpu_per_gpu": "DefCpuPerGPU",
    "max_mem_per_cpu": "MaxMemPerCPU",
    "max_mem_per_node": "MaxMemPerNode",
}


class Partition(Defaults, frozen=True, omit_defaults=True, kw_only=True):
    """One partition. Keywords are in lower case, memory is in MiB, and 0 means not set."""

    name: Label  # PartitionName
    nodes: NodeList = ""  # in a file, all nodes if left out or ALL
    default: bool = False  # Default
    state: Keywords = "up"  # State
    over_subscribe: Keywords = "no"  # OverSubscribe
    select_type_parameters: Keywords = ""  # SelectTypeParameters
    min_nodes: Limit = 0  # MinNodes
    max_nodes: Limit = 0  # MaxNodes
    max_cpus_per_node: Limit = 0  # MaxCPUsPerNode
    max_minutes: TimeLimit = 0  # MaxTime
    unlimited_mem_per_cpu: bool = False  # whether it says DefMemPerCPU=0
    priority_tier: Count = 1  # PriorityTier
    preempt_mode: Keywords = "off"  # PreemptMode
    tres_billing_weights: Keywords = ""  # TRESBillingWeights
    default_minutes: TimeLimit = 0  # DefaultTime
    lln: bool = False  # LLN


class Settings(Defaults, frozen=True, omit_defaults=True, kw_only=True):
    """What slurm.conf and cgroup.conf say about allocation. Keywords are in lower case."""

    select_type: Keywords = "select/cons_tres"  # SelectType
    select_type_parameters: Keywords = "cr_core_memory"  # SelectTypeParameters
    enforce_part_limits: Keywords = "no"  # EnforcePartLimits
    preempt_type: Keywords = ""  # PreemptType
    priority_flags: Keywords = ""  # PriorityFlags
    job_submit_plugins: Keywords = ""  # JobSubmitPlugins
    accounting: bool = False  # whether there is a slurmdbd
    accounting_storage_tres: Keywords = ""  # the GRES in AccountingStorageTRES
    accounting_storage_enforce: Keywords = ""  # AccountingStorageEnforce
    constrain_devices: bool = False  # ConstrainDevices, with task/cgroup
    constrain_ram_space: bool = False  # ConstrainRAMSpace, with task/cgroup
    allowed_ram_space: Count = 100  # AllowedRAMSpace, in percent
    min_ram_space: Memory = 30  # MinRAMSpace
    max_ram_percent: Count = 100  # MaxRAMPercent

    @property
    def schedules_gpus(self) -> bool:
        """Whether it uses select/cons_tres."""
        return "cons_tres" in self.select_type or "other_cons_tres" in self.select_type_parameters


class GpuLimit(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """A QOS or an account that the user may submit under, and its limits on GPUs. 0 means none."""

    name: Label  # of the QOS or account
    max_gpus_per_job: Limit = 0  # gres/gpu in MaxTRESPerJob
    max_gpus_at_once: Limit = 0  # a QOS's MaxTRESPerUser, an association's GrpTRES
    max_mps_per_job: Limit = 0  # gres/mps in MaxTRESPerJob


class Cluster(Struct, frozen=True, omit_defaults=True, kw_only=True, dict=True, cache_hash=True):
    """A cluster's nodes, partitions, settings and limits."""

    name: Annotated[str, Meta(pattern=r"\A[^\x00-\x1f\x7f]*\Z")] = ""  # ClusterName
    version: Annotated[str, Meta(pattern=r"\A(\d\d\.\d\d\S*)?\Z")] = ""  # Slurm's
    settings: Settings = Settings()  # from slurm.conf and cgroup.conf
    nodes: tuple[Node, ...]  # all of them, also those without GPUs
    partitions: tuple[Partition, ...]  # all of them
    qos: tuple[GpuLimit, ...] = ()  # the user's QOS that limit GPUs
    accounts: tuple[GpuLimit, ...] = ()  # the user's accounts that limit GPUs

    @property
    def release(self) -> Release:
        """The year and month of its version. A check should ask `has`."""
        return Release.parse(self.version)

    def has(self, feature: Feature) -> bool:
        """Whether this release's manual describes the feature."""
        return self.release >= feature.since

    def node(self, name: str) -> Node:
        """The node of that name."""
        return self.nodes_by_name[name]

    @functools.cached_property
    def nodes_by_name(self) -> dict[str, Node]:
        """Every node, by its name."""
        return {node.name: node for node in self.nodes}

    def partition(self, name: str | None) -> Optional[Partition]:
        """The partition of that name, or the default one."""
        return next((each for each in self.partitions if (each.name == name if name else each.default)), None)

    def nodes_of(self, partition: Partition) -> tuple[Node, ...]:
        """The nodes of a partition."""
        known = self.nodes_by_name
        return tuple(known[name] for name in hostlist.expand(partition.nodes) if name in known)

    @functools.cached_property
    def hidden_nodes(self) -> frozenset[str]:
        """In a partition, but not listed: future nodes, and before 23.02 cloud nodes that are off."""
        members = {name for nodes in {each.nodes for each in self.partitions} for name in hostlist.expand(nodes)}
        return frozenset(members - self.nodes_by_name.keys())

    @functools.cached_property
    def what_is_free(self) -> Cluster:
        """The cluster less what jobs held when it was discovered."""
        if not any(node.used_cpus or node.used_gres for node in self.nodes):
            return self
        return replace(self, nodes=tuple(node.what_is_free() for node in self.nodes))

    @functools.cached_property
    def as_if_all_in_service(self) -> Cluster:
        """The cluster with no node drained or down."""
        return replace(self, nodes=tuple(replace(node, state="") for node in self.nodes))

    def shapes_of(self, partition: Partition) -> list[list[Node]]:
        """A partition's nodes in groups that any request fits equally well."""
        if partition.nodes not in self._shapes:
            groups = defaultdict(list)
            for node in self.nodes_of(partition):
                groups[node.shape, node.in_service].append(node)
            self._shapes[partition.nodes] = list(groups.values())
        return self._shapes[partition.nodes]

    @functools.cached_property
    def _shapes(self) -> dict[str, list[list[Node]]]:
        return {}

    def consumables(self, partition: Partition) -> str:
        """The SelectTypeParameters in force in a partition."""
        return partition.select_type_parameters or self.settings.select_type_parameters

    def tracks_memory(self, partition: Partition) -> bool:
        """Whether memory is a consumable resource in the partition."""
        return "memory" in self.consumables(partition)

    def def_cpu_per_gpu(self, partition: Partition) -> int:
        """The DefCpuPerGPU in force in the partition."""
        return partition.def_cpu_per_gpu or self.settings.def_cpu_per_gpu

    def memory_limits(self, partition: Partition) -> Defaults:
        """Whichever of the partition and the cluster sets the MaxMemPer* that counts."""
        return partition if partition.max_mem_per_cpu or partition.max_mem_per_node else self.settings
