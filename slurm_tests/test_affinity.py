"""GPUs that are tied to sockets, beside the options that choose cores."""

from grescheck.checks import (
    MEMORY_TRACKED,
    SHARED_NODES,
    WHOLE_CLUSTER,
    Need,
    Request,
    cases,
    count_of,
    covers,
    needs,
    since,
    spec,
)

pytestmark = needs(SHARED_NODES)

TWO_LAUNCHERS = ["srun", "sbatch"]


def is_even(node):
    on_all_sockets = len(node.gpus) == 1 and len(node.gpus[0].sockets) == node.sockets > 1
    return on_all_sockets and not node.gpu_count % node.sockets


def on_two_sockets(make, threads=1):
    """`make` is given the GPUs of one socket."""

    def case(scope):
        what = "as many GPUs on each socket" + (", and several threads in a core" if threads > 1 else "")
        node = scope.node_with(what, lambda node: node.cpus_per_core >= threads and is_even(node))
        return make(node.gpu_count // node.sockets).but(nodes=1, nodelist=node.name)

    return case


def bound(**options):
    return Request(gres_flags="enforce-binding", **options)


@spec("srun(1)", "--gres-flags=enforce-binding")
@covers("24.11.1-enforce-binding-too-few-gpus", case="a_socket_for_each_task")
@covers("23.11.6-enforce-binding-one-socket", case="cpus_for_each_gpu")
@covers("25.11.0-enforce-binding-sockets-per-node", case="sockets_per_node")
@covers("24.05.3-per-task-with-idle-threads", case="idle_threads")
@cases(
    launchers=TWO_LAUNCHERS,
    a_socket_for_each_task=on_two_sockets(lambda gpus: bound(ntasks=2, gpus_per_task=gpus, cpus_per_task=2)),
    one_cpu_for_each_task=on_two_sockets(lambda gpus: bound(ntasks=2, gpus_per_task=gpus)),
    a_gpu_for_each_task=on_two_sockets(lambda gpus: bound(ntasks=gpus + 1, gpus_per_task=1)),
    cpus_for_each_gpu=on_two_sockets(lambda gpus: bound(gpus=gpus + 1, cpus_per_gpu=1)),
    cpus_for_each_tasks_gpus=on_two_sockets(lambda gpus: bound(ntasks=2, gpus_per_task=gpus, cpus_per_gpu=1)),
    sockets_per_node=on_two_sockets(lambda gpus: bound(ntasks=1, gpus=gpus, sockets_per_node=2)),
    idle_threads=on_two_sockets(lambda gpus: bound(ntasks=gpus + 1, gpus_per_task=1, threads_per_core=1), threads=2),
)
def test_enforce_binding_on_one_node(job):
    """With enforce-binding, a job that fits socket by socket gets all its GPUs."""
    assert job.allocation.gpu_count == job.request.gpu_count


@spec("srun(1)", "--ntasks-per-gpu, --gpu-bind=single")
@covers("23.02.0-ntasks-per-gpu-with-affinity", case="tasks_per_gpu")
@cases(
    launchers=TWO_LAUNCHERS,
    tasks_per_gpu=on_two_sockets(lambda gpus: Request(gpus=2 * gpus, ntasks_per_gpu=1)),
    single=on_two_sockets(lambda gpus: Request(gpus=gpus + 1, ntasks=gpus + 1, gpu_bind="single:1")),
)
def test_binding_across_sockets(job):
    """Each task is bound to one GPU, although the GPUs lie on two sockets."""
    assert {len(task.devices) for task in job.tasks} == {1}


def with_odd_cpus(cpus, **options):
    def case(scope):
        node = scope.node_with("several threads in a core", lambda node: node.cpus_per_core > 1)
        return Request(nodes=1, nodelist=node.name, mem_per_cpu=node.usable_memory // cpus, **options)

    return case


def consumes(unit):
    return Need(
        f"SelectTypeParameters has no {unit}", lambda scope: unit.lower() in scope.cluster.consumables(scope.partition)
    )


@spec("slurm.conf(5)", "CR_CPU_Memory")
@covers("23.02.5-by-cpu-memory-per-cpu")
@needs(consumes("CR_CPU"), MEMORY_TRACKED, WHOLE_CLUSTER)
@cases(
    launchers=TWO_LAUNCHERS,
    one_task=with_odd_cpus(5, ntasks=1, gres="gpu:1"),
    four_tasks=with_odd_cpus(5, ntasks=4, gpus=1),
)
def test_memory_for_an_odd_number_of_cpus(job):
    """A GPU job runs where the node's memory is enough for a number of CPUs that ends within a core."""
    assert job.allocation.gpu_count == count_of(job.request.all_gres)


def two_tasks_in_a_block(scope):
    node = scope.node_with(
        "GPUs on no socket", lambda node: node.sockets > 1 < node.cores_per_socket and not node.has_affinity
    )
    return Request(nodes=1, nodelist=node.name, ntasks=2, gres="gpu:1", unmodelled=("--distribution=block:block",))


@spec("slurm.conf(5)", "CR_Socket")
@covers("23.02.5-surplus-sockets")
@needs(consumes("CR_Socket"), WHOLE_CLUSTER, since("23.02.5"))
@cases(launchers=TWO_LAUNCHERS, two_tasks=two_tasks_in_a_block)
def test_no_more_sockets_than_needed(job):
    """Where jobs get whole sockets, a GPU job whose tasks lie in one block gets one."""
    [node] = job.allocation.nodes
    assert len(job.cluster.node(node.name).sockets_of(node.cpu_ids)) == 1
