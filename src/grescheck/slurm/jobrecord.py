"""Parses `scontrol -d show job`. A dialect is recognised by its shape, never by a version number."""

from __future__ import annotations

import functools
import re
from dataclasses import replace

import parse

from grescheck.model import hostlist
from grescheck.model.evidence import Allocation, NodeGrant
from grescheck.model.gres import GPU, Gres, parse_gres, parse_tres
from grescheck.model.states import JobState
from grescheck.model.units import parse_indexes, parse_memory
from grescheck.slurm.client import Client
from grescheck.slurm.fields import fields_of, records, understanding
from grescheck.slurm.free_text import show_jobs

_NODE_LINE = parse.compile("CPU_IDs={cpus:S} Mem={memory:d} GRES{gres:S}", case_sensitive=True)
_UNREAD = ("   Requeue=", "   DerivedExitCode=", "   SubmitTime=", "   AccrueTime=", "   ReqNodeList=")


def show_job(client: Client, job_id: int | str) -> tuple[Allocation, ...]:
    return parse_jobs(show_jobs(client, "--local", "--details", "show", "job", str(job_id)))


def parse_jobs(text: str) -> tuple[Allocation, ...]:
    """One for each heterogeneous component or array element."""
    found = [parse_job(record) for record in records(text, "JobId")]
    return tuple(sorted(found, key=lambda each: (each.het_offset, len(each.array_task), each.array_task)))


def parse_job(record: str) -> Allocation:
    # All that matters comes before the comment, the command and the submit line, which may hold anything.
    head = record.partition("\n   MinCPUsNode=")[0]
    # The job's name comes first, and may hold anything too.
    node_lines = re.findall(r"\n     (Nodes=.*)", head.partition("\n   NumNodes=")[2])
    others = re.findall(r"\n((?:JobId=|   \S).*)", f"\n{head}")
    with understanding("a job's record", record):
        for key in ("JobState", "NumNodes"):
            if head.count(f"\n   {key}=") > 1:
                raise ValueError(f"it has {key} twice")
        fields = fields_of(
            [line for line in others if not line.startswith(_UNREAD)], free_text=("JobName", "Partition")
        )
        state = JobState(fields["JobState"])
        requested = parse_tres(fields["ReqTRES"] if "ReqTRES" in fields else fields["TRES"])
        if "ReqTRES" in fields:
            allocated = parse_tres(fields["AllocTRES"])
        else:
            allocated = {} if state is JobState.PENDING else requested
        for tres in (requested, allocated):
            parse_memory(tres.get("mem", "0"))
        # A job that has ended or was requeued still shows the lines of what it had.
        has_nodes = not (state.is_over or state is JobState.PENDING)
        listed = tuple(node for line in node_lines for node in _parse_nodes(line.strip()))
        nodes = listed if has_nodes else ()
        if state in (JobState.RUNNING, JobState.SUSPENDED) and not nodes:
            raise ValueError(f"it is {state}, and has no per-node lines")
        return Allocation(
            job_id=int(fields["JobId"]),
            state=state,
            reason=fields["Reason"],
            partition=fields["Partition"].partition(" AllocNode:Sid=")[0],
            node_count=_least(fields["NumNodes"]),
            cpu_count=_least(fields["NumCPUs"]),
            task_count=None if fields["NumTasks"] == "N/A" else int(fields["NumTasks"]) or None,
            tres=allocated,
            requested_tres=requested,
            nodes=nodes,
            node_list=hostlist.expand(fields["NodeList"].replace("(null)", "")),
            batch_host=fields.get("BatchHost", ""),
            het_offset=int(fields.get("HetJobOffset", 0)),
            array_task=fields.get("ArrayTaskId", ""),
            started=fields.get("StartTime", ""),
            was_suspended=fields.get("SuspendTime", "None") != "None",
            was_requeued=bool(re.search(r"\n   Requeue=\d Restarts=[1-9]", head)),
            sets_cores_aside=fields.get("CoreSpec", "*") != "*" or "ThreadSpec" in fields,
            job_gres=parse_gres(fields.get("JOB_GRES", "")),
            former_nodes=listed if state.is_over or state is JobState.COMPLETING else (),
            cpus_per_gpu=_cpus_per_gpu(record),
            time_limit=fields.get("TimeLimit", ""),
            raw=_without_free_text(record),
        )


def _parse_nodes(line: str) -> list[NodeGrant]:
    """A line's values are those of each node in its range."""
    names, _, rest = line.removeprefix("Nodes=").partition(" ")
    held = _held(rest)
    return [NodeGrant(name, *held) for name in hostlist.expand(names)]


@functools.lru_cache(maxsize=4096)
def _held(text: str) -> tuple[int, int, tuple[Gres, ...], tuple[int, ...]]:
    match = _NODE_LINE.parse(text)
    if not match or not match["gres"].startswith("="):
        raise ValueError(f"{text!r} is not the rest of a per-node line")
    cpu_ids = parse_indexes(match["cpus"])
    # After a restart, 20.11 prints gpu:0(IDX:1) for a job that named no type and still holds that GPU.
    gres = (
        replace(item, count=len(item.indexes)) if item.name == GPU and not item.count else item
        for item in parse_gres(match["gres"][1:])
    )
    return len(cpu_ids), match["memory"], tuple(gres), cpu_ids


def _cpus_per_gpu(record: str) -> int:
    """The line comes after free text, which could imitate it."""
    values = re.findall(r"(?m)\n   CpusPerTres=\S*gpu[:=](\d+)$", record)
    return int(values[0]) if len(values) == 1 else 0


def _least(count: str) -> int:
    """A pending job's counts may be ranges or lists."""
    return int(count.partition("-")[0].partition(",")[0])


def _without_free_text(record: str) -> str:
    """The lines that bear on allocation. The others hold paths, comments and commands that a report has no use for."""
    wanted = (
        r"\n((?:JobId=| +(?:JobState|Partition|NodeList|NumNodes|\w*TRES|JOB_GRES|Nodes|MinCPUsNode|\w+PerTres|"
        r"TresPer\w+|TresBind|TresFreq)=).*)"
    )
    return "\n".join(re.findall(wanted, f"\n{record}"))
