"""Slurm's other accounts of a job: scontrol --json, pyslurm and sacct."""

from __future__ import annotations

import importlib.util
import json
import sys
from typing import Any

from grescheck.errors import Cause, NoEvidence, NotApplicable
from grescheck.model.cluster import Cluster
from grescheck.model.evidence import NodeGrant, Observation
from grescheck.model.gres import parse_gres, parse_tres
from grescheck.model.release import Feature
from grescheck.model.states import JobState
from grescheck.polling import poll
from grescheck.slurm.client import Client, failure
from grescheck.slurm.fields import understanding

ACCOUNTING_DELAY = 30
# pyslurm is GPL and may crash against another release, so only a child process imports it.
_READ_WITH_PYSLURM = (
    "import json, sys, pyslurm; print(json.dumps(pyslurm.Job.load(int(sys.argv[1])).get_resource_layout_per_node()))"
)


def observe(client: Client, cluster: Cluster, job_id: int) -> dict[str, Observation]:
    """While the job runs."""
    return {
        "scontrol --json": _json(client, cluster, job_id),
        "pyslurm": _pyslurm(client, job_id),
        "sacct": _sacct(client, cluster, job_id),
    }


def parse_json(text: str) -> Observation:
    with understanding("scontrol --json", text):
        document = json.loads(text)
        return job_in_json(document["jobs"][0], document)


def job_in_json(job: dict[str, Any], document: dict[str, Any]) -> Observation:
    resources = job["job_resources"]
    if "allocated_nodes" in resources:
        held = [(node["nodename"], node["memory_allocated"]) for node in resources["allocated_nodes"]]
    else:
        held = [(node["name"], node["memory"]["allocated"]) for node in resources["nodes"]["allocation"]]
    details = job["gres_detail"] or [""] * len(held)
    nodes = tuple(NodeGrant(name, 0, memory, parse_gres(details[at])) for at, (name, memory) in enumerate(held))
    if "tres_alloc_str" not in job and document["errors"]:
        return Observation(nodes)  # without a database, 23.02 gives up before it reaches the TRES
    return Observation(nodes, parse_tres(job["tres_alloc_str"]))


def json_of(client: Client, cluster: Cluster, *command: str) -> str:
    """Before scontrol had --json, the other commands ignored their filters with it, and dumped the whole cluster."""
    if not cluster.has(Feature.JSON):
        raise NotApplicable(f"Slurm {cluster.release} has no scontrol --json")
    done = client.run(*command)
    if done.returncode and any(word in done.stderr for word in ("serializer", "plugin", "data_parser")):
        raise NotApplicable(f"this Slurm was built without JSON: {done.stderr.strip().splitlines()[-1]}")
    if done.returncode:
        raise failure(f"{command[0]} --json failed", done.stderr)
    return done.stdout


def _json(client: Client, cluster: Cluster, job_id: int) -> Observation:
    try:
        return parse_json(json_of(client, cluster, "scontrol", "--json", "show", "job", str(job_id)))
    except NotApplicable as reason:
        return Observation(unavailable=str(reason))


def _pyslurm(client: Client, job_id: int) -> Observation:
    if not importlib.util.find_spec("pyslurm"):
        return Observation(unavailable="pyslurm is not installed; install grescheck[pyslurm]")
    done = client.run(sys.executable, "-c", _READ_WITH_PYSLURM, str(job_id))
    if done.returncode:
        last = (done.stderr.strip().splitlines() or [f"exit status {done.returncode}"])[-1]
        return Observation(unavailable=f"pyslurm does not work with this cluster; each is tied to one release: {last}")
    with understanding("pyslurm's answer", done.stdout):
        layout: dict[str, Any] = json.loads(done.stdout)
        return Observation(tuple(_pyslurm_node(name, node) for name, node in layout.items()))


def _pyslurm_node(name: str, node: dict[str, Any]) -> NodeGrant:
    items = [f"{kind}:{item['count']}(IDX:{item['indexes']})" for kind, item in node["gres"].items()]
    return NodeGrant(name, 0, int(node["memory"]), parse_gres(",".join(items)))


def _sacct(client: Client, cluster: Cluster, job_id: int) -> Observation:
    if not cluster.settings.accounting:
        return Observation(unavailable="the cluster has no accounting database")
    if observation := poll(lambda: _in_sacct(client, job_id), ACCOUNTING_DELAY):
        return observation
    raise NoEvidence(f"job {job_id} did not reach sacct in {ACCOUNTING_DELAY} s", Cause.NO_ANSWER)


def _in_sacct(client: Client, job_id: int) -> Observation | None:
    text = client.output(
        "sacct", "--allocations", "--noheader", "--parsable2", f"--jobs={job_id}", "--format=State,AllocTRES"
    )
    for state, _, tres in (line.partition("|") for line in text.splitlines()):
        if state == JobState.RUNNING:
            with understanding("sacct's output", text):
                return Observation(tres=parse_tres(tres) or {"cpu": "0"})
    return None
