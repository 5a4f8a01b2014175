"""Which GPUs each task sees, and the variables that tell it where it is."""

from grescheck.checks import SANDBOX, SHARED_NODES, Feature, Request, cases, covers, needs, spec

pytestmark = needs(SHARED_NODES)


def on_a_whole_node(**options):
    """Maps and masks are predictable only for a job that has all of a node's GPUs."""

    def case(scope):
        node = scope.node_with("two GPUs", lambda node: node.gpu_count >= 2)
        return Request(nodes=1, nodelist=node.name, gpus_per_node=node.gpu_count, **options)

    return case


@spec("srun(1)", "--gpu-bind")
@cases(
    map=on_a_whole_node(ntasks=2, gpu_bind="map_gpu:1,0"),
    map_reused=on_a_whole_node(ntasks=4, gpu_bind="map_gpu:0*2,1"),
    mask=on_a_whole_node(ntasks=2, gpu_bind="mask_gpu:0x2,0x1"),
    single=Request(nodes=1, ntasks=2, gpus=2, gpu_bind="single:1"),
    single_for_two_tasks=Request(nodes=1, ntasks=4, gpus=2, gpu_bind="single:2"),
)
def test_gpu_bind(job):
    """--gpu-bind gives each task the one GPU that its map, mask or share names."""
    assert [len(task.devices) for task in job.tasks] == [1] * job.request.ntasks


@spec("srun(1)", "--gpu-bind=closest")
@cases(two_tasks=Request(nodes=1, ntasks=2, gpus=2, gpu_bind="closest"))
def test_closest(job):
    """--gpu-bind=closest leaves no task without a GPU."""
    assert all(task.devices for task in job.tasks)


@spec("srun(1)", "--gpu-bind=per_task")
@needs(Feature.PER_TASK_BINDING)
@cases(
    implied=Request(nodes=1, ntasks=2, gpus_per_task=1),
    explicit=Request(nodes=1, ntasks=2, gpus=2, gpu_bind="per_task:1"),
)
def test_per_task(job):
    """Bound per task, each task sees one GPU."""
    assert [len(task.devices) for task in job.tasks] == [1, 1]


@spec("srun(1)", "--gpu-bind=none")
@needs(Feature.PER_TASK_BINDING)
@cases(over_gpus_per_task=Request(nodes=1, ntasks=2, gpus_per_task=1, gpu_bind="none"))
def test_binding_turned_off(job):
    """--gpu-bind=none lets each task see all of the step's GPUs, even with --gpus-per-task."""
    assert [len(task.devices) for task in job.tasks] == [2, 2]


@spec("srun(1)", "--tres-bind")
@needs(Feature.TRES_BIND)
@cases(
    per_task=Request(nodes=1, ntasks=2, gpus=2, tres_bind="gres/gpu:per_task:1"),
    map=on_a_whole_node(ntasks=2, tres_bind="gres/gpu:map_gpu:1,0"),
    single=Request(nodes=1, ntasks=2, gpus=2, tres_bind="gres/gpu:single:1"),
)
def test_tres_bind(job):
    """--tres-bind=gres/gpu binds as --gpu-bind does."""
    assert [len(task.devices) for task in job.tasks] == [1, 1]


def with_affinity(gpus=None, **options):
    def case(scope):
        node = scope.node_with("GPUs that are tied to sockets", lambda node: node.has_affinity)
        return Request(nodes=1, ntasks=1, nodelist=node.name, gpus_per_task=gpus or node.gpu_count, **options)

    return case


@spec("srun(1)", "--gres-flags")
@covers("25.11.0-enforce-binding-wide-task", case="gpus_on_both_sockets")
@cases(
    one_gpu=with_affinity(gpus=1, cpus_per_task=2, gres_flags="enforce-binding"),
    gpus_on_both_sockets=with_affinity(cpus_per_task=4, gres_flags="enforce-binding"),
    disabled=with_affinity(gpus=1, cpus_per_task=2, gres_flags="disable-binding"),
)
def test_socket_affinity(job):
    """enforce-binding restricts which CPUs a job gets, never how many GPUs."""
    assert job.allocation.gpu_count == job.request.gpus_per_task


@spec("Generic Resource Scheduling", "Running Jobs")
@cases(on_a_gpu_node=lambda scope: Request(nodelist=scope.freest.name))
def test_a_job_without_gpus(job):
    """A job that asks for no GPU holds none and sees none."""
    assert job.allocation.gpu_count == 0
    assert [task.devices for task in job.tasks] == [()]


@spec("srun(1)", "OUTPUT ENVIRONMENT VARIABLES")
@cases(
    a_task_per_gpu=Request(nodes=2, ntasks_per_node=2, gpus_per_node=2),
    a_task_per_node=Request(nodes=2, ntasks=2, gres="gpu:2"),
)
def test_variables_for_distributed_launchers(job):
    """Every task is told the node count, its node, and its global and local rank."""
    assert {task.number("SLURM_NNODES") for task in job.tasks} == {2}
    assert {task.number("SLURM_NODEID") for task in job.tasks} == {0, 1}
    assert [task.rank for task in job.tasks] == list(range(len(job.tasks)))


@spec("srun(1)", "--gpu-freq")
@needs(SANDBOX)  # it would change real GPUs' clocks
@cases(launchers=["sbatch", "salloc"], high=Request(gpus=1, gpu_freq="high"))
def test_gpu_freq(job):
    """A job's --gpu-freq reaches its steps."""
    assert [task.variables.get("SLURM_GPU_FREQ") for task in job.tasks] == ["high"]
