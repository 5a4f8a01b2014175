"""Single requests of the kinds that Slurm has got wrong before. Each runs on whatever nodes suit it."""

import re

from grescheck.checks import (
    EITHER,
    GPUS_ACCOUNTED,
    MEMORY_TRACKED,
    SANDBOX,
    SHARED_NODES,
    Feature,
    Need,
    NotApplicable,
    Request,
    cases,
    count_of,
    covers,
    expects,
    needs,
    scenario,
    since,
    spec,
)

pytestmark = needs(SHARED_NODES)

TWO_LAUNCHERS = ["srun", "sbatch"]
ALL_THREADS_USED = Need(
    "under CR_ONE_TASK_PER_CORE, nothing promises that MaxMemPerCPU adds CPUs",
    lambda scope: "one_task_per_core" not in scope.cluster.consumables(scope.partition),
)


def all_of_a_node(**options):
    return lambda scope: Request(gpus=scope.widest.gpu_count, **options)


def all_of_two_nodes(scope):
    SANDBOX.require(scope)  # a busy cluster may never have two idle nodes
    return Request(nodes=2, ntasks=2, cpus_per_task=2, gpus=2 * scope.widest.gpu_count)


@spec("srun(1)", "--gpus")
@covers("23.11.6-gpus-with-node-weights", case="one_node")
@covers("24.11.0-gpus-on-unlike-nodes", case="one_task_of_two_cpus")
@cases(
    launchers=TWO_LAUNCHERS,
    one_task=all_of_a_node(ntasks=1),
    one_task_of_two_cpus=all_of_a_node(ntasks=1, cpus_per_task=2),
    one_node=all_of_a_node(nodes=1, ntasks=2),
    two_tasks=all_of_a_node(ntasks=2, cpus_per_task=2),
    two_nodes=all_of_two_nodes,
)
def test_more_gpus_than_tasks(job):
    """A job with few tasks gets all its --gpus, even if only some nodes have that many, or Slurm prefers others."""
    assert job.allocation.gpu_count == job.request.gpus


def with_two_types(make):
    def case(scope):
        node = scope.node_with(
            "two GPUs of each of two types", lambda node: sum(item.count > 1 for item in node.gpus) > 1
        )
        first, second, *_ = (item.type for item in node.gpus if item.count > 1)
        return make(first, second).but(nodes=1, nodelist=node.name)

    return case


@spec("srun(1)", "--gpus, --gpus-per-task")
@covers("24.05.0-list-of-types-in-gpus", case="more_of_the_first")
@covers("25.05.0-list-of-types-binding", case="for_each_task")
@cases(
    launchers=TWO_LAUNCHERS,
    more_of_the_first=with_two_types(lambda first, second: Request(gpus=f"{first}:2,{second}:1")),
    more_of_the_second=with_two_types(lambda first, second: Request(gpus=f"{first}:1,{second}:2")),
    for_each_task=with_two_types(lambda first, second: Request(ntasks=2, gpus_per_task=f"{first}:1,{second}:1")),
)
def test_a_list_of_types(job):
    """A job gets the GPUs of every type in its list."""
    assert job.allocation.gpu_count == job.request.gpu_count


@spec("srun(1)", "--tres-per-task")
@covers("23.02.7-tres-per-task-bad-allocation", case="beyond_one_node")
@needs(Feature.TRES_PER_TASK)
@cases(
    launchers=TWO_LAUNCHERS,
    beyond_one_node=lambda scope: Request(ntasks=scope.widest.gpu_count + 1, tres_per_task="gres/gpu:1"),
)
def test_tres_per_task_on_uneven_nodes(job):
    """--tres-per-task works for tasks that leave their last node partly used."""
    assert job.allocation.gpu_count == job.request.gpu_count


def none_of_another_gres(scope):
    names = {item.name for node in scope.cluster.nodes for item in node.resources} - {"gpu"}
    if not names:
        raise NotApplicable("the cluster has no GRES but GPUs")
    return Request(ntasks=1, tres_per_task=f"gres/{min(names)}=0,cpu=2,gres/gpu=1")


@spec("srun(1)", "--tres-per-task")
@covers("24.11.0-zero-count-in-a-list")
@needs(since("24.11.0"))
@cases(launchers=TWO_LAUNCHERS, first=none_of_another_gres)
def test_a_count_of_zero_in_a_list(job):
    """A count of 0 in --tres-per-task leaves the rest of the list in force."""
    assert job.allocation.gpu_count == 1


