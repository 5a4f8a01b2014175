"""The facts that a known defect's formulas can name about a job. What is not set, or not there, counts as 0."""

from __future__ import annotations

import functools
from typing import Callable

from grescheck.defects.case import Case
from grescheck.defects.hazards import hazard
from grescheck.defects.node_facts import OF_A_NODE
from grescheck.model.gres import GPU, count_of
from grescheck.model.units import divide_up, round_up
from grescheck.model.visibility import entries_of, is_number
from grescheck.rules.admission import admit
from grescheck.rules.capacity import cpus_per_gpu
from grescheck.rules.devices import own_step_gpus

_NO_LIMIT = 10**9


def _asked_tasks(case: Case) -> int:
    """On the nodes that it got, or else on the fewest that it asked for."""
    request = case.request
    each = request.ntasks_per_node or (request.ntasks_per_gpu or 0) * count_of(request.per_node)
    return request.task_count or max(each, 1) * _nodes_to_count(case)


def _asked_gpus(case: Case) -> int:
    request = case.request
    return (
        count_of(request.in_total)
        or count_of(request.per_node) * _nodes_to_count(case)
        or count_of(request.per_task) * _asked_tasks(case)
        or (divide_up(request.ntasks or 0, request.ntasks_per_gpu) if request.ntasks_per_gpu else 0)
    )


def _nodes_to_count(case: Case) -> int:
    return len(case.grants) or (case.request.node_range or (1, 1))[0]


def _nodes_allowed(case: Case) -> int:
    """The most that Slurm tries. It takes --ntasks-per-node to mean that many tasks on the fewest nodes."""
    least, most = case.request.node_range or (1, _NO_LIMIT)
    by_tasks = case.request.ntasks or (least if case.request.ntasks_per_node else _NO_LIMIT)
    return min(by_tasks, most, case.partition.max_nodes or most)


def _nodes_for_gpus(case: Case) -> int:
    """How many idle nodes its --gpus need, with the CPUs and memory that they bring."""
    free = case.request.but(nodes=None, ntasks=None, ntasks_per_node=None, ntasks_per_gpu=None, overcommit=False)
    widest = max(map(case.gpus_on, case.candidates))
    return max(len(admit([free], case.cluster).placement), divide_up(count_of(free.in_total), widest or 1))


def _gpus_of_preferred_nodes(case: Case) -> int:
    """On as many nodes as it may have. Slurm prefers the lightest, and among those the ones with the most CPUs."""
    nodes = sorted(case.candidates, key=lambda node: (node.weight, -node.usable_cpus, -case.gpus_on(node)))
    return sum(map(case.gpus_on, [node for node in nodes if case.gpus_on(node)][: _nodes_allowed(case)]))


