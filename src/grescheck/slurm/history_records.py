"""Reads what a history needs to know: the nodes, its own jobs in full, and its reservations."""

from __future__ import annotations

import functools
import re
from collections.abc import Collection
from dataclasses import replace

from grescheck.model import hostlist
from grescheck.model.cluster import Cluster
from grescheck.model.history import Record, Reservation
from grescheck.model.snapshot import Listing, Snapshot
from grescheck.model.units import parse_indexes
from grescheck.slurm.client import Client
from grescheck.slurm.console import Console
from grescheck.slurm.discovery import parse_nodes
from grescheck.slurm.fields import pairs, records, understanding
from grescheck.slurm.free_text import show_jobs
from grescheck.slurm.jobrecord import parse_job
from grescheck.slurm.snapshot import has_nodes

_EVER_CHANGING = re.compile(r"\b(RunTime|CPULoad|FreeMem)=\S+")  # without them, most records need no second parse
_parse_nodes = functools.lru_cache(maxsize=256)(parse_nodes)


def read_records(client: Client, job_ids: Collection[int]) -> dict[int, Record]:
    texts = (show_jobs(client, "--local", "--details", "show", "job", str(job_id)) for job_id in job_ids)
    found = {job_id: _parse_record(records(text, "JobId")[0]) for job_id, text in zip(job_ids, texts)}
    # The record has the QOS among its free text.
    query = ("--all", "--noheader", "--states=all", "--format=%A %q", f"--jobs={','.join(map(str, job_ids))}")
    qos = dict(re.findall(r"(?m)^(\d+) (\S+)$", client.output("squeue", *query))) if job_ids else {}
    return {job_id: replace(record, qos=qos.get(str(job_id), "")) for job_id, record in found.items()}


def read_all_at_once(console: Console, cluster: Cluster) -> tuple[Snapshot, dict[int, Record]] | None:
    """None if Slurm did not answer in full."""
    text = _EVER_CHANGING.sub("", console.ask("show jobs", "show nodes"))
    jobs, _, nodes = text.partition("\nNodeName=")
    if not nodes or not ("JobId=" in jobs or "No jobs" in jobs):
        return None
    found = [_parse_record(each) for each in records(jobs, "JobId")] if "JobId=" in jobs else []
    queue = tuple(Listing(each.job_id, each.state, each.node_list) for each in (one.allocation for one in found))
    holding = tuple(each.allocation for each, listing in zip(found, queue) if has_nodes(listing))
    snapshot = Snapshot(cluster, _parse_nodes(f"NodeName={nodes}"), holding, True, queue)
    return snapshot, {each.allocation.job_id: each for each in found}


@functools.lru_cache(maxsize=1024)
def _parse_record(text: str) -> Record:
    found = dict(reversed(re.findall(r" (Restarts|QOS|LastSchedEval)=(\S+)", text)))
    return Record(parse_job(text), int(found.get("Restarts", 0)), found.get("QOS", ""), found.get("LastSchedEval", ""))


def read_reservation(client: Client, name: str) -> Reservation:
    """Slurm does not say which GPUs it has reserved."""
    text = client.output("scontrol", "show", "reservation", name)
    with understanding("scontrol show reservation", text):
        fields = pairs(text)
        cores = {node: parse_indexes(ids) for node, ids in re.findall(r"NodeName=(\S+) CoreIDs=(\d\S*)", text)}
        return Reservation(hostlist.expand(fields["Nodes"].replace("(null)", "")), cores, tres=fields["TRES"])


def allows_overtime(client: Client, partition: str) -> bool:
    """Whether OverTimeLimit lets a job run on after its end."""
    text = client.output("scontrol", "show", "config") + client.output("scontrol", "show", "partition", partition)
    return bool(re.search(r"OverTimeLimit *= *([1-9]|UNLIMITED)", text))
