"""Rules on slurmrestd, and on what the accounts in JSON tell beyond those in text."""

from __future__ import annotations

from collections.abc import Iterable

from grescheck.model.evidence import Allocation, NodeGrant, Outcome
from grescheck.model.job import Job
from grescheck.rules.claims import Claims, Code, exactly
from grescheck.rules.outcome import on_outcome
from grescheck.rules.registry import rule_on


@rule_on(Job, "rest.same_as_sbatch", "slurmrestd(8); REST API, POST /slurm/VERSION/job/submit")
def same_as_sbatch(job: Job) -> Claims:
    """On the same cluster, a request gets the same through slurmrestd as through sbatch."""
    if (expected := job.evidence.by_sbatch) is None:
        return
    actual = job.evidence.allocations if job.ran else ()
    if expected and not actual:
        yield on_outcome(Code.RUNS, False, Outcome.RAN, job, reason="sbatch runs the same request")
        return
    yield exactly(Code.SAME_AS_SBATCH, len(expected), len(actual), what="allocations that run")
    for by_sbatch, by_rest in zip(expected, actual):
        wanted, got = _amounts(by_sbatch), _amounts(by_rest)
        for what in dict.fromkeys([*wanted, *got]):
            yield exactly(Code.SAME_AS_SBATCH, wanted.get(what, ()), got.get(what, ()), what=what)


def _amounts(allocation: Allocation) -> dict[str, tuple[int, ...]]:
    """By node, but without the nodes' names: the manual leaves it open which they are."""
    kinds = sorted({_kind(item.name, item.type) for node in allocation.nodes for item in node.gres if item.count})
    rows = sorted((node.cpus, node.memory, *(_count(node, kind) for kind in kinds)) for node in allocation.nodes)
    return dict(zip([f"{what} by node" for what in ("CPUs", "MiB", *kinds)], zip(*rows)))


def _kind(name: str, type_name: str | None) -> str:
    return f"{name}:{type_name}" if type_name else name


def _count(node: NodeGrant, kind: str) -> int:
    return sum(item.count for item in node.gres if _kind(item.name, item.type) == kind)


@rule_on(Job, "observers.cores", "scontrol(1) --json; squeue(1) --json")
def cores(job: Job) -> Claims:
    """JSON marks as allocated just the cores of the job's CPU_IDs, on each socket of each node."""
    for observer, seen in job.evidence.observations.items():
        for node in job.allocation.nodes if seen.cores else ():
            threads = job.cluster.node(node.name).threads_per_core
            held = tuple(sorted({cpu // threads for cpu in node.cpu_ids}))
            about = {"observer": observer, "what": "cores"}
            yield exactly(Code.OBSERVED_VALUE, held, seen.cores.get(node.name, ()), node.name, **about)


@rule_on(Job, "observers.nodes", "scontrol(1) --json; sinfo(1) --json")
def nodes(job: Job) -> Claims:
    """JSON and scontrol's text report the same CPUs, memory and GRES as in use on a node."""
    for observer, seen in job.evidence.observations.items():
        for in_text, in_json in zip(seen.booked_in_text, seen.booked):
            for (what, expected), (_, actual) in zip(_in_use(in_text), _in_use(in_json)):
                yield exactly(Code.OBSERVED_VALUE, expected, actual, in_text.name, observer=observer, what=what)


def _in_use(node: NodeGrant) -> Iterable[tuple[str, object]]:
    gres = sorted(f"{item}{list(item.indexes)}" for item in node.gres if item.count)
    return ("CPUs in use", node.cpus), ("MiB in use", node.memory), ("GRES in use", " ".join(gres) or "none")
