"""Turns the options of srun, sbatch or salloc into a request."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Sequence
from typing import Any, Callable

from grescheck.model import hostlist
from grescheck.model.features import parse_constraint
from grescheck.model.gres import parse_gpus, parse_gres
from grescheck.model.option_names import NEUTRAL, WITHHELD, Getopt, Option
from grescheck.model.request import Request
from grescheck.model.units import Size, parse_time_limit

_ANY_LAUNCHER = Getopt()


def _matching(pattern: str) -> Callable[[str], int | str]:
    def read(text: str) -> int | str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(text)
        return int(text) if text.isdigit() else text

    return read


def _checked(check: Callable[[str], object], as_number: bool = True) -> Callable[[str], int | str]:
    def read(text: str) -> int | str:
        check(text)
        return int(text) if text.isdigit() and as_number else text

    return read


def _size(text: str) -> int:
    _matching(r"\d{1,15}([KMGTkmgt][Bb]?)?")(text)
    return int(text) if text.isdigit() else Size(text)


_count = _matching(r"0*[1-9]\d{0,5}")
_TASK_LIMITS = ("ntasks-per-socket", "ntasks-per-core")
_READERS: dict[str, Callable[[str], Any]] = {
    "nodes": _matching(r"[1-9]\d{0,5}(-[1-9]\d{0,5})?"),
    **dict.fromkeys(("ntasks", "ntasks-per-node", "ntasks-per-gpu", "sockets-per-node", "threads-per-core"), _count),
    **dict.fromkeys(("cpus-per-task", "cpus-per-gpu", *_TASK_LIMITS), _count),
    **dict.fromkeys(("gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task"), _checked(parse_gpus)),
    **dict.fromkeys(("gres", "tres-per-task"), _checked(parse_gres, as_number=False)),
    **dict.fromkeys(("mem", "mem-per-cpu", "mem-per-gpu"), _size),
    **dict.fromkeys(("nodelist", "exclude"), hostlist.normal),
    **dict.fromkeys(("time", "time-min"), _checked(parse_time_limit, as_number=False)),
    "constraint": _checked(parse_constraint, as_number=False),
    "hint": _matching("compute_bound|memory_bound|multithread|nomultithread"),
    **dict.fromkeys(("gpu-bind", "tres-bind", "gres-flags", "gpu-freq", "array", "het-group"), str),
    **dict.fromkeys(("partition", "account", "qos", "reservation"), str),
}
_FLAGS = ("exclusive", "overcommit", "overlap", "exact")


def request_of(options: Iterable[Option], getopt: Getopt = _ANY_LAUNCHER) -> tuple[Request, list[str]]:
    """The request, and the options withheld from it. Of a repeated option the last counts."""
    fields: dict[str, Any] = {}
    withheld: list[str] = []
    neutral: list[str] = []
    unmodelled: dict[str, str] = {}
    for option in options:
        name, field = option.name, option.name.replace("-", "_")
        fields.pop(field, None)
        unmodelled.pop(name, None)
        if name in WITHHELD:
            withheld.append(str(option))
        elif name in NEUTRAL and getopt.has(name):
            neutral.append(str(option))
        elif name in _FLAGS and option.value is None and getopt.has(name):
            fields[field] = True
        else:
            with contextlib.suppress(KeyError, ValueError):
                fields[field] = _READERS[name](option.value or "")
                continue
            unmodelled[name] = str(option)  # Slurm is the judge of an option or a value that we do not know
    if not (fields.get("ntasks") or fields.get("ntasks_per_node")):
        # The manual means these for use with a task count, and does not say how many tasks they imply.
        for name in _TASK_LIMITS:
            if value := fields.pop(name.replace("-", "_"), None):
                unmodelled[name] = f"--{name}={value}"
    return Request(**fields, neutral=tuple(neutral), unmodelled=tuple(unmodelled.values())), withheld


def parse_options(arguments: Sequence[str], getopt: Getopt = _ANY_LAUNCHER) -> tuple[Request, list[str]]:
    return request_of(getopt.options(arguments), getopt)


def parse_components(arguments: Sequence[str], getopt: Getopt = _ANY_LAUNCHER) -> tuple[tuple[Request, ...], list[str]]:
    """As parse_options, for a command line whose heterogeneous components are separated by `:`."""
    groups: list[list[str]] = [[]]
    for argument in arguments:
        groups.append([]) if argument == ":" else groups[-1].append(argument)
    parsed = [parse_options(group, getopt) for group in groups]
    return tuple(request for request, _ in parsed), [option for _, withheld in parsed for option in withheld]
