"""--mem-per-gpu: each node's memory follows the GPUs that it contributes."""

from grescheck.checks import (
    EITHER,
    MEMORY_TRACKED,
    REFUSAL,
    SHARED_NODES,
    WHOLE_CLUSTER,
    NotApplicable,
    Request,
    Size,
    cases,
    covers,
    expects,
    heterogeneous,
    needs,
    spec,
)

pytestmark = [spec("srun(1)", "--mem-per-gpu"), needs(MEMORY_TRACKED)]

TENFOLD = {"12M": 12, "123M": 123, "1234M": 1234, "12345M": 12_345, "123456M": 123_456, "1234567M": 1_234_567}


def at_each_size(**options):
    def at(size):
        def case(scope):
            if size < scope.policy.minimum.mem_per_gpu:
                raise NotApplicable("it is below the site's minimum size")
            return Request(mem_per_gpu=size, **options)

        return case

    return {name: at(size) for name, size in TENFOLD.items()}


def assert_memory_follows_gpus(part):
    for node in part.allocation.nodes:
        assert node.memory == part.request.mem_per_gpu * node.gpu_count
    assert part.allocation.gpu_count > 0


@needs(SHARED_NODES)
@cases(**at_each_size(gpus=1), smoke=["123M"])
def test_with_one_gpu(job):
    """A job of --gpus=1 gets --mem-per-gpu, and its task sees one GPU."""
    assert [node.memory for node in job.allocation.nodes] == [job.request.mem_per_gpu]
    assert [len(task.devices) for task in job.tasks] == [1]


@needs(SHARED_NODES)
@cases(**at_each_size(nodes=1, gpus_per_node=1))
def test_with_one_gpu_per_node(job):
    """A job of --gpus-per-node=1 on one node gets --mem-per-gpu."""
    assert [(node.gpu_count, node.memory) for node in job.allocation.nodes] == [(1, job.request.mem_per_gpu)]


@needs(SHARED_NODES)
@cases(**at_each_size(ntasks=1, gpus_per_task=1))
def test_with_one_gpu_per_task(job):
    """A task of --gpus-per-task=1 gets --mem-per-gpu."""
    assert [(node.gpu_count, node.memory) for node in job.allocation.nodes] == [(1, job.request.mem_per_gpu)]


@needs(SHARED_NODES)
@cases(**at_each_size(ntasks=1, gpus_per_task=2))
def test_with_two_gpus_per_task(job):
    """A task of --gpus-per-task=2 gets twice --mem-per-gpu, and sees both GPUs."""
    assert [node.memory for node in job.allocation.nodes] == [2 * job.request.mem_per_gpu]
    assert [len(task.devices) for task in job.tasks] == [2]


@needs(WHOLE_CLUSTER, SHARED_NODES)
@cases(one_gpu=lambda scope: Request(gpus=1, mem_per_gpu=scope.most_memory))
def test_all_of_a_nodes_memory(job):
    """One GPU may bring exactly all of a node's memory."""
    assert job.allocation.memory == job.request.mem_per_gpu


@expects(EITHER)
@cases(
    in_K=Request(gpus=1, mem_per_gpu=Size("524288K")),
    in_K_rounded_up=Request(gpus=1, mem_per_gpu=Size("500000K")),
    in_M=Request(gpus=1, mem_per_gpu=Size("300M")),
    in_G=Request(gpus=1, mem_per_gpu=Size("3G")),
    in_T=Request(gpus=1, mem_per_gpu=Size("1T")),
    total_prints_as_2G=Request(nodes=1, gpus=2, mem_per_gpu=1024),
    total_prints_with_decimals=Request(nodes=1, gpus=2, mem_per_gpu=768),
)
def test_spellings(job):
    """K, M, G and T are powers of 1024: the job gets that much, or is refused where no node has it."""
    if job.ran:
        assert job.allocation.memory == job.request.mem_per_gpu * job.allocation.gpu_count
    else:
        assert job.refused


@needs(SHARED_NODES)
@cases(
    three_on_two_nodes=Request(nodes=2, gpus=3, mem_per_gpu=130),
    one_more_than_a_node_has=lambda scope: Request(gpus=scope.widest.gpu_count + 1, mem_per_gpu=130),
    smoke=["three_on_two_nodes"],
)
def test_uneven_split(job):
    """However the GPUs are split over nodes, each node's memory follows its own, and the total follows all."""
    assert job.allocation.node_count >= 2
    assert_memory_follows_gpus(job)
    assert job.allocation.memory == job.request.mem_per_gpu * job.request.gpus


