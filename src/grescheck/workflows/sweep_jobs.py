"""The jobs that the sweep sends to a node."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Optional

from grescheck.errors import Cause, HeldByOthers, NoEvidence
from grescheck.jobs.others import is_in_use
from grescheck.model import hostlist
from grescheck.model.cluster import Cluster, Partition
from grescheck.model.gres import GPU, Gres, count_of
from grescheck.model.node import Node
from grescheck.model.release import Feature
from grescheck.model.request import Request
from grescheck.model.scope import Scope
from grescheck.model.small_memory import small_memory
from grescheck.model.states import Launcher
from grescheck.model.submission import Submission
from grescheck.rules.admission import Decision, admit
from grescheck.workflows.hurry import Hurry

Types = Sequence[Optional[str]]  # an entry for each GPU; None where the job names no type


@dataclass(frozen=True)
class Sweep:
    """What to do on each node."""

    payload: str = ""  # shell code to run on each GPU
    payload_timeout: int = 0  # in seconds
    declared: Cluster | None = None  # the site file's cluster
    hurry: Hurry | None = None  # with --proven-within, when no job waits long for other jobs


def submissions_for(scope: Scope, name: str, sweep: Sweep, now: Node | None = None) -> list[Submission]:
    """One for each partition that could take the node's job, the likeliest first. `now` is a fresh reading of it."""
    node = now or scope.cluster.nodes_by_name.get(name)
    if node is None or not node.gpu_count:
        raise NoEvidence("the cluster has no such GPU node", Cause.NODES_UNAVAILABLE)
    if not node.in_service or not scope.may_use(node):
        raise NoEvidence(f"it is {node.state}: {node.reason or 'no reason given'}", Cause.NODES_UNAVAILABLE)
    if not (partitions := _partitions_of(scope, node)):
        raise NoEvidence("it is in no partition that is up and that the run may use", Cause.NODES_UNAVAILABLE)
    if not node.free_gpus:
        held = "other jobs hold all of its GPUs"
        raise HeldByOthers(held) if scope.sandbox else NoEvidence(held, Cause.OTHER_JOBS)
    if sweep.hurry and not (partitions := [each for each in partitions if _has_room(scope, node, each)]):
        raise NoEvidence("other jobs hold the CPUs or memory that its free GPUs need", Cause.OTHER_JOBS)
    names = [None if each is scope.partition else each.name for each in partitions]
    choices = [job_for(scope, node, each, sweep, free_gpus(scope, node)) for each in names]
    return [each for each in choices if _must_run(each, scope)] or choices[:1]


def free_gpus(scope: Scope, node: Node) -> Types:
    """Those that were free when the run began. Waiting for a whole busy node would hold up others' jobs."""
    if not scope.policy.gpu_type:
        return [None] * node.free_gpus
    if not node.gpu_types:
        raise NoEvidence("the site's policy demands a GPU type, and its GPUs have none", Cause.POLICY)
    if len(node.gpu_types) > 1 and not scope.cluster.has(Feature.PER_TASK_BINDING):
        raise NoEvidence("this release shows a job that names several GPU types only one of them", Cause.UNDECIDABLE)
    free = node.what_is_free()
    shared = free.gpu_count - node.free_gpus  # those of which jobs hold a part, and which may be of any type
    if types := [kind for kind in free.gpu_types for _ in range(count_of(free.gpus, type=kind) - shared)]:
        return types
    raise NoEvidence("other jobs hold a part of its GPUs", Cause.OTHER_JOBS)


