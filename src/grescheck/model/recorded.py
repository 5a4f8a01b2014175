"""Somebody's job, of which we have only Slurm's record."""

from __future__ import annotations

from dataclasses import dataclass

from grescheck.model.cluster import Cluster
from grescheck.model.evidence import Allocation
from grescheck.model.node import Node
from grescheck.model.request import Request
from grescheck.model.units import parse_count, parse_memory


@dataclass(frozen=True, eq=False)  # like records share one, which is then a quick key
class Asked:
    """The request as the controller shows it: after job_submit, with defaults, and with later updates."""

    request: Request  # its memory option is MinMemoryCPU or MinMemoryNode, if the record shows one
    mem_per_gpu: int = 0  # MemPerTres
    mem_per_gpu_is_default: bool = False  # Slurm shows DefMemPerGPU also where the job's own option replaces it
    cpus_per_gpu_is_default: bool = False
    most_nodes: int = 1  # the upper end of NumNodes
    least_cpus_on_a_node: int = 1  # MinCPUsNode
    cpu_options: tuple[str, ...] = ()  # those that may add CPUs, and that we do not model
    features: str = ""  # --constraint
    was_resized: bool = False


@dataclass(frozen=True)
class Recorded:
    """A job, an array element or a heterogeneous component, as the controller has it."""

    name: str  # as squeue prints it: 123, 123_4 or 123+1
    allocation: Allocation
    asked: Asked


@dataclass(frozen=True)
class Accounted:
    """A job as sacct has it: the totals that it asked for and got, and its nodes."""

    cluster: Cluster
    job_id: int
    name: str  # as squeue prints it
    state: str
    partition: str
    node_list: tuple[str, ...]
    requested: dict[str, str]  # ReqTRES
    allocated: dict[str, str]  # AllocTRES; empty if it never started
    started: int  # in seconds since 1970, or 0
    was_resized: bool = False

    @property
    def nodes(self) -> list[Node]:
        return [self.cluster.node(name) for name in self.node_list]

    def amounts(self, name: str) -> tuple[int, int]:
        """Of one TRES: what it asked for, and what it got."""
        number = parse_memory if name == "mem" else parse_count
        return number(self.requested.get(name, "0")), number(self.allocated.get(name, "0"))
