"""The options of one job, one component of a heterogeneous job, or one step."""

from __future__ import annotations

import dataclasses
import re
from dataclasses import dataclass
from typing import Any

from grescheck.model.gres import GPU, Gres, count_of, parse_gpus, parse_gres
from grescheck.model.units import Size, TypedCount, parse_time_limit

MEMORY_OPTIONS = ("mem", "mem_per_cpu", "mem_per_gpu")
GPU_COUNT_OPTIONS = ("gpus", "gpus_per_node", "gpus_per_socket", "gpus_per_task")


@dataclass(frozen=True, eq=False)
class Request:
    """Each field is the Slurm option of that name. Memory is in MiB."""

    nodes: int | str | None = None  # --nodes: 2, or "1-3"
    ntasks: int | None = None
    ntasks_per_node: int | None = None
    ntasks_per_gpu: int | None = None
    gpus: int | str | None = None  # --gpus: 2, or "a100:2"
    gpus_per_node: int | str | None = None
    gpus_per_socket: int | str | None = None
    gpus_per_task: int | str | None = None
    gres: str | None = None
    tres_per_task: str | None = None
    sockets_per_node: int | None = None
    cpus_per_task: int | None = None
    cpus_per_gpu: int | None = None
    threads_per_core: int | None = None
    hint: str | None = None
    mem: int | None = None
    mem_per_cpu: int | None = None
    mem_per_gpu: int | None = None
    exclusive: bool = False
    overcommit: bool = False
    gpu_bind: str | None = None
    tres_bind: str | None = None
    gres_flags: str | None = None
    gpu_freq: str | None = None
    overlap: bool = False
    exact: bool = False
    het_group: int | str | None = None
    array: str | None = None
    hold: bool = False
    nodelist: str | None = None
    exclude: str | None = None
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    reservation: str | None = None
    neutral: tuple[str, ...] = ()  # other options, which leave what a job is granted alone
    unmodelled: tuple[str, ...] = ()  # other options, which may change it
    constraint: str | None = None  # without counts or square brackets
    ntasks_per_socket: int | None = None
    ntasks_per_core: int | None = None
    time: str | None = None  # a real cluster gets it only where it exceeds MaxTime, so that the job never starts
    time_min: str | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Request) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[object, ...]:
        """Counts of different types are equal numbers, but not the same request."""
        return tuple(value.spelling if isinstance(value, TypedCount) else value for value in vars(self).values())

    def given(self) -> dict[str, Any]:
        """The fields that are set."""
        return {
            name: value
            for name, value in vars(self).items()
            if value is not None and value is not False and value != ()
        }

    def options(self) -> list[str]:
        """As words of a command line."""
        rendered: list[str] = []
        for name, value in self.given().items():
            flag = "--" + name.replace("_", "-")
            if isinstance(value, tuple):
                rendered += value
            else:
                rendered.append(flag if value is True else f"{flag}={spelling(value)}")
        return rendered

    def but(self, **changes: Any) -> Request:
        """A copy with these fields changed."""
        return dataclasses.replace(self, **changes)

    def over(self, weaker: Request) -> Request:
        """These options added to weaker ones. Any memory option here replaces all memory options there."""
        given = self.given()
        if not (given and weaker.given()):
            return self if given else weaker
        if any(name in MEMORY_OPTIONS for name in given):
            weaker = weaker.but(**dict.fromkeys(MEMORY_OPTIONS))
        lists = {name: (*getattr(weaker, name), *getattr(self, name)) for name in ("neutral", "unmodelled")}
        return weaker.but(**{**given, **lists})

    @property
    def in_total(self) -> tuple[Gres, ...]:
        """The GPUs of --gpus."""
        return _gpus(self.gpus)

    @property
    def per_node(self) -> tuple[Gres, ...]:
        """--gres and --gpus-per-node together."""
        return (*_counted(self.gres), *_gpus(self.gpus_per_node))

    @property
    def per_socket(self) -> tuple[Gres, ...]:
        """The GPUs of --gpus-per-socket."""
        return _gpus(self.gpus_per_socket)

    @property
    def per_task(self) -> tuple[Gres, ...]:
        """--gpus-per-task and the GRES of --tres-per-task together."""
        entries = [entry for entry in (self.tres_per_task or "").split(",") if entry.startswith("gres")]
        return (*_gpus(self.gpus_per_task), *_counted(",".join(entries)))

    @property
    def all_gres(self) -> tuple[Gres, ...]:
        """The GRES of all its options."""
        return (*self.in_total, *self.per_node, *self.per_socket, *self.per_task)

    @property
    def wants_gpus(self) -> bool:
        """Whether any option asks for a GPU."""
        return bool(count_of(self.all_gres) or self.ntasks_per_gpu)

    @property
    def enforces_binding(self) -> bool:
        """Whether it has --gres-flags=enforce-binding."""
        return "enforce-binding" in (self.gres_flags or "")

    @property
    def names_gpus_per_node_twice(self) -> bool:
        """Whether it has both --gres=gpu and --gpus-per-node."""
        return bool(self.gpus_per_node and count_of(_counted(self.gres)))

    @property
    def task_cpus(self) -> int | None:
        """CPUs for each task, where an option says."""
        in_tres = re.search(r"(?:^|,)cpu[=:](\d+)", self.tres_per_task or "")
        return self.cpus_per_task or (int(in_tres[1]) if in_tres else None)

    @property
    def usable_threads(self) -> int | None:
        """How many threads of each core tasks may use, where an option limits it."""
        if self.hint in ("nomultithread", "compute_bound", "memory_bound"):
            return 1
        return min(filter(None, (self.threads_per_core, self.ntasks_per_core)), default=None)

    def lasts_longer_than(self, max_minutes: int) -> bool:
        """Whether even the least time that it accepts is beyond a limit. 0 is no limit."""
        least = self.time_min or self.time
        return bool(least and 0 < max_minutes < parse_time_limit(least))

    @property
    def node_range(self) -> tuple[int, int] | None:
        """The least and most nodes. Slurm lowers both to the task count."""
        if self.nodes is None:
            return None
        least, _, most = str(self.nodes).partition("-")
        ceiling = self.ntasks or int(most or least)
        return min(int(least), ceiling), min(int(most or least), ceiling)

    @property
    def task_count(self) -> int | None:
        """The number of tasks, where the options fix it whatever the placement."""
        total, each = count_of(self.in_total), count_of(self.per_task)
        if self.ntasks:
            return self.ntasks
        if total and each and not total % each:
            return total // each
        return total * self.ntasks_per_gpu if total and self.ntasks_per_gpu else None

    @property
    def gpu_count(self) -> int | None:
        """The number of GPUs, where the options fix it whatever the placement."""
        least, most = self.node_range or (0, 1)
        on_nodes = count_of(self.per_node) * least if least == most else 0
        return count_of(self.in_total) or on_nodes or count_of(self.per_task) * (self.ntasks or 0) or None

    @property
    def least_gpus(self) -> int:
        """The fewest GPUs that any placement gives it."""
        nodes = max((self.node_range or (1, 0))[0], 1)
        return self.gpu_count or max(
            count_of(self.per_node) * nodes,
            count_of(self.per_socket) * (self.sockets_per_node or 1) * nodes,
            count_of(self.per_task) * (self.task_count or (self.ntasks_per_node or 1) * nodes),
            (self.ntasks or 0) // self.ntasks_per_gpu if self.ntasks_per_gpu else 0,
        )

    @property
    def binding(self) -> tuple[str, str]:
        """The kind of GPU binding that was asked for or implied, and its argument."""
        named = re.search(rf"gres/{GPU}:([^+]+)", self.tres_bind or "")
        explicit = self.gpu_bind or (named[1] if named else "")
        kind, _, argument = re.sub(r"^verbose,?", "", explicit).partition(":")
        if kind:
            return kind.removesuffix("_gpu"), argument
        if count_of(self.per_task):
            return "per_task", str(count_of(self.per_task))
        return ("single", str(self.ntasks_per_gpu)) if self.ntasks_per_gpu else ("none", "")


def spelling(value: object) -> str:
    return value.spelling if isinstance(value, (Size, TypedCount)) else str(value)


def _gpus(value: int | str | None) -> tuple[Gres, ...]:
    return tuple(item for item in parse_gpus(spelling(value)) if item.count) if value else ()


def _counted(text: str | None) -> tuple[Gres, ...]:
    return tuple(item for item in parse_gres(text or "") if item.count)