def over_half_a_node_each(scope):
    return Request(gpus=2, mem_per_gpu=scope.most_memory // 2 + 1)


@needs(SHARED_NODES)
@cases(two_gpus=over_half_a_node_each)
def test_memory_forces_a_spill(job):
    """Two GPUs at just over half a node's memory each land on two nodes."""
    assert [node.gpu_count for node in job.allocation.nodes] == [1, 1]
    assert_memory_follows_gpus(job)


@expects(REFUSAL)
@cases(
    spill_on_one_node=lambda scope: over_half_a_node_each(scope).but(nodes=1),
    more_than_any_node_has=lambda scope: Request(gpus=1, mem_per_gpu=scope.most_memory + 1),
    one_gpu_of_each_type=lambda scope: Request(
        nodes=1,
        gres=",".join(f"gpu:{name}:1" for name in scope.node_with_two_types().gpu_types[:2]),
        mem_per_gpu=scope.most_memory,
    ),
    with_mem=Request(gpus=1, mem_per_gpu=200, mem=200),
    with_mem_per_cpu=Request(gpus=1, mem_per_gpu=200, mem_per_cpu=200),
)
def test_too_much_is_refused(job):
    """Memory that no node can give is refused, as is --mem-per-gpu beside --mem or --mem-per-cpu."""
    assert job.refused


@needs(WHOLE_CLUSTER, SHARED_NODES)
@cases(
    on_two_nodes=lambda scope: Request(nodes=2, gpus=4, mem_per_gpu=scope.most_memory // 2),
    on_any_nodes=lambda scope: Request(gpus=4, mem_per_gpu=scope.most_memory // 2),
)
def test_no_node_gives_more_than_it_has(job):
    """Four GPUs at half a node's memory each are split so that no node has more than two."""
    for node in job.allocation.nodes:
        assert node.memory <= job.cluster.node(node.name).usable_memory


def on_nodes_of_different_shapes(scope):
    first = scope.widest
    second = scope.node_with("another shape or GPU type", lambda node: node.shape != first.shape)
    return Request(nodes=2, gpus=min(first.gpu_count, 2) + 1, mem_per_gpu=170, nodelist=f"{first.name},{second.name}")


@covers("23.02.6-gres-removed-from-job", case="typed")
@cases(
    different_shapes=on_nodes_of_different_shapes,
    gres=Request(gres="gpu:2", mem_per_gpu=210),
    gres_on_two_nodes=Request(nodes=2, gres="gpu:1", mem_per_gpu=210),
    typed=lambda scope: Request(gpus=f"{scope.gpu_type()}:2", mem_per_gpu=220),
    other_type_in_gres=lambda scope: Request(gres=f"gpu:{scope.gpu_type(1)}:1", mem_per_gpu=230),
    four_tasks=Request(ntasks=4, gpus_per_task=1, mem_per_gpu=240),
)
def test_with_other_ways_to_ask(job):
    """Each node allocates --mem-per-gpu times the GPUs that it contributes, however they were asked for."""
    assert_memory_follows_gpus(job)


@cases(one_gpu=Request(gpus=1, exclusive=True, mem_per_gpu=250))
def test_with_exclusive(job):
    """On an --exclusive node, --mem-per-gpu counts all the GPUs that the job holds."""
    assert_memory_follows_gpus(job)


@cases(
    two_components=heterogeneous(Request(gpus=1, mem_per_gpu=450), Request(nodes=1, gpus=2, mem_per_gpu=300)),
    large_second_component=heterogeneous(
        Request(gres="gpu:2", mem_per_gpu=110), Request(gres="gpu:1", mem_per_gpu=2500)
    ),
    smoke=["two_components"],
)
def test_memory_of_heterogeneous_jobs(job):
    """Each component of a heterogeneous job gets its own GPUs and its own --mem-per-gpu."""
    assert len(job.parts) == 2
    for part in job.parts:
        assert_memory_follows_gpus(part)


def in_partition_with_default(scope, **options):
    return Request(partition=scope.partition_with("def_mem_per_gpu")[0], **options)


@spec("slurm.conf(5)", "DefMemPerGPU")
@cases(
    two_gpus=lambda scope: in_partition_with_default(scope, gpus=2),
    uneven_split=lambda scope: in_partition_with_default(scope, nodes=2, gpus=3),
    zero_means_default=lambda scope: in_partition_with_default(scope, gpus=1, mem_per_gpu=0),
)
def test_def_mem_per_gpu(job):
    """A job that names no memory gets DefMemPerGPU for each GPU."""
    default = job.request.mem_per_gpu or job.partition.def_mem_per_gpu or job.cluster.settings.def_mem_per_gpu
    for node in job.allocation.nodes:
        assert node.memory == default * node.gpu_count


@spec("slurm.conf(5)", "DefMemPerGPU")
@cases(
    by_mem_per_gpu=lambda scope: in_partition_with_default(scope, gpus=2, mem_per_gpu=330),
    by_mem=lambda scope: in_partition_with_default(scope, nodes=1, gpus=2, mem=330),
)
def test_overriding_the_default(job):
    """A job's own memory option replaces DefMemPerGPU."""
    assert job.allocation.memory == (job.request.mem or job.request.mem_per_gpu * job.allocation.gpu_count)
