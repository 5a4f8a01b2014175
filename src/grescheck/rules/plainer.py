"""Requests that admission leaves open in general, but that on one node say no more than a plainer request."""

from __future__ import annotations

from grescheck.model.cluster import Cluster
from grescheck.model.evidence import Outcome
from grescheck.model.gres import GPU, count_of
from grescheck.model.job import Job
from grescheck.model.node import Node
from grescheck.model.release import Feature
from grescheck.model.request import Request
from grescheck.rules.admission import Decision, admit
from grescheck.rules.claims import Claim, Claims, Code
from grescheck.rules.outcome import errors_in
from grescheck.rules.registry import rule_on


@rule_on(Job, "admission.runs_on_one_node", "srun(1) --gres-flags, --gpus, --tres-per-task", needs_every_option=True)
def runs_on_one_node(job: Job) -> Claims:
    """A job that fits its one node runs, also with enforce-binding, a list of types in --gpus or shards per task."""
    node, evidence = job.cluster.nodes_by_name.get(job.request.nodelist or ""), job.evidence
    if not (node and job.request.nodes == len(job.requests) == 1 and (job.ran or job.refused)):
        return
    plainer = _plainer(job.request, node, job.cluster)
    if plainer and admit(job.requests, job.cluster).decision is Decision.OPEN:
        admission = admit([plainer], job.cluster)
        if admission.decision is Decision.MUST_RUN:
            said = job.allocation.reason if evidence.outcome is Outcome.HELD else errors_in(evidence.messages)
            about = {"reason": admission.reason}
            yield Claim(job.ran, Outcome.RAN, evidence.outcome, code=Code.RUNS, about=about, said=said)


def _plainer(request: Request, node: Node, cluster: Cluster) -> Request | None:
    if request.gres_flags == "enforce-binding":
        return request.but(gres_flags=None) if _fits_socket_by_socket(request, node) else None
    if len(request.in_total) == len(request.all_gres) > 1:
        return request.but(gpus=None, gpus_per_node=request.gpus)
    is_spelt_right = cluster.has(Feature.SLASH_IN_TRES_PER_TASK) and (request.tres_per_task or "").startswith("gres/")
    if is_spelt_right and request.ntasks and [item.name for item in request.all_gres] == ["shard"]:
        return request.but(tres_per_task=None, gres=f"shard:{request.ntasks * request.per_task[0].count}")
    return None


def _fits_socket_by_socket(request: Request, node: Node) -> bool:
    """Admission has allowed it one socket's CPUs in all. So it fits if each socket that it needs can have a core."""
    is_even = all(len(item.sockets) == node.sockets and not item.count % node.sockets for item in node.gpus)
    if not (is_even and len(node.gpus) == len(request.all_gres) == 1 and request.all_gres[0].name == GPU):
        return False
    if request.overcommit or request.exclusive or request.ntasks_per_gpu or request.per_socket or node.reserved_cpus:
        return False
    on_a_socket = node.gpu_count // node.sockets
    if each := count_of(request.per_task):
        return (request.task_count or 0) <= on_a_socket // each * node.sockets
    return bool(request.cpus_per_gpu) or count_of(request.all_gres) <= on_a_socket
