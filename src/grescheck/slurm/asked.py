"""Rebuilds a job's request from its record."""

from __future__ import annotations

import functools
import re
from typing import Any

from grescheck.model import hostlist
from grescheck.model.evidence import Allocation
from grescheck.model.gres import GPU, Gres, parse_gres
from grescheck.model.recorded import Asked, Recorded
from grescheck.model.request import Request
from grescheck.model.units import parse_memory, prints_as
from grescheck.slurm.fields import pairs, understanding

_HEAD = re.compile(r"JobId=(\d+)(?: ArrayJobId=(\d+) ArrayTaskId=(\S+)| HetJobId=(\d+) HetJobOffset=(\d+))?")
_LINE = re.compile(
    r"\n   ((?:ReqNodeList|NumNodes|Socks/Node|MinCPUsNode|Features|Reservation|OverSubscribe|Gres\w+|\w+PerTres|"
    r"TresPer\w+|NtasksPerTRES)[=:].*|ResizeTime=)"
)
_NOT_SET = ("", "0", "*", "N/A", "(null)", "65534", "65535")


def recorded(allocation: Allocation, record: str) -> Recorded:
    """`record` is from show_requests, which takes the free text out."""
    with understanding("a job's record", record):
        head = _HEAD.match(record)
        assert head
        job_id, array, index, leader, offset = head.groups()
        index = index if not index or index.isdecimal() else f"[{index}]"  # those that are still pending
        name = f"{array}_{index}" if array else f"{leader}+{offset}" if leader else job_id
        return Recorded(name, allocation, _asked(" ".join(_LINE.findall(record))))


@functools.lru_cache(maxsize=4096)  # the elements of an array ask for the same
def _asked(lines: str) -> Asked:
    # Slurm 20.11 prints NtasksPerTRES with a colon, and later releases join the GRES flags with commas.
    fields = pairs(re.sub(r"(?<==Yes),|(?<==No),", " ", lines.replace("NtasksPerTRES:", "NtasksPerTRES=")))
    *_, cores, threads = fields["ReqB:S:C:T"].split(":")
    per_node, *per_part = fields["NtasksPerN:B:S:C"].split(":")
    options: dict[str, Any] = {
        "ntasks": _number(fields["NumTasks"]),
        "ntasks_per_node": _number(per_node),
        "ntasks_per_gpu": _number(fields.get("NtasksPerTRES", "")),
        "sockets_per_node": _number(fields["Socks/Node"]),
        "cpus_per_task": _number(fields["CPUs/Task"]),
        "cpus_per_gpu": _for_each_gpu(fields.get("CpusPerTres", "")) or None,
        "threads_per_core": _number(threads),
        "exclusive": fields["Exclusive"] in ("NODE", "TOPO")
        if "Exclusive" in fields
        else fields["OverSubscribe"] == "NO",
        "gres_flags": {"Yes": "enforce-binding", "No": "disable-binding"}.get(fields.get("GresEnforceBind", "")),
        "nodelist": _nodes(fields["ReqNodeList"]),
        "exclude": _nodes(fields["ExcNodeList"]),
        "reservation": fields.get("Reservation"),
    }
    others = dict(zip(("ntasks-per-board", "ntasks-per-socket", "ntasks-per-core"), per_part))
    others.update({"cores-per-socket": cores, "core-spec": fields.get("CoreSpec", fields.get("ThreadSpec", ""))})
    # From 21.08 a job's own GRES have `gres` before them, and the defaults do not.
    marks_its_own = any("gres" in value for key, value in fields.items() if key.startswith("TresPer"))
    memory, cpus = fields.get("MemPerTres", ""), fields.get("CpusPerTres", "")
    shows_other_memory = fields.get("MinMemoryNode", fields.get("MinMemoryCPU")) != "0"
    return Asked(
        Request(**options, **_gres_options(fields), **_memory_option(fields)),
        mem_per_gpu=_for_each_gpu(memory),
        mem_per_gpu_is_default=memory.startswith(GPU) and (marks_its_own or shows_other_memory),
        cpus_per_gpu_is_default=cpus.startswith(GPU) and marks_its_own,
        most_nodes=max(map(int, re.split("[-,]", fields["NumNodes"].partition(":")[0]))),
        least_cpus_on_a_node=int(fields["MinCPUsNode"]),
        cpu_options=tuple(f"--{name}={value}" for name, value in others.items() if _number(value)),
        features=fields.get("Features", "").replace("(null)", ""),
        was_resized="ResizeTime" in fields,
    )


def _gres_options(fields: dict[str, str]) -> dict[str, Any]:
    job, node, socket, task = (_gres(fields.get(f"TresPer{each}", "")) for each in ("Job", "Node", "Socket", "Task"))
    # A job with both --gpus-per-node and --gres=gpu has them in this order, in one list.
    is_twice = len({(item.name, item.type) for item in node}) < len(node) and node[0].name == GPU
    return {
        "gpus": _as_gpus(job),
        "gpus_per_node": _as_gpus(node[:1]) if is_twice else None,
        "gres": ",".join(map(str, node[is_twice:])) or None,
        "gpus_per_socket": _as_gpus(socket),
        "gpus_per_task": _as_gpus(task),
        "tres_per_task": ",".join(f"gres/{item}" for item in task if item.name != GPU) or None,
    }


def _gres(text: str) -> list[Gres]:
    """Without a task's CPUs and licenses."""
    entries = [entry for entry in text.split(",") if not re.match(r"cpu[=:]|license[/:]|(gres[:/])?none$", entry)]
    return [item for item in parse_gres(",".join(entries)) if item.count]


def _as_gpus(items: list[Gres]) -> str | None:
    return ",".join(str(item).removeprefix(f"{GPU}:") for item in items if item.name == GPU) or None


def _for_each_gpu(text: str) -> int:
    """0 if it is not set, or differs by type."""
    amounts = {item.count for item in parse_gres(text) if item.name == GPU}
    return amounts.pop() if len(amounts) == 1 else 0


def _memory_option(fields: dict[str, str]) -> dict[str, Any]:
    each = _for_each_gpu(fields.get("MemPerTres", ""))
    if "MemPerTres" in fields and not each:
        return {}
    for key, option in (("MinMemoryCPU", "mem_per_cpu"), ("MinMemoryNode", "mem")):
        if key in fields:
            return {option: parse_memory(fields[key])}
    # scontrol prints MemPerTres here again. A record in which they differ gets no benefit of the doubt.
    return {} if prints_as(each, fields["MinMemoryTRES"]) else {"mem": 0}


def _number(text: str) -> int | None:
    return None if text in _NOT_SET else int(text)


def _nodes(text: str) -> str | None:
    return None if text in ("", "(null)") else hostlist.normal(text)
