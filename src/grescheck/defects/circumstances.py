"""Finds the known defect behind a finding of an audit.

A defect's formulas also name what no record keeps: the options as they were typed, the tasks on each node, and what was
free when the job started. So each is tried at its extremes, and the defect must give exactly what the record shows.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from grescheck.defects.entries import Defect, explaining
from grescheck.defects.shipped import known_defects
from grescheck.model.evidence import NodeGrant, Step, Task
from grescheck.model.gres import count_of
from grescheck.model.job import Job
from grescheck.model.occupancy import Holder, Surroundings, folded
from grescheck.model.request import Request
from grescheck.rules.judge import Violation


def as_known(violation: Violation, job: Job) -> Violation | None:
    """The violation, of the job in circumstances under which a known defect brings it about."""
    defects = _with_that_symptom(violation, job)
    for guess in _guesses(job) if defects else ():
        if isinstance(violation.subject, Job):
            tried = replace(violation, subject=guess, part=guess.parts[0])
        else:
            tried = replace(violation, job=guess)
        if explaining(defects, tried):
            return tried
    return None


def _with_that_symptom(violation: Violation, job: Job) -> Sequence[Defect]:
    wanted, release = (violation.rule.id, violation.claim.code), job.cluster.release
    alike = (each for each in known_defects() if any((one.rule, one.code) == wanted for one in each.symptoms))
    return [each for each in alike if each.is_in(release)]


def _guesses(job: Job) -> Iterator[Job]:
    yield job
    others = (None, _all_else_taken(job))
    for step, surroundings, request in itertools.product(_own_steps(job), others, _as_typed(job)):
        evidence = replace(job.evidence, own_steps=(step,))
        yield replace(job, requests=(request,), evidence=evidence, surroundings=surroundings)


def _as_typed(job: Job) -> list[Request]:
    """With and without each option that Slurm may have filled in."""
    request, nodes = job.request, len(job.allocation.nodes)
    default = job.cluster.def_cpu_per_gpu(job.partition)
    is_implied = request.but(ntasks=None).task_count == request.ntasks or (request.ntasks or 0) <= nodes
    choices: dict[str, set[int | str | None]] = {
        "nodes": {request.nodes, nodes},
        "ntasks": {request.ntasks, None}
        if is_implied or request.ntasks_per_node or request.ntasks_per_gpu
        else {request.ntasks},
        "cpus_per_gpu": {request.cpus_per_gpu, None if request.cpus_per_gpu == default else request.cpus_per_gpu},
    }
    return [request.but(**dict(zip(choices, values))) for values in itertools.product(*choices.values())]


def _all_else_taken(job: Job) -> Surroundings:
    def rest_of(grant: NodeGrant) -> Holder:
        node = job.cluster.node(grant.name)
        gpus, cpus = max(0, node.gpu_count - grant.gpu_count), max(0, node.usable_cpus - grant.cpus)
        return Holder(nodes=node.name, gpus=gpus, cores=cpus // node.cpus_per_core)

    grants = job.allocation.nodes
    names = frozenset(grant.name for grant in grants)
    return Surroundings(folded(map(rest_of, grants)), names, frozenset(), is_the_layouts=False, is_steady=False)


def _own_steps(job: Job) -> list[Step]:
    """With the fewest tasks on each node, the most, and those that its options imply."""
    request, grants = job.request, job.allocation.nodes
    most = max(1, (request.ntasks or 1) - len(grants) + 1)
    per_task = count_of(request.per_task)

    def counts(grant: NodeGrant) -> tuple[int, ...]:
        by_gpus = grant.gpu_count // per_task if per_task else grant.gpu_count * (request.ntasks_per_gpu or 0)
        fitting = min(most, max(1, grant.cpus // (request.task_cpus or 1)))
        return (most,) if len(grants) == 1 else (request.ntasks_per_node or by_gpus or 1, fitting, 1)

    tasks = [Task({"SLURMD_NODENAME": grant.name}) for grant in grants]
    return [
        Step(Request(), 0, tuple(task for task, count in zip(tasks, spread) for _ in range(count)))
        for spread in dict.fromkeys(zip(*map(counts, grants)))
    ]
