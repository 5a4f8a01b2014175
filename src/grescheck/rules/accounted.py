"""Rules on a job that only the accounting database still knows. It keeps totals, and no option of the request.

ReqTRES is the least that the job could get: whole cores, whole nodes and a range of nodes all add to it.
"""

from __future__ import annotations

from fractions import Fraction

from grescheck.model.gres import GPU, count_of
from grescheck.model.recorded import Accounted
from grescheck.rules.claims import Claim, Claims, Code, between
from grescheck.rules.needs import Need
from grescheck.rules.registry import rule_on

_GPUS = f"gres/{GPU}"


def _amount(job: Accounted, name: str, least: int, most: int | None, code: Code = Code.ACCOUNTED_TRES) -> Claim:
    asked, got = job.amounts(name)
    return between(code, least, most, got, tres=name, asked=asked, unit="M" if name == "mem" else "")


def _tracks_memory(job: Accounted) -> bool:
    partition = job.cluster.partition(job.partition)
    return bool(partition and job.cluster.tracks_memory(partition) and "mem" in job.allocated)


@rule_on(Accounted, "accounted.gpus", "sacct(1) ReqTRES, AllocTRES", needs=(Need.FIRST_SIZE, Need.ALL_GPUS_IN_TRES))
def gpus(job: Accounted) -> Claims:
    """An ended job had at least the GRES in its ReqTRES, by type too."""
    for name in (name for name in job.requested if name.startswith("gres/")):
        kind = name.removeprefix("gres/").partition(":")[0]
        if kind in (GPU, "shard", "mps"):  # any other may be no_consume, and is then allocated as 0
            yield _amount(job, name, job.amounts(name)[0], None)


@rule_on(Accounted, "accounted.cpus", "sacct(1) ReqTRES, AllocTRES", needs=(Need.FIRST_SIZE,))
def cpus(job: Accounted) -> Claims:
    """An ended job had at least the CPUs in its ReqTRES."""
    yield _amount(job, "cpu", job.amounts("cpu")[0], None)


@rule_on(Accounted, "accounted.memory", "sacct(1) ReqTRES, AllocTRES", needs=(Need.FIRST_SIZE,))
def memory(job: Accounted) -> Claims:
    """An ended job had the memory in its ReqTRES, and more only for the further nodes, CPUs or GPUs that it got."""
    asked, got = job.amounts("mem")
    # For --mem=0, ReqTRES has the size of some other node.
    if asked and _tracks_memory(job) and got != sum(node.usable_memory for node in job.nodes):
        counts = [job.amounts(name) for name in ("node", "cpu", _GPUS)]
        growth = max([Fraction(1), *(Fraction(more, less or 1) for less, more in counts)])
        # MaxMemPerCPU divides --mem-per-cpu among more CPUs, and rounds each share either way.
        slack = job.amounts("cpu")[1] if _has_a_limit_per_cpu(job) else 0
        knows_its_gpus = _GPUS in job.cluster.settings.accounting_storage_tres.split(",")
        yield _amount(job, "mem", asked - slack, int(asked * growth) + slack if knows_its_gpus else None)


def _has_a_limit_per_cpu(job: Accounted) -> bool:
    partition = job.cluster.partition(job.partition)
    return bool(partition and job.cluster.memory_limits(partition).max_mem_per_cpu)


@rule_on(Accounted, "accounted.exists", "slurm.conf(5) Gres, RealMemory, MemSpecLimit", needs=())
def exists(job: Accounted) -> Claims:
    """An ended job had no more GPUs or memory than its nodes have together."""
    if _GPUS in job.allocated:
        yield _amount(job, _GPUS, 0, sum(count_of(node.resources) for node in job.nodes), Code.ACCOUNTED_CAPACITY)
    if _tracks_memory(job):
        yield _amount(job, "mem", 0, sum(node.usable_memory for node in job.nodes), Code.ACCOUNTED_CAPACITY)
