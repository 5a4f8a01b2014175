"""A request gets the same through slurmrestd as through sbatch. Each case is sent both ways."""

from grescheck.checks import (
    MEMORY_TRACKED,
    REFUSAL,
    SHARED_NODES,
    Feature,
    Request,
    cases,
    count_of,
    expects,
    heterogeneous,
    needs,
    spec,
)

REST = ["slurmrestd"]
SUBMIT = spec("REST API", "POST /slurm/VERSION/job/submit")


@SUBMIT
@needs(SHARED_NODES)
@cases(
    launchers=REST,
    in_total=Request(nodes=2, gpus=3),
    per_node=Request(nodes=2, gpus_per_node=2),
    as_gres=Request(nodes=1, gres="gpu:2"),
    per_task=Request(nodes=2, ntasks=3, gpus_per_task=1),
    typed=lambda scope: Request(gpus=f"{scope.gpu_type()}:1"),
    two_types=lambda scope: Request(
        nodes=1, gres=",".join(f"gpu:{each}:1" for each in scope.node_with_two_types().gpu_types)
    ),
    tasks_per_gpu=Request(nodes=1, gpus=2, ntasks_per_gpu=2),
    tasks_and_tasks_per_gpu=Request(nodes=1, ntasks=4, gpus=2, ntasks_per_gpu=2),
)
def test_posted_gpu_counts(job):
    """The job holds the GPUs that its fields ask for."""
    assert job.allocation.gpu_count == job.request.gpu_count


@SUBMIT
@cases(launchers=REST, one=Request(nodes=1, ntasks=2, sockets_per_node=1, gpus_per_socket=1))
def test_posted_gpus_per_socket(job):
    """The job holds a GPU for its socket."""
    assert job.allocation.gpu_count >= 1


@SUBMIT
@needs(SHARED_NODES, MEMORY_TRACKED)
@cases(
    launchers=REST,
    per_gpu=Request(nodes=1, gpus=2, mem_per_gpu=150),
    per_cpu=Request(nodes=1, gpus=1, cpus_per_task=2, mem_per_cpu=150),
    per_node=Request(nodes=1, gpus=2, mem=300),
)
def test_posted_memory(job):
    """The job holds the memory that its fields ask for."""
    assert job.allocation.memory >= 300


@SUBMIT
@cases(
    launchers=REST,
    per_gpu=Request(nodes=1, gpus=2, cpus_per_gpu=2),
    per_task=Request(nodes=1, ntasks=2, cpus_per_task=2, gpus_per_task=1),
    one_for_each_task=Request(ntasks=4, nodes=1, gpus=1),
)
def test_posted_cpus(job):
    """The job holds the CPUs that its tasks and GPUs need."""
    assert job.allocation.cpu_count >= 4


@SUBMIT
@cases(
    launchers=REST,
    single=Request(nodes=1, ntasks=2, gpus=2, gpu_bind="single:1"),
    by_map=Request(nodes=1, ntasks=2, gpus=2, gpu_bind="map_gpu:1,0"),
    enforced=Request(nodes=1, ntasks=2, gpus=2, gpu_bind="single:1", gres_flags="enforce-binding"),
)
def test_posted_binding(job):
    """Each task sees one GPU."""
    assert [len(task.devices) for task in job.tasks] == [1, 1]


@SUBMIT
@needs(SHARED_NODES, Feature.SHARDS)
@cases(launchers=REST, two=lambda scope: Request(nodelist=scope.node_with_gres("shard").name, gres="shard:2"))
def test_posted_shards(job):
    """The job holds its shards, and no whole GPU."""
    [node] = job.allocation.nodes
    assert (count_of(node.gres, "shard"), node.gpu_count) == (2, 0)


@SUBMIT
@cases(launchers=REST, whole=lambda scope: Request(nodes=1, nodelist=scope.widest.name, gres="gpu:1", exclusive=True))
def test_posted_exclusive(job):
    """An exclusive job holds all GPUs of its node."""
    [node] = job.allocation.nodes
    assert node.gpu_count == job.cluster.node(node.name).gpu_count


@SUBMIT
@needs(SHARED_NODES)
@cases(launchers=REST, two=heterogeneous(Request(nodes=1, gres="gpu:1"), Request(nodes=1, gres="gpu:2")))
def test_posted_components(job):
    """Each component of a heterogeneous job holds its own GPUs."""
    assert [part.allocation.gpu_count for part in job.parts] == [1, 2]


@SUBMIT
@expects(REFUSAL)
@cases(
    launchers=REST,
    too_many=lambda scope: Request(gpus_per_node=max(node.gpu_count for node in scope.cluster.nodes) + 1),
    unknown_type=Request(gres="gpu:no_such_type:1"),
)
def test_posted_impossible_requests(job):
    """A request that no node can meet is refused, and not run with less."""
    assert job.refused