def by_default(**options):
    return lambda scope: Request(partition=scope.partition_with("def_cpu_per_gpu")[0], **options)


@spec("srun(1)", "--cpus-per-gpu")
@covers("23.02.3-def-cpu-per-gpu-ignored", case="by_default")
@covers("23.11.0-cpus-per-gpu-on-each-node", case="tasks_on_each_node")
@covers("24.11.1-cpus-per-gpu-never-starts", case="tasks_on_each_node")
@cases(
    launchers=TWO_LAUNCHERS,
    by_default=by_default(nodes=1, ntasks=2, gpus=2),
    by_default_for_one_task=by_default(ntasks=1, gpus=2),
    on_each_node=Request(nodes=2, gpus_per_node=3, cpus_per_gpu=1),
    a_task_on_each_node=Request(nodes=2, ntasks=2, gpus_per_task=1, cpus_per_gpu=2),
    two_tasks_on_a_node=Request(nodes=1, ntasks=2, gpus_per_task=1, cpus_per_gpu=2),
    tasks_on_each_node=Request(nodes=2, ntasks_per_node=1, gres="gpu:2", cpus_per_gpu=2),
)
def test_cpus_per_gpu_with_a_task_count(job):
    """The CPUs for each GPU come on each node, whatever the number of tasks."""
    each = job.request.cpus_per_gpu or job.cluster.def_cpu_per_gpu(job.partition)
    assert all(node.cpus >= each * node.gpu_count for node in job.allocation.nodes)


@spec("scontrol(1)", "show job")
@covers("24.05.0-requested-cpus-for-gpus")
@needs(since("24.05.0"))
@cases(
    launchers=["sbatch"],
    in_total=Request(gpus=2, cpus_per_gpu=2, hold=True),
    per_node=Request(nodes=2, gpus_per_node=1, cpus_per_gpu=3, hold=True),
)
def test_requested_cpus_of_a_pending_job(job):
    """A held job shows the CPUs that its GPUs will bring."""
    assert int(job.allocation.requested_tres["cpu"]) >= job.request.cpus_per_gpu * job.request.gpu_count


def above_the_limit(option, times, **options):
    def case(scope):
        partition, limit = scope.partition_with("max_mem_per_cpu")
        return Request(partition=partition, **{option: limit * times}, **options)

    return case


@spec("slurm.conf(5)", "MaxMemPerCPU")
@covers("25.05.2-tres-per-task-ignored", case="gpus_per_task")
@needs(MEMORY_TRACKED, SANDBOX)  # some releases leave these pending for ever
@expects(EITHER)
@cases(
    launchers=TWO_LAUNCHERS,
    gpus_per_task=above_the_limit("mem_per_cpu", 2, ntasks=1, gpus_per_task=1, cpus_per_task=1),
    gpus_for_two_tasks=above_the_limit("mem_per_cpu", 2, nodes=1, ntasks=2, gpus_per_task=1),
)
def test_gpus_beyond_max_mem_per_cpu(job):
    """A job to which MaxMemPerCPU adds CPUs keeps its GPUs, or is refused."""
    assert job.refused or job.allocation.gpu_count == job.request.least_gpus


@spec("slurm.conf(5)", "MaxMemPerCPU")
@covers("24.11.4-cpus-per-gpu-beyond-max-mem")
@needs(MEMORY_TRACKED, SANDBOX, since("24.11.4"), ALL_THREADS_USED)
@expects(EITHER)
@cases(
    launchers=TWO_LAUNCHERS,
    gpus=above_the_limit("mem", 3, gpus=1, cpus_per_gpu=1),
    gres=above_the_limit("mem", 3, gres="gpu:1", cpus_per_gpu=1),
)
def test_cpus_per_gpu_with_much_memory(job):
    """A job whose --mem needs more CPUs under MaxMemPerCPU than --cpus-per-gpu brings runs, if a node has those."""
    nodes = job.cluster.nodes_of(job.cluster.partition(job.request.partition))
    if not any(node.usable_cpus >= 3 and node.usable_memory >= job.request.mem for node in nodes):
        raise NotApplicable("no node has that much")
    assert job.ran, job.evidence.messages


@spec("srun(1)", "SLURM_CPUS_PER_TASK")
@covers("25.05.0-variables-after-update")
@needs(MEMORY_TRACKED, since("25.05.0"))
@cases(doubled=above_the_limit("mem_per_cpu", 2, ntasks=1, gpus=1, cpus_per_task=1))
def test_tasks_are_told_of_added_cpus(job):
    """Where MaxMemPerCPU raises the CPUs of a GPU job's tasks, their variable has the new number."""
    assert [task.number("SLURM_CPUS_PER_TASK") for task in job.tasks] == [2]


