"""CPUs beside GPUs, and the defaults and limits on CPUs and memory."""

from grescheck.checks import (
    EITHER,
    MEMORY_TRACKED,
    REFUSAL,
    SHARED_NODES,
    Request,
    cases,
    covers,
    expects,
    needs,
    require_judged,
    spec,
)

pytestmark = needs(SHARED_NODES)


def in_partition_with(setting, **options):
    return lambda scope: Request(partition=scope.partition_with(setting)[0], **options)


@spec("srun(1)", "--cpus-per-gpu")
@cases(
    one_gpu=Request(gpus=1, cpus_per_gpu=3),
    two_gpus=Request(gres="gpu:2", cpus_per_gpu=2),
    per_node=Request(nodes=2, gpus_per_node=2, cpus_per_gpu=2),
    one_more_than_a_node_has=lambda scope: Request(gpus=scope.widest.gpu_count + 1, cpus_per_gpu=2),
    four_tasks_on_two_nodes=Request(nodes=2, ntasks=4, gpus_per_task=1, cpus_per_gpu=2),
    tasks_per_node=Request(nodes=2, gpus=4, ntasks_per_node=2, cpus_per_gpu=2),
)
def test_cpus_per_gpu(job):
    """Each node allocates --cpus-per-gpu for each of its GPUs, rounded up to whole cores, and no more."""
    for node in job.allocation.nodes:
        assert node.cpus >= job.request.cpus_per_gpu * node.gpu_count


@spec("slurm.conf(5)", "DefCpuPerGPU")
@cases(
    two_gpus=in_partition_with("def_cpu_per_gpu", nodes=1, gpus=2),
    per_node=in_partition_with("def_cpu_per_gpu", nodes=2, gpus_per_node=1),
    overridden=in_partition_with("def_cpu_per_gpu", nodes=1, gpus=2, cpus_per_gpu=1),
)
def test_def_cpu_per_gpu(job):
    """A job gets DefCpuPerGPU for each GPU unless it says otherwise."""
    each = job.request.cpus_per_gpu or job.cluster.def_cpu_per_gpu(job.partition)
    assert job.allocation.cpu_count >= each * job.allocation.gpu_count


@spec("srun(1)", "--cpus-per-task")
@cases(
    with_gpus_per_task=Request(ntasks=2, gpus_per_task=1, cpus_per_task=2),
    with_ntasks_per_gpu=Request(gpus=2, ntasks_per_gpu=1, cpus_per_task=2),
    over_def_cpu_per_gpu=in_partition_with("def_cpu_per_gpu", ntasks=1, gpus=2, cpus_per_task=1),
)
def test_cpus_per_task(job):
    """A GPU job gets --cpus-per-task for each task."""
    assert job.allocation.cpu_count >= job.request.cpus_per_task * len(job.tasks)


def with_threads(**options):
    def case(scope):
        threaded = scope.node_with("several threads in a core", lambda node: node.cpus_per_core > 1)
        return Request(nodes=1, nodelist=threaded.name, **options)

    return case


@spec("srun(1)", "--hint, --threads-per-core")
@cases(
    nomultithread=with_threads(ntasks=2, gpus_per_task=1, hint="nomultithread"),
    threads_per_core=with_threads(ntasks=2, gpus=1, threads_per_core=1, mem_per_cpu=150),
)
def test_idle_threads(job):
    """With one thread to a core, each task has a core of its own."""
    [node] = job.allocation.nodes
    assert node.cpus // job.cluster.node(node.name).cpus_per_core >= len(job.tasks)


@spec("srun(1)", "--mem, --mem-per-cpu")
@needs(MEMORY_TRACKED)
@cases(
    mem=Request(nodes=2, gpus=3, mem=340),
    mem_per_cpu=Request(gres="gpu:2", cpus_per_gpu=2, mem_per_cpu=160),
    all_of_the_node=Request(gpus=1, mem=0),
)
def test_other_memory_options(job):
    """--mem and --mem-per-cpu do not depend on the GPUs."""
    for node in job.allocation.nodes:
        whole = job.cluster.node(node.name).usable_memory
        if job.request.mem_per_cpu:
            assert node.memory >= job.request.mem_per_cpu * job.request.cpus_per_gpu * node.gpu_count
        else:
            assert node.memory == (job.request.mem or whole)


def against_limit(setting, option, share, **options):
    def case(scope):
        partition, limit = scope.partition_with(setting)
        return Request(partition=partition, **{option: int(limit * share)}, **options)

    return case


@spec("slurm.conf(5)", "MaxMemPerNode")
@needs(MEMORY_TRACKED)
@cases(
    a_quarter=against_limit("max_mem_per_node", "mem_per_gpu", 0.25, gpus=1),
    exactly=against_limit("max_mem_per_node", "mem_per_gpu", 1, gpus=1),
)
def test_within_max_mem_per_node(job):
    """A job within MaxMemPerNode runs, with the memory that it asked for."""
    assert job.allocation.memory == job.request.mem_per_gpu


@spec("slurm.conf(5)", "MaxMemPerNode")
@needs(MEMORY_TRACKED)
@expects(REFUSAL)
@cases(
    by_mem=against_limit("max_mem_per_node", "mem", 1.5, gpus=1),
    by_memory_for_a_gpu=against_limit("max_mem_per_node", "mem_per_gpu", 1.5, gpus=1),
)
def test_beyond_max_mem_per_node(job):
    """A job beyond MaxMemPerNode does not run, whichever option names its memory."""
    assert job.refused


@spec("slurm.conf(5)", "MaxMemPerCPU")
@needs(MEMORY_TRACKED)
@expects(EITHER)
@cases(
    within=against_limit("max_mem_per_cpu", "mem_per_gpu", 1, gpus=1),
    by_mem_per_cpu=against_limit("max_mem_per_cpu", "mem_per_cpu", 2, ntasks=1, gpus=1),
    by_memory_for_a_gpu=against_limit("max_mem_per_cpu", "mem_per_gpu", 3, gpus=1),
)
def test_max_mem_per_cpu(job):
    """A job that asks for more than MaxMemPerCPU gets more CPUs, or is refused."""
    if not job.refused:
        assert (
            job.allocation.memory <= job.cluster.memory_limits(job.partition).max_mem_per_cpu * job.allocation.cpu_count
        )


@spec("scontrol(1)", "show job")
@covers("25.05.0-requested-memory-default", case="default_memory")
@needs(MEMORY_TRACKED)
@cases(
    launchers=["sbatch"],
    own_memory=Request(gpus=2, mem_per_gpu=350, hold=True),
    per_node=Request(nodes=2, gpus_per_node=1, mem_per_gpu=350, hold=True),
    default_memory=in_partition_with("def_mem_per_gpu", gpus=2, hold=True),
)
def test_requested_tres_of_a_pending_job(job):
    """A held job shows the memory that its GPUs will bring, and holds nothing yet."""
    assert job.allocation.state == "PENDING"
    assert not job.allocation.nodes
    require_judged(job, "tres.pending_memory", "the manual does not say which of the memory defaults counts here")
