"""Slurm's further accounts in JSON, of a running job and of its nodes. Each is asked only by a check that names it."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any, Callable

from grescheck.errors import Cause, NoEvidence, NotApplicable
from grescheck.model.cluster import Cluster
from grescheck.model.evidence import Allocation, NodeGrant, Observation
from grescheck.model.gres import parse_gres
from grescheck.polling import poll
from grescheck.slurm import observers
from grescheck.slurm.client import Client
from grescheck.slurm.discovery import discover_nodes
from grescheck.slurm.fields import understanding
from grescheck.slurm.rest import RestApi, numbers_of

_READINGS = 5
_TELLS_OF_EACH_NODE = (0, 0, 38)  # the first such version of the API
_COMMANDS = {
    "scontrol --json show job": "scontrol --json show job {job}",
    "squeue --json": "squeue --json --jobs={job}",
    "sacct --json": "sacct --json --jobs={job}",
    "scontrol --json show node": "scontrol --json show node {node}",
    "sinfo --json": "sinfo --json --all --Node --nodes={node}",
}
_PATHS = {"GET job": "job/{job}", "GET node": "node/{node}"}
_OF_NODES = ("scontrol --json show node", "sinfo --json", "GET node")


def observe(name: str, client: Client, rest: Callable[[], RestApi], cluster: Cluster, job: Allocation) -> Observation:
    def ask(node: str = "") -> str:
        if name in _PATHS:
            if numbers_of(version := rest().version) < _TELLS_OF_EACH_NODE:
                raise NotApplicable(f"slurmrestd's API {version} does not tell what is held on each node")
            return rest().call(_PATHS[name].format(job=job.job_id, node=node))
        return observers.json_of(client, cluster, *_COMMANDS[name].format(job=job.job_id, node=node).split())

    try:
        if name in _OF_NODES:
            readings = [_steady(client, node, ask) for node in job.node_list]
            return Observation(booked_in_text=tuple(text for text, _ in readings), booked=tuple(n for _, n in readings))
        return _accounted(cluster, job, ask) if name == "sacct --json" else parse_job(ask(), job.job_id, cluster)
    except NotApplicable as reason:
        return Observation(unavailable=str(reason))


def command_to_paste(name: str) -> str:
    """For a batch script. It is empty for what only slurmrestd tells."""
    return _COMMANDS.get(name, "").format(job='"$SLURM_JOB_ID"', node='"$SLURMD_NODENAME"')


def path_to_paste(name: str) -> str:
    return _PATHS.get(name, "").format(job="$SLURM_JOB_ID", node="$SLURMD_NODENAME")


def parse_job(text: str, job_id: int, cluster: Cluster) -> Observation:
    """Cores are numbered through all sockets of their node."""
    with understanding("a job in JSON", text):
        document = json.loads(text)
        [job] = (each for each in document["jobs"] if each["job_id"] == job_id)
        resources, cores = job["job_resources"], {}
        for node in resources.get("allocated_nodes") or resources["nodes"]["allocation"]:
            name = node.get("nodename") or node["name"]
            each = cluster.node(name).cores_per_socket
            cores[name] = tuple(sorted(socket * each + core for socket, core in _allocated(node["sockets"])))
        return replace(observers.job_in_json(job, document), cores=cores)


def _allocated(sockets: Any) -> list[tuple[int, int]]:
    """Each as its socket and core. Older versions key them by number, and newer ones list them."""
    if isinstance(sockets, dict):
        states = [(at, core, state) for at, socket in sockets.items() for core, state in socket["cores"].items()]
    else:
        states = [(socket["index"], core["index"], core["status"]) for socket in sockets for core in socket["cores"]]
    words = ((socket, core, state if isinstance(state, list) else [state]) for socket, core, state in states)
    return [(int(at), int(core)) for at, core, state in words if any(w.lower().startswith("allocated") for w in state)]


def parse_node(text: str, name: str) -> NodeGrant:
    """What all jobs hold there. sinfo has an entry for each partition, and their nodes are the same."""
    with understanding("a node in JSON", text):
        document = json.loads(text)
        if "sinfo" in document:
            entry, *_ = (each for each in document["sinfo"] if each["nodes"]["nodes"] == [name])
            used = entry["cpus"]["allocated"], entry["memory"]["allocated"], entry["gres"]["used"]
        else:
            [node] = (each for each in document["nodes"] if each["name"] == name)
            used = node["alloc_cpus"], node["alloc_memory"], node["gres_used"]
        return NodeGrant(name, used[0], used[1], parse_gres(used[2]))


def _steady(client: Client, name: str, ask: Callable[[str], str]) -> tuple[NodeGrant, NodeGrant]:
    """The node in text and in JSON. Other jobs come and go, so each must read the same twice in turn."""

    def read() -> tuple[NodeGrant, NodeGrant]:
        [node] = discover_nodes(client, name)
        return NodeGrant(name, node.used_cpus, node.used_memory, parse_gres(node.used_gres)), parse_node(
            ask(name), name
        )

    earlier = read()
    for _ in range(_READINGS):
        if (later := read()) == earlier:
            return later
        earlier = later
    raise NoEvidence(f"the jobs on {name} kept changing while it was read", Cause.NO_ANSWER)


def _accounted(cluster: Cluster, job: Allocation, ask: Callable[[], str]) -> Observation:
    if not cluster.settings.accounting:
        raise NotApplicable("the cluster has no accounting database")
    if tres := poll(lambda: parse_accounted(ask()), observers.ACCOUNTING_DELAY):
        return Observation(tres=tres)
    raise NoEvidence(f"job {job.job_id} did not reach sacct in {observers.ACCOUNTING_DELAY} s", Cause.NO_ANSWER)


def parse_accounted(text: str) -> dict[str, str]:
    """The job's TRES. They are empty until the database has heard that it runs."""
    with understanding("sacct --json", text):
        running = [job for job in json.loads(text)["jobs"] if "RUNNING" in job["state"]["current"]]
        if not running:
            return {}
        held = running[-1]["tres"]["allocated"]
        return {"/".join(filter(None, (each["type"], each["name"]))): str(each["count"]) for each in held} or {
            "cpu": "0"
        }