@spec("srun(1)", "--gpu-bind=single")
@covers("23.02.2-single-binding-crashes-step")
@cases(launchers=TWO_LAUNCHERS, three_on_two=Request(nodes=1, ntasks=3, gpus=2, gpu_bind="single:1"))
def test_more_tasks_than_single_binding_has_places(job):
    """Tasks for which --gpu-bind=single has no place left still start, each with one GPU."""
    assert [len(task.devices) for task in job.tasks] == [1, 1, 1]


@spec("srun(1)", "--gpu-bind")
@covers("23.02.0-gpu-bind-misspelt")
@needs(since("23.02.0"))
@expects(EITHER)
@cases(
    launchers=["srun"],
    like_closest=Request(gpus=1, unmodelled=("--gpu-bind=cyclic",)),
    like_none=Request(gpus=1, unmodelled=("--gpu-bind=nearest",)),
)
def test_an_unknown_binding(job):
    """A --gpu-bind that the manual does not list is refused."""
    assert job.refused


@spec("scontrol(1)", "show node")
@covers("24.05.0-gres-used-lists-absent")
@needs(since("24.05.0"))
@scenario(jobs=1, launchers=["srun"])
def test_a_node_uses_only_its_own_gres(bench):
    """A node's GresUsed names no GRES that only other nodes have."""
    every = {item.name for node in bench.scope.cluster.nodes for item in node.resources}
    node = bench.scope.node_with(
        "a free GPU and not every GRES", lambda node: node.free_gpus and every - {item.name for item in node.resources}
    )
    bench.start(Request(nodelist=node.name, gres="gpu:1", mem=200))
    used = {entry.partition(":")[0] for entry in re.sub(r"\(.*?\)", "", bench.node_now(node.name).used_gres).split(",")}
    assert used <= {item.name for item in node.resources}


def other_gres(node):
    return [item for item in node.resources if item.name not in ("gpu", "shard", "mps") and not item.no_consume]


def one_of_every_gres(option, prefix=""):
    def case(scope):
        node = scope.node_with("further GRES", other_gres)
        if prefix and not scope.cluster.has(Feature.SLASH_IN_TRES_PER_TASK):
            raise NotApplicable(f"it needs {Feature.SLASH_IN_TRES_PER_TASK.description}")
        # Slurm counts a GRES without devices for each task only if it has no type.
        items = [item for item in other_gres(node) if not (prefix and item.type)]
        names = ["gpu", *(":".join(filter(None, (item.name, item.type))) for item in items)]
        return Request(
            nodes=1, ntasks=1, nodelist=node.name, **{option: ",".join(f"{prefix}{each}:1" for each in names)}
        )

    return case


@spec("gres.conf(5)", "Name, Type")
@covers("23.11.5-name-ends-in-gres")
@needs(SANDBOX)  # a site's own GRES may stand for something costly
@expects(EITHER)
@cases(
    launchers=TWO_LAUNCHERS, per_node=one_of_every_gres("gres"), per_task=one_of_every_gres("tres_per_task", "gres/")
)
def test_every_gres_by_its_name(job):
    """Each GRES of a node can be asked for as it is spelt, and accounting adds its types up."""
    assert job.ran, job.evidence.messages
    for item in job.request.all_gres:
        assert count_of(job.allocation.nodes[0].gres, item.name, item.type) == 1
        if f"gres/{item.name}" in job.cluster.settings.accounting_storage_tres.split(","):
            assert job.allocation.tres_count(f"gres/{item.name}") == count_of(job.request.all_gres, item.name)


@spec("slurm.conf(5)", "AccountingStorageTRES")
@covers("23.11.5-typed-gres-after-untyped")
@needs(SANDBOX, GPUS_ACCOUNTED, since("23.11.5"))
@cases(launchers=["sbatch"], held=lambda scope: one_of_every_gres("gres")(scope).but(hold=True))
def test_requested_types_are_added_up(job):
    """The TRES that limits are held against add up a GRES's types, also after a GRES that names none."""
    for name in {item.name for item in job.request.all_gres}:
        if f"gres/{name}" in job.cluster.settings.accounting_storage_tres.split(","):
            assert job.allocation.requested_tres.get(f"gres/{name}") == str(count_of(job.request.all_gres, name))