def job_for(scope: Scope, node: Node, partition: str | None, sweep: Sweep, gpus: Types) -> Submission:
    """With a task for each of these GPUs."""
    plain = _a_task_for_each(gpus, node, scope.cluster).but(
        nodes=1,
        overcommit=node.free_gpus > node.usable_cpus - node.used_cpus,
        nodelist=node.name,
        partition=partition,
    )
    # A payload gets each GPU's share of what is free, where the site's limits allow that.
    memory = (node.usable_memory - node.used_memory) * 9 // 10 // node.gpu_count
    cores = (node.usable_cpus - node.used_cpus) // node.cpus_per_core // node.gpu_count
    roomy = plain.but(mem=memory * len(gpus) or None)
    choices = [roomy.but(cpus_per_task=cores * node.cpus_per_core or None), roomy] if sweep.payload else []
    # By the site's defaults, a job may get more than is free, or leave nothing for our next.
    lean = plain.but(cpus_per_task=1, mem=_small_memory(scope, node, partition))
    default_cpus = node.free_gpus * scope.cluster.def_cpu_per_gpu(_partition(scope, partition))
    is_tight = len(gpus) < len(free_gpus(scope, node)) or default_cpus > node.usable_cpus - node.used_cpus
    choices += [lean] if is_tight or (sweep.hurry and is_in_use(node)) else [plain, lean]
    # In a sandbox, the vendor's tool would list the host's own GPUs, and not the node's made-up ones.
    template = Submission(launcher=Launcher(scope.policy.launchers[0]), list_devices=not scope.sandbox)
    template = template.but(payload=sweep.payload, payload_timeout=sweep.payload_timeout if sweep.payload else 0)
    *options, last = (scope.confine(template.but(components=(request,))) for request in (*choices, plain))
    return next((each for each in options if _must_run(each, scope)), last)


def pairing_job(scope: Scope, node: Node, partition: str | None, kind: str | None, count: int) -> Submission:
    """Its one CPU must be beside its GPUs. With --gres, several releases give it other or many more CPUs."""
    request = Request(
        nodes=1, ntasks=1, nodelist=node.name, partition=partition, gpus_per_task=f"{kind}:{count}" if kind else count
    )
    request = request.but(cpus_per_task=1, mem=_small_memory(scope, node, partition), gres_flags="enforce-binding")
    return scope.confine(Submission((request,), Launcher(scope.policy.launchers[0])))


def _a_task_for_each(gpus: Types, node: Node, cluster: Cluster) -> Request:
    binds = cluster.has(Feature.PER_TASK_BINDING)
    gres = ",".join(str(Gres(GPU, kind, count)) for kind, count in Counter(gpus).items())
    if cluster.settings.constrain_devices and node.has_slices:  # several releases tell all bound tasks one UUID
        return Request(ntasks=len(gpus), gres=gres)
    if binds and cluster.settings.constrain_devices:
        # A cgroup hides a GPU's index from its task. A map counts the job's GPUs in Slurm's order.
        return Request(ntasks=len(gpus), gres=gres, gpu_bind=f"map_gpu:{','.join(map(str, range(len(gpus))))}")
    if any(gpus):  # --gpus-per-task cannot name several types, and several releases misbind it with one
        return Request(ntasks=len(gpus), gres=gres, gpu_bind="per_task:1" if binds else None)
    return Request(ntasks=len(gpus), gpus_per_task=1)


def _partition(scope: Scope, name: str | None) -> Partition:
    return scope.cluster.partition(name or scope.partition.name) or scope.partition


def _small_memory(scope: Scope, node: Node, partition: str | None) -> int:
    return small_memory(scope.cluster, _partition(scope, partition), node.name)


def _has_room(scope: Scope, node: Node, partition: Partition) -> bool:
    """For even the smallest job."""
    if scope.cluster.tracks_memory(partition) and 0 < node.used_memory >= node.usable_memory:
        return False
    if partition.over_subscribe == "exclusive":
        return not node.used_cpus
    return partition.over_subscribe.startswith("force") or node.used_cpus < node.usable_cpus


def _must_run(submission: Submission, scope: Scope) -> bool:
    return admit(submission.requests, scope.cluster).decision is Decision.MUST_RUN


def _partitions_of(scope: Scope, node: Node) -> list[Partition]:
    others = sorted(scope.cluster.partitions, key=lambda each: each.priority_tier) if not scope.submit.partition else []
    candidates = dict.fromkeys((scope.partition, *others))
    return [each for each in candidates if each.state == "up" and node.name in hostlist.expand(each.nodes)]