def _most_on_one_gpu(case: Case, name: str) -> int:
    """Of shards or MPS, on the node that the job named, or else on any."""
    nodes = [case.node] if case.request.nodelist else case.candidates
    return max(count_of(node.resources, name) // (node.gpu_count or 1) for node in nodes)


def _job_gpus(case: Case) -> int:
    part = case.part
    return (part.allocation.gpu_count if part.nodes else count_of(part.allocation.job_gres)) if part else 0


def _node_gpus(case: Case) -> int:
    return _job_gpus(case) if len(case.grants) == 1 else case.grant.gpu_count


def _split(case: Case) -> list[int]:
    return [each.gpu_count for each in case.part.nodes] if case.part and case.part.nodes else [_job_gpus(case)]


def _free_gpus(case: Case) -> int:
    """The fewest of the node's GPUs that can have been free when the job was placed."""
    return max(case.free_gpus_on(case.node), min(_node_gpus(case), case.node.gpu_count))


def _most_free_gpus(case: Case) -> int:
    """The most. It differs only where other jobs come and go."""
    around = case.job.surroundings
    return _free_gpus(case) if around is None or around.is_steady else case.gpus_on(case.node)


def _gpus_it_could_give(case: Case, free_gpus: int, memory_of_others: int = 0) -> int:
    """How many of those the node could give: with their memory and CPUs, and with some left for each other node."""
    each = case.memory_options.get("mem_per_gpu")
    by_memory = (case.node.usable_memory - memory_of_others) // each if each else _NO_LIMIT
    by_cpus = case.node.usable_cpus // (cpus_per_gpu(case.request, case.cluster, case.partition) or 1)
    elsewhere = (count_of(case.request.per_task) or 1) * (len(case.grants) - 1)
    return max(min(free_gpus, by_memory, by_cpus, _asked_gpus(case) - elsewhere), _node_gpus(case))


def _memory_of_others(case: Case) -> int:
    return sum(each.memory for each in case.others_on(case.node))


def _whole_cores(case: Case, cpus: int) -> int:
    """That many CPUs, rounded up to what the node allocates as one."""
    node = case.node
    cores = node.cores_per_socket if "cr_socket" in case.cluster.consumables(case.partition) else 1
    return min(round_up(cpus, cores * node.cpus_per_core), node.usable_cpus)


def _charged(case: Case, cpus: int) -> int:
    """The most that they cost: where threads stay idle each takes a core, and under CR_Socket each a socket."""
    node = case.node
    if "cr_socket" in case.cluster.consumables(case.partition):
        cpus = max(cpus, min(cpus, node.sockets) * node.cores_per_socket * node.cpus_per_core)
    is_idle = case.request.usable_threads or _has_flag("one_task_per_core", case)
    return _whole_cores(case, cpus * (node.cpus_per_core if is_idle else 1))


def _gpus_of_its_first_type(case: Case) -> int:
    """Of those, as many as the job could use."""
    first = case.node.gpus[0]
    return min(first.count, count_of(case.request.all_gres, GPU, first.type)) if case.types else first.count


def _has_its_cpus(case: Case) -> bool:
    """In all. No rule asks that of a job which ended with its step."""
    request, held = case.request, sum(each.cpus for each in case.grants)
    if request.exclusive:
        return held >= sum(case.cluster.node(each.name).usable_cpus for each in case.grants)
    for_gpus = cpus_per_gpu(request, case.cluster, case.partition) * min(_job_gpus(case), _asked_gpus(case))
    return request.overcommit or held >= max(_asked_tasks(case) * (request.task_cpus or 1), for_gpus)


def _mincpus(case: Case) -> int:
    values = [each.removeprefix("--mincpus=") for each in case.request.unmodelled if each.startswith("--mincpus=")]
    return int(values[-1]) if values and values[-1].isdecimal() else 0


def _has_flag(word: str, case: Case) -> bool:
    return word in case.cluster.settings.select_type_parameters


def _default(name: str, case: Case) -> int:
    return int(getattr(case.partition, name) or getattr(case.cluster.settings, name))


def _uuids_told_to_all(case: Case) -> int:
    """How many, if every task of the node is told the same ones."""
    lists = {entries_of(task.variables.get(task.view.variable, "")) for task in case.tasks}
    return len(names) if len(lists) == 1 and not any(map(is_number, names := lists.pop())) else 0


# Each under its option's name. The CPU and memory options fall back on the site's defaults.
_OPTIONS: dict[str, Callable[[Case], object]] = {
    "gpus": lambda case: count_of(case.request.in_total),
    "gpus_per_node": lambda case: count_of(case.request.per_node),  # with those of --gres
    "gres_gpus": lambda case: count_of(case.request.but(gpus_per_node=None).per_node),
    "gpus_per_socket": lambda case: count_of(case.request.per_socket),
    "gpus_per_task": lambda case: count_of(case.request.per_task),
    "mps": lambda case: count_of(case.request.all_gres, "mps"),
    "shards": lambda case: count_of(case.request.all_gres, "shard"),
    "shards_per_task": lambda case: count_of(case.request.per_task, "shard"),
    "type_count": lambda case: len(case.types),
    "type_starts_with_a_digit": lambda case: any(name[0].isdigit() for name in case.types),
    "gpus_of_one_type": lambda case: next((item.count for item in case.request.all_gres), 0),
    "fewest_of_a_type": lambda case: min((item.count for item in case.request.all_gres), default=0),
    "min_nodes": lambda case: (case.request.node_range or (0, 0))[0],
    "max_nodes": lambda case: (case.request.node_range or (0, 0))[1],
    "ntasks": lambda case: case.request.ntasks or 0,
    "ntasks_per_node": lambda case: case.request.ntasks_per_node or 0,
    "ntasks_per_socket": lambda case: case.request.ntasks_per_socket or 0,
    "ntasks_per_gpu": lambda case: case.request.ntasks_per_gpu or 0,
    "sockets_per_node": lambda case: case.request.sockets_per_node or 0,
    "cpus_per_task": lambda case: case.request.task_cpus or 0,
    "cpus_per_gpu": lambda case: cpus_per_gpu(case.request, case.cluster, case.partition),
    "names_cpus_per_gpu": lambda case: bool(case.request.cpus_per_gpu),
    "mem": lambda case: case.memory_options.get("mem", 0),
    "mem_per_cpu": lambda case: case.memory_options.get("mem_per_cpu", 0),
    "mem_per_gpu": lambda case: case.memory_options.get("mem_per_gpu", 0),
    "names_mem_per_gpu": lambda case: bool(case.request.mem_per_gpu),
    "exclusive": lambda case: case.request.exclusive or case.partition.over_subscribe == "exclusive",
    "mincpus": _mincpus,
    "overcommit": lambda case: case.request.overcommit,
    "through_rest": lambda case: case.job.submission.through_rest,
    "hold": lambda case: case.request.hold,
    "idle_threads": lambda case: bool(case.request.usable_threads),
    "enforce_binding": lambda case: case.request.enforces_binding,
    "allows_task_sharing": lambda case: "allow-task-sharing" in (case.request.gres_flags or ""),
    "binding": lambda case: case.request.binding[0],
    "asked_tasks": _asked_tasks,
    "asked_gpus": _asked_gpus,
    "nodes_allowed": _nodes_allowed,
    "nodes_for_gpus": _nodes_for_gpus,
    "crashes_controllers": lambda case: bool(hazard(case.request, case.cluster)),
    "components_differ_in_gpus": lambda case: len({each.all_gres for each in case.job.requests}) > 1,
    "later_mem_per_gpu": lambda case: max((each.mem_per_gpu or 0 for each in case.job.requests[1:]), default=0),
}
# The options that a further step names itself.
_THE_STEP: dict[str, Callable[[Case], object]] = {
    "step_has_no_gres": lambda case: case.step.gres == "none",
    "step_overlaps": lambda case: case.step.overlap,
    "step_ntasks": lambda case: case.step.ntasks or 0,
    "step_total_gpus": lambda case: count_of(case.step.in_total),
    "step_gpus_per_node": lambda case: count_of(case.step.per_node),
    "step_gpus_per_task": lambda case: count_of(case.step.per_task),
    "step_type_count": lambda case: len({item.type for item in case.step.all_gres} - {None}),
    "step_cpus": lambda case: (case.step.task_cpus or 0) * (case.step.ntasks or 0),
    "step_cpus_per_gpu": lambda case: case.step.cpus_per_gpu or 0,
}
_SETTINGS: dict[str, Callable[[Case], object]] = {
    "release": lambda case: str(case.cluster.release),
    "def_mem_per_cpu": functools.partial(_default, "def_mem_per_cpu"),
    "def_mem_per_node": functools.partial(_default, "def_mem_per_node"),
    "max_mem_per_cpu": lambda case: case.cluster.memory_limits(case.partition).max_mem_per_cpu,
    "max_mem_per_node": lambda case: case.cluster.memory_limits(case.partition).max_mem_per_node,
    "max_cpus_per_node": lambda case: case.partition.max_cpus_per_node,
    "constrains_devices": lambda case: case.cluster.settings.constrain_devices,
    "cr_cpu": lambda case: "cr_cpu" in case.cluster.consumables(case.partition),
    "cr_socket": lambda case: "cr_socket" in case.cluster.consumables(case.partition),
    "one_task_per_core": functools.partial(_has_flag, "one_task_per_core"),
    "cores_in_blocks": functools.partial(_has_flag, "dist_block"),
    "least_loaded_first": functools.partial(_has_flag, "cr_lln"),
    "shares_several_gpus": functools.partial(_has_flag, "multiple_sharing_gres_pj"),
    "enforces_part_limits": lambda case: case.cluster.settings.enforce_part_limits != "no",
    "packs_nodes": functools.partial(_has_flag, "cr_pack_nodes"),
    "memory_of_the_first_node": lambda case: case.cluster.nodes_of(case.partition)[0].usable_memory,
    "cluster_has_shards": lambda case: any(count_of(node.resources, "shard") for node in case.cluster.nodes),
    "cluster_has_mps": lambda case: any(count_of(node.resources, "mps") for node in case.cluster.nodes),
    "others_hold_gpus": lambda case: any(case.free_gpus_on(node) < case.gpus_on(node) for node in case.candidates),
    "gpus_of_preferred_nodes": _gpus_of_preferred_nodes,
    "most_on_one_gpu": lambda case: functools.partial(_most_on_one_gpu, case),
    "nodes_with": lambda case: lambda gpus: sum(case.gpus_on(node) >= gpus for node in case.candidates),
    "nodes_with_free": lambda case: lambda gpus: sum(case.free_gpus_on(node) >= gpus for node in case.candidates),
}
_THE_JOB_GOT: dict[str, Callable[[Case], object]] = {
    "node_count": lambda case: len(case.grants),
    "job_gpus": _job_gpus,
    "job_cpus": lambda case: sum(each.cpus for each in case.grants),
    "untyped_gpus": lambda case: sum(
        each.gpu_count for each in case.grants if not case.cluster.node(each.name).gpu_types
    ),
    "has_its_cpus": _has_its_cpus,
    # An srun job ends with its failed step, and its record then no longer shows each node's GPUs.
    "split_is_known": lambda case: bool(case.part and case.part.nodes) or len(case.grants) == 1,
    "fewest_gpus": lambda case: min(_split(case)),  # on one node
    "most_gpus": lambda case: max(_split(case)),
    "planned_tasks": lambda case: (case.part and case.part.allocation.task_count) or 0,  # NumTasks
    "started_tasks": lambda case: len(case.part.tasks) if case.part else 0,
    "was_requeued": lambda case: bool(case.part and case.part.allocation.was_requeued),
    "booked_cpus": lambda case: case.part.allocation.cpu_count if case.part else 0,  # NumCPUs
    "requested_cpus": lambda case: int(case.part.allocation.requested_tres.get("cpu", "0")) if case.part else 0,
    "component": lambda case: case.part.allocation.het_offset if case.part else 0,
    "script_gpus": lambda case: tuple(
        str(index) for part in case.job.parts[:1] for node in part.nodes[:1] for index in node.gpu_indexes
    ),
}
_ON_THE_NODE: dict[str, Callable[[Case], object]] = {
    "node_gpus": _node_gpus,
    "gpus_of_its_last_type": lambda case: [0, *(item.count for item in case.grant.gres if item.name == GPU)][-1],
    "the_task_sees": lambda case: case.about.get("devices", ()),
    "node_cpus": lambda case: case.grant.cpus,
    "node_memory": lambda case: case.grant.memory,
    "node_tasks": lambda case: len(case.tasks),
    "step_gpus": lambda case: own_step_gpus(case.part, case.grant) if case.part else 0,
    "tasks_that_see": lambda case: lambda gpus: sum(len(task.devices) == gpus for task in case.tasks),
    "uuids_told_to_all": _uuids_told_to_all,
    "socket_numbers": lambda case: tuple(sorted(case.node.sockets_of(case.grant.cpu_ids))),
    "sockets_used": lambda case: len(case.node.sockets_of(case.grant.cpu_ids)),
    "free_gpus": _free_gpus,
    "most_free_gpus": _most_free_gpus,
    "could_give": lambda case: _gpus_it_could_give(case, _free_gpus(case), _memory_of_others(case)),
    "could_give_at_most": lambda case: _gpus_it_could_give(case, _most_free_gpus(case)),
    "cpus_of_others": lambda case: sum(each.cores for each in case.others_on(case.node)) * case.node.cpus_per_core,
    "memory_of_others": _memory_of_others,
    "whole_cores": lambda case: functools.partial(_whole_cores, case),
    "charged": lambda case: functools.partial(_charged, case),
}
_HARDWARE: dict[str, Callable[[Case], object]] = {
    "sockets": lambda case: case.node.sockets,
    "cores_per_socket": lambda case: case.node.cores_per_socket,
    "threads": lambda case: case.node.cpus_per_core,  # those that Slurm counts as CPUs
    "threads_per_core": lambda case: case.node.threads_per_core,
    "reserved_cpus": lambda case: case.node.reserved_cpus,
    "installed_cpus": lambda case: case.node.usable_cpus,
    "installed_memory": lambda case: case.node.usable_memory,
    "installed_gpus": lambda case: case.gpus_on(case.node),
    "gpus_of_all_types": lambda case: case.node.gpu_count,
    "installed_types": lambda case: len(case.node.gpu_types),
    "affinity": lambda case: case.node.has_affinity,
    "slices": lambda case: case.node.has_slices,
    "gpus_of_its_first_type": _gpus_of_its_first_type,
}
OF_A_JOB = {**_OPTIONS, **_THE_STEP, **_SETTINGS, **_THE_JOB_GOT, **_ON_THE_NODE, **_HARDWARE, **OF_A_NODE}
