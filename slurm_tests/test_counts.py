"""How many GPUs, nodes and tasks each option gives, and what each task then sees."""

from grescheck.checks import (
    EITHER,
    SANDBOX,
    SHARED_NODES,
    Feature,
    NotApplicable,
    Request,
    cases,
    count_of,
    covers,
    expects,
    needs,
    spec,
)

pytestmark = needs(SHARED_NODES)


@spec("srun(1)", "--gpus")
@cases(
    one=Request(gpus=1),
    two_on_one_node=Request(nodes=1, gpus=2),
    three_on_two_nodes=Request(nodes=2, gpus=3),
    one_more_than_a_node_has=lambda scope: Request(gpus=scope.widest.gpu_count + 1),
    node_range=Request(nodes="1-2", gpus=2),
    typed=lambda scope: Request(gpus=f"{scope.gpu_type()}:2"),
    other_type=lambda scope: Request(gpus=f"{scope.gpu_type(1)}:1"),
    smoke=["one"],
)
def test_gpus(job):
    """--gpus gives that many in all, and by default one task on each node, which sees all of that node's."""
    assert job.allocation.gpu_count == count_of(job.request.in_total)
    assert sorted(len(task.devices) for task in job.tasks) == sorted(node.gpu_count for node in job.allocation.nodes)


def one_of_each_type(scope):
    return ",".join(f"{name}:1" for name in scope.node_with_two_types().gpu_types[:2])


@spec("srun(1)", "--gpus-per-node, --gres")
@cases(
    one=Request(gpus_per_node=1),
    two_on_two_nodes=Request(nodes=2, gpus_per_node=2),
    all_of_a_node=lambda scope: Request(gpus_per_node=scope.widest.gpu_count),
    node_range=Request(nodes="2-3", gpus_per_node=1),
    with_a_total=Request(gpus=4, gpus_per_node=2),
    two_tasks_each=Request(nodes=2, ntasks_per_node=2, gpus_per_node=1),
    typed=lambda scope: Request(gpus_per_node=f"{scope.gpu_type()}:2"),
    list_of_types=lambda scope: Request(gpus_per_node=one_of_each_type(scope)),
    gres_without_a_count=Request(gres="gpu"),
    gres_on_two_nodes=Request(nodes=2, gres="gpu:2"),
    gres_typed=lambda scope: Request(gres=f"gpu:{scope.gpu_type(1)}:1"),
    smoke=["gres_on_two_nodes"],
)
def test_gpus_per_node(job):
    """--gpus-per-node and --gres=gpu give that many on every node, and every task sees them all."""
    each = count_of(job.request.per_node)
    assert {node.gpu_count for node in job.allocation.nodes} == {each}
    assert {len(task.devices) for task in job.tasks} == {each}


@spec("srun(1)", "--gpus-per-socket")
@cases(
    one_socket=Request(sockets_per_node=1, gpus_per_socket=1),
    two_sockets=Request(sockets_per_node=2, gpus_per_socket=1),
    two_nodes=Request(nodes=2, sockets_per_node=1, gpus_per_socket=2),
)
def test_gpus_per_socket(job):
    """--gpus-per-socket gives that many for each socket that the job uses."""
    for node in job.allocation.nodes:
        assert node.gpu_count > 0
        assert node.gpu_count % job.request.gpus_per_socket == 0


@spec("srun(1)", "--gpus-per-task")
@covers("25.05.0-list-of-types-per-task", case="list_of_types")
@cases(
    one_task=Request(ntasks=1, gpus_per_task=1),
    four_tasks=Request(ntasks=4, gpus_per_task=1),
    two_each=Request(ntasks=2, gpus_per_task=2),
    three_tasks_on_two_nodes=Request(nodes=2, ntasks=3, gpus_per_task=1),
    tasks_per_node=Request(nodes=2, ntasks_per_node=2, gpus_per_task=1),
    tasks_implied_by_gpus=Request(gpus=4, gpus_per_task=2),
    typed=lambda scope: Request(ntasks=2, gpus_per_task=f"{scope.gpu_type()}:1"),
    list_of_types=lambda scope: Request(ntasks=1, gpus_per_task=one_of_each_type(scope)),
    overcommitted=Request(nodes=1, ntasks=2, gpus_per_task=1, overcommit=True),
    smoke=["four_tasks"],
)
def test_gpus_per_task(job):
    """--gpus-per-task gives that many for each task."""
    assert job.allocation.gpu_count == count_of(job.request.per_task) * len(job.tasks)


