"""A node: its hardware, and what it is doing now."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Collection, Iterable

from msgspec import Struct
from msgspec.structs import replace

from grescheck.model.forms import Count, GresList, Keywords, Memory, NodeList, Positive, Weight, Words
from grescheck.model.gres import GPU, SHARES_OF_A_GPU, Gres, count_of, parse_gres

# State flags under which a node takes no new job. A node that is merely powered down does take one.
_OUT_OF_SERVICE = {"down", "drain", "drained", "draining", "fail", "future", "invalid_reg", "not_responding", "unknown"}
_SET_ASIDE = {"maint", "maintenance", "reserved"}


class Hardware(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What a node has, whatever runs on it."""

    name: NodeList  # in a file, it may be a range of like nodes
    sockets: Positive = 1  # Slurm's Sockets
    cores_per_socket: Positive  # Slurm's CoresPerSocket
    threads_per_core: Positive = 1  # Slurm's ThreadsPerCore
    memory: Memory  # RealMemory, in MiB
    gres: GresList = ""  # as Slurm prints it, such as `gpu:a100:4`
    cpus: Count = 0  # Slurm's CPUs, where that is not sockets x cores x threads
    reserved_cpus: Count = 0  # those that jobs cannot have
    reserved_memory: Memory = 0  # MemSpecLimit
    features: Words = ""  # AvailableFeatures, comma-separated
    weight: Weight = 1  # Weight; Slurm takes the lightest nodes first

    @property
    def feature_set(self) -> frozenset[str]:
        """Its features, which --constraint matches in their own letter case."""
        return frozenset(filter(None, self.features.split(",")))

    @property
    def resources(self) -> tuple[Gres, ...]:
        """All of its GRES."""
        return parse_gres(self.gres)

    @property
    def gpus(self) -> tuple[Gres, ...]:
        """Its GPUs, with an entry for each type."""
        return tuple(item for item in self.resources if item.name == GPU and item.count)

    @property
    def gpu_count(self) -> int:
        """How many GPUs it has."""
        return count_of(self.resources)

    @property
    def gpu_types(self) -> tuple[str, ...]:
        """The types of its GPUs."""
        return tuple(dict.fromkeys(item.type for item in self.gpus if item.type))

    @property
    def has_affinity(self) -> bool:
        """Whether gres.conf ties its GPUs to sockets."""
        return any(item.sockets for item in self.gpus)

    @property
    def has_slices(self) -> bool:
        """Whether one of its GPU types is named as a MIG profile."""
        return any(re.search(r"\dg\.\d+gb", name) for name in self.gpu_types)

    @property
    def cores(self) -> int:
        """The cores of all its sockets."""
        return self.sockets * self.cores_per_socket

    @property
    def total_cpus(self) -> int:
        """CPUTot."""
        return self.cpus or self.cores * self.threads_per_core

    @property
    def cpus_per_core(self) -> int:
        """How many CPUs Slurm counts for a core."""
        return max(1, self.total_cpus // self.cores)

    @property
    def usable_cpus(self) -> int:
        """The CPUs that jobs can have."""
        return self.total_cpus - self.reserved_cpus

    @property
    def usable_memory(self) -> int:
        """The memory that jobs can have."""
        return self.memory - self.reserved_memory

    @property
    def shape(self) -> tuple[object, ...]:
        """Equal for nodes that any request without --constraint fits equally well."""
        return (self.sockets, self.cores, self.threads_per_core, self.usable_cpus, self.usable_memory, self.gres)

    def sockets_of(self, cpu_ids: Iterable[int]) -> set[int]:
        """The sockets on which these CPUs lie."""
        return {cpu // (self.cores_per_socket * self.threads_per_core) for cpu in cpu_ids}

    def cpus_among(self, cpu_ids: Collection[int]) -> int:
        """How many CPUs Slurm counts for these. CPU_IDs lists every thread, also where CPUs= counts cores."""
        if self.cpus_per_core == self.threads_per_core:
            return len(cpu_ids)
        return len({cpu // self.threads_per_core for cpu in cpu_ids}) * self.cpus_per_core


class Node(Hardware, frozen=True, omit_defaults=True, kw_only=True):
    """A node at the moment when it was read."""

    state: Keywords = ""  # in lower case, with its flags, such as `idle+drain`
    reason: str = ""  # why it is out of service
    used_gres: GresList = ""  # GresUsed; empty if no GRES is in use
    used_cpus: Count = 0  # CPUAlloc
    used_memory: Memory = 0  # AllocMem

    @property
    def hardware(self) -> Hardware:
        """The node without its state and use."""
        return Hardware(**{name: getattr(self, name) for name in Hardware.__struct_fields__})

    @property
    def in_service(self) -> bool:
        """Whether it takes new jobs."""
        return _OUT_OF_SERVICE.isdisjoint(self.state.split("+"))

    @property
    def is_reserved(self) -> bool:
        """Whether it is in a reservation, or in maintenance."""
        return not _SET_ASIDE.isdisjoint(self.state.split("+"))

    @property
    def free_gpus(self) -> int:
        """How many GPUs no job holds, whole or in part."""
        used = parse_gres(self.used_gres)
        shared = {index for item in used if item.name in SHARES_OF_A_GPU for index in item.indexes}
        return max(0, self.gpu_count - count_of(used) - len(shared))

    def what_is_free(self) -> Node:
        """A node that has only what is free on this one."""
        used = parse_gres(self.used_gres)
        left = [
            dataclasses.replace(item, count=max(0, item.count - count_of(used, item.name, item.type)))
            for item in self.resources
        ]
        return replace(
            self,
            gres=",".join(map(str, left)),
            reserved_cpus=self.reserved_cpus + self.used_cpus,
            reserved_memory=self.reserved_memory + self.used_memory,
        )
