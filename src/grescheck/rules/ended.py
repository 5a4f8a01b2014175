"""Rules on a job that ended with its failed step, as srun's does. Its record no longer shows each node's GPUs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from grescheck.model.gres import GPU, Gres, count_of
from grescheck.model.job import Job, Part
from grescheck.rules.capacity import memory_defaults
from grescheck.rules.claims import Claims, Code, between, exactly
from grescheck.rules.counts import task_count
from grescheck.rules.cpus import most_cpus
from grescheck.rules.memory import follows, in_tres
from grescheck.rules.registry import rule_on


def _ended_parts(job: Job) -> Iterator[Part]:
    return (part for part in job.parts if job.ran and not part.nodes and part.allocation.former_nodes)


@rule_on(Job, "memory.ended_job", "srun(1) --mem, --mem-per-cpu, --mem-per-gpu", needs_every_option=True)
def memory(job: Job) -> Claims:
    """A job whose step failed still had the memory that its options or the defaults give."""
    for part in (part for part in _ended_parts(job) if job.cluster.tracks_memory(part.partition)):
        options, gpus = memory_defaults(part.request, job.cluster, part.partition), count_of(part.allocation.job_gres)
        if "mem_per_gpu" not in dict(options):
            for node in part.allocation.former_nodes:
                yield from follows(part, node, options)
        elif len(options) == 1 and gpus:
            yield in_tres(options[0][1] * gpus, part.allocation.tres)


@rule_on(Job, "cpus.ended_job", "srun(1) --cpus-per-gpu, --cpus-per-task", needs_every_option=True)
def cpus(job: Job) -> Claims:
    """A job whose step failed kept its --cpus-per-gpu, and had no more CPUs on a node than it could need there."""
    for part in _ended_parts(job):
        if part.request.cpus_per_gpu and part.allocation.cpus_per_gpu:
            yield exactly(Code.CPUS_PER_GPU, part.request.cpus_per_gpu, part.allocation.cpus_per_gpu)
        if 0 < job.cluster.memory_limits(part.partition).max_mem_per_cpu < (part.request.mem_per_cpu or 0):
            continue  # the manual calls that increase "best-effort"
        tasks = max(task_count(part) or 1, part.allocation.task_count or 1)
        for node in part.allocation.former_nodes:
            offered = job.cluster.node(node.name)
            gpus = min(offered.gpu_count, count_of(part.allocation.job_gres))
            if each := count_of(part.request.per_socket):
                gpus = max(offered.gpu_count, each * offered.sockets)
            most = most_cpus(part, replace(node, gres=(Gres(GPU, count=gpus),)), tasks)
            if part.takes_whole_nodes or (part.request.gres_flags and not part.request.task_cpus):
                most = offered.total_cpus
            yield between(Code.MOST_CPUS_ON_NODE, 0, most, node.cpus, node.name, gpus=gpus)