@spec("srun(1)", "--tres-per-task")
@needs(Feature.TRES_PER_TASK)
@cases(
    one_gpu=Request(ntasks=2, tres_per_task="gres/gpu:1"),
    two_gpus_on_two_nodes=Request(nodes=2, ntasks=2, tres_per_task="gres/gpu:2"),
    with_cpus=Request(ntasks=2, tres_per_task="cpu:2,gres/gpu:1"),
)
def test_tres_per_task(job):
    """--tres-per-task=gres/gpu gives that many for each task, and binds them to it."""
    each = count_of(job.request.per_task)
    assert job.allocation.gpu_count == each * job.request.ntasks
    if job.cluster.has(Feature.TRES_PER_TASK_BINDS):
        assert {len(task.devices) for task in job.tasks} == {each}


@spec("srun(1)", "--ntasks-per-gpu")
@cases(
    tasks_from_gpus=Request(nodes=1, gpus=2, ntasks_per_gpu=2),
    tasks_from_gres=Request(gres="gpu:2", ntasks_per_gpu=1),
    gpus_from_tasks=Request(ntasks=4, ntasks_per_gpu=2),
    six_gpus_on_two_nodes=Request(nodes=2, gpus=6, ntasks_per_gpu=1),
    three_gpus_on_two_nodes=Request(nodes=2, gpus=3, ntasks_per_gpu=1),
)
def test_ntasks_per_gpu(job):
    """--ntasks-per-gpu implies the task count or the GPU count, and gives each task one GPU."""
    assert len(job.tasks) == job.request.ntasks_per_gpu * job.allocation.gpu_count
    assert {len(task.devices) for task in job.tasks} == {1}


@spec("srun(1)", "--overcommit")
@cases(
    more_tasks_than_cpus=lambda scope: Request(nodes=1, ntasks=scope.widest.usable_cpus + 1, gpus=1, overcommit=True)
)
def test_overcommit(job):
    """--overcommit runs more tasks than the job has CPUs, and adds no GPUs."""
    assert len(job.tasks) == job.request.ntasks > job.allocation.cpu_count
    assert job.allocation.gpu_count == 1


@spec("srun(1)", "--exclusive")
@needs(Feature.EXCLUSIVE_TAKES_ALL_GRES)
@cases(
    gpus=Request(gpus=1, exclusive=True),
    gres_on_two_nodes=Request(nodes=2, gres="gpu:1", exclusive=True),
    gpus_per_task=Request(ntasks=2, gpus_per_task=1, exclusive=True),
)
def test_exclusive(job):
    """--exclusive gives the job every GPU of its nodes."""
    for node in job.allocation.nodes:
        assert node.gpu_count == job.cluster.node(node.name).gpu_count


@spec("srun(1)", "--gpus, --gpus-per-node")
@needs(SANDBOX)  # a production controller is spared requests that the manual leaves open
@expects(EITHER)
@cases(
    one_task_for_more_gpus_than_a_node_has=lambda scope: Request(ntasks=1, gpus=scope.widest.gpu_count + 2),
    gres_beside_gpus_per_node=Request(gres="gpu:1", gpus_per_node=2),
    list_of_types_in_gpus=lambda scope: Request(gpus=one_of_each_type(scope)),
)
def test_runs_or_is_refused(job):
    """A request that the manual leaves open runs with its GPUs, or is refused: it does not wait for ever."""
    if job.ran and not job.allocation.nodes:
        raise NotApplicable("srun found no layout for its step, and ended the job before its GPUs could be read")
    assert job.refused or job.allocation.gpu_count >= max(count_of(job.request.in_total), 1)
