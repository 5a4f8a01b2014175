"""The defaults and limits of the site that shaped what a job got."""

from __future__ import annotations

from collections.abc import Iterator

from grescheck.model.cluster import SLURM_KEYS_OF_DEFAULTS, Cluster, Defaults, Partition
from grescheck.model.gres import GPU
from grescheck.model.job import Part
from grescheck.model.plural import counted
from grescheck.model.policy import Policy
from grescheck.model.recorded import Accounted, Asked
from grescheck.model.request import MEMORY_OPTIONS
from grescheck.model.units import divide_up

_PER = {
    "mem": ("def_mem_per_node", "node"),
    "mem_per_cpu": ("def_mem_per_cpu", "CPU"),
    "mem_per_gpu": ("def_mem_per_gpu", "GPU"),
}


def influences(part: Part, asked: Asked, policy: Policy) -> list[str]:
    """The record does not tell a default from the same value typed, unless it marks one per GPU."""
    return [*_memory(part, asked), *_cpus(part, asked), *_plugin(part, policy)]


def influences_on_totals(job: Accounted, partition: Partition) -> list[str]:
    """For a job of which only sacct tells."""
    memory, gpus = job.amounts("mem")[1], job.amounts(f"gres/{GPU}")[1]
    counts = {"node": len(job.node_list), "CPU": job.amounts("cpu")[1], "GPU": gpus}
    found = []
    for key, unit in _PER.values():
        size, source = _setting(job.cluster, partition, key)
        found += [f"its {size}M for each {unit} is the default, {source}"] if 0 < size * counts[unit] == memory else []
    each, source = _setting(job.cluster, partition, "def_cpu_per_gpu")
    if 0 < each * gpus == counts["CPU"]:
        found.append(f"its {counted(each, 'CPU')} for each GPU come from the default, {source}")
    return found + (["it was resized after it started"] if job.was_resized else [])


def _setting(cluster: Cluster, partition: Partition, name: str) -> tuple[int, str]:
    """Its value, and such as "DefMemPerCPU=100 of partition gpu"."""
    level: Defaults = partition if getattr(partition, name) else cluster.settings
    level = cluster.memory_limits(partition) if name.startswith("max") else level
    where = f"partition {partition.name}" if level is partition else "the cluster"
    return getattr(level, name), f"{SLURM_KEYS_OF_DEFAULTS[name]}={getattr(level, name)} of {where}"


def _memory(part: Part, asked: Asked) -> Iterator[str]:
    if not part.cluster.tracks_memory(part.partition):
        yield "memory is not tracked here: SelectTypeParameters has no _Memory"
        return
    if not (named := [name for name in MEMORY_OPTIONS if getattr(part.request, name) is not None]):
        return
    name, size = named[0], getattr(part.request, named[0])
    (default, source), unit = _setting(part.cluster, part.partition, _PER[name][0]), _PER[name][1]
    if not size:
        has_none = not any(_setting(part.cluster, part.partition, key)[0] for key, _ in _PER.values())
        yield "it has all of each node's memory" + (
            ", as any job that names none: no default is set" if has_none else " by --mem=0"
        )
    elif size == default:
        yield f"its {size}M for each {unit} is the default, {source}"
    elif name == "mem_per_gpu" and asked.mem_per_gpu_is_default:
        yield f"its {size}M for each GPU was DefMemPerGPU when it started"
    limit, source = _setting(part.cluster, part.partition, "max_mem_per_cpu")
    for node in part.nodes if limit and name != "mem_per_gpu" else ():
        needed, core = divide_up(node.memory, limit), part.cluster.node(node.name).cpus_per_core
        if needed > divide_up(part.request.ntasks or 1, len(part.nodes)) and node.cpus - core < needed <= node.cpus:
            memory = f"its {node.memory}M on {node.name}"
            yield f"under {source}, {memory} need {counted(needed, 'CPU')}, and Slurm adds what is missing"
            break
    limit, source = _setting(part.cluster, part.partition, "max_mem_per_node")
    if limit and not size and any(node.memory == limit for node in part.nodes):
        yield f"{source} limits that"


def _cpus(part: Part, asked: Asked) -> Iterator[str]:
    request, (default, source) = part.request, _setting(part.cluster, part.partition, "def_cpu_per_gpu")
    if request.cpus_per_gpu and request.cpus_per_gpu == default:
        yield f"its {counted(default, 'CPU')} for each GPU come from the default, {source}"
    elif request.cpus_per_gpu and asked.cpus_per_gpu_is_default:
        yield f"its {counted(request.cpus_per_gpu, 'CPU')} for each GPU was DefCpuPerGPU when it started"
    held = sum(node.cpus for node in part.nodes)
    needed = max(
        (request.ntasks or 1) * (request.task_cpus or 1), part.allocation.gpu_count * (request.cpus_per_gpu or 0)
    )
    threads = max(part.cluster.node(node.name).cpus_per_core for node in part.nodes)
    if part.takes_whole_nodes:
        why = "--exclusive" if request.exclusive else f"OverSubscribe=EXCLUSIVE of partition {part.partition.name}"
        yield f"{why} gives it whole nodes"
    elif needed < held and "cr_socket" in part.cluster.consumables(part.partition):
        yield f"CR_Socket gives whole sockets, so it has {held} CPUs for the {needed} that it needs"
    elif needed < held <= needed * threads:
        yield f"Slurm gives whole cores of {threads} threads, so it has {held} CPUs for the {needed} that it needs"


def _plugin(part: Part, policy: Policy) -> Iterator[str]:
    for rewrite in (each for each in policy.rewrites if each.partition in ("", part.partition.name)):
        for kind, amounts in {"default": rewrite.default, "least": rewrite.at_least, "most": rewrite.at_most}.items():
            for name, value in amounts.given().items():
                if getattr(part.request, name) == value:
                    yield f"--{name.replace('_', '-')}={value} is the {kind} that the site's job_submit plugin sets"
    if plugins := part.cluster.settings.job_submit_plugins:
        yield f"the record shows the request after JobSubmitPlugins={plugins}, so what was typed may differ"
