"""Shards for tasks and steps, and beside whole GPUs."""

import pytest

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
    scenario,
    since,
    spec,
    with_steps,
)

pytestmark = [spec("Generic Resource Scheduling", "Sharding"), needs(SHARED_NODES, Feature.SHARDS)]

TWO_LAUNCHERS = ["srun", "sbatch"]
WITH_AND_WITHOUT_CORES = pytest.mark.parametrize("affinity", [False, True], ids=["anywhere", "on_sockets"])


def on_one_gpu(node):
    return count_of(node.resources, "shard") // node.gpu_count


def node_with_shards(scope, affinity=None):
    """One with two free GPUs of one type, each of at least four shards."""

    def suits(node):
        is_plain = len(node.gpus) == 1 and node.free_gpus == node.gpu_count > 1
        return is_plain and on_one_gpu(node) >= 4 and affinity in (None, node.has_affinity)

    tied = {None: "", True: " on sockets", False: " on no socket"}[affinity]
    return scope.node_with(f"free GPUs{tied} that have shards", suits)


def with_shards(make, affinity=None):
    """`make` is given the shards of one GPU."""

    def case(scope):
        node = node_with_shards(scope, affinity)
        return make(on_one_gpu(node)).but(nodes=1, nodelist=node.name)

    return case


def small(node, gres, **options):
    return Request(nodes=1, nodelist=node.name, gres=gres, mem=200, **options)


def gpus_of(job):
    return {index for item in job.allocation.nodes[0].gres for index in item.indexes}


@covers("23.02.3-shares-per-task-on-two-sockets", case="on_two_sockets")
@covers("23.02.7-shard-task-variables", case="two_each")
@needs(Feature.TRES_PER_TASK, SANDBOX)  # early releases do not give these back
@cases(
    launchers=TWO_LAUNCHERS,
    two_each=with_shards(lambda _: Request(ntasks=2, tres_per_task="gres/shard:2")),
    on_two_sockets=with_shards(
        lambda _: Request(ntasks=4, cpus_per_task=2, tres_per_task="gres/shard:1"), affinity=False
    ),
    beside_sockets=with_shards(lambda _: Request(ntasks=3, tres_per_task="gres/shard:1"), affinity=True),
)
def test_shards_for_each_task(job):
    """--tres-per-task gives each task its shards, and each task sees one GPU."""
    assert count_of(job.allocation.nodes[0].gres, "shard") == job.request.ntasks * job.request.per_task[0].count
    assert {len(task.devices) for task in job.tasks} == {1}


@covers("23.11.1-shards-beyond-one-gpu")
@needs(since("23.11.1"), SANDBOX)
@expects(EITHER)
@cases(
    launchers=TWO_LAUNCHERS,
    per_node=with_shards(lambda shards: Request(gres=f"shard:{shards + 1}")),
    per_task=with_shards(lambda shards: Request(ntasks=2, tres_per_task=f"gres/shard:{shards}")),
)
def test_more_shards_than_a_gpu_has(job):
    """A job's shards on a node come from one GPU, unless the site has MULTIPLE_SHARING_GRES_PJ."""
    if "multiple_sharing_gres_pj" in job.cluster.settings.select_type_parameters:
        raise NotApplicable("the site has MULTIPLE_SHARING_GRES_PJ")
    assert job.refused


def exclusive_with_a_step(scope):
    return with_steps(with_shards(lambda _: Request(gres="shard:2", exclusive=True))(scope), Request(gres="shard:1"))


@needs(SANDBOX)  # it has crashed controllers
@cases(launchers=["sbatch", "salloc"], with_a_step=exclusive_with_a_step)
def test_shards_of_an_exclusive_job(job):
    """An --exclusive job may ask for shards, and its steps can have them."""
    assert job.steps[0].ran, job.steps[0].messages


def steps_of_two_shards(scope):
    job = with_shards(lambda _: Request(ntasks=2, cpus_per_task=2, gres="shard:4", mem_per_cpu=64))(scope)
    step = Request(ntasks=1, gres="shard:2", exact=True)
    return with_steps(job, (step, step), Request(ntasks=1, gres="shard:5"))


@cases(launchers=["sbatch"], halves=steps_of_two_shards)
def test_steps_with_shards(job):
    """Steps share out their job's shards, and one that wants more than the job has does not start."""
    assert [step.ran for step in job.steps] == [True, True, False]
    assert [step.tasks[0].number("SLURM_SHARDS_ON_NODE") for step in job.steps[:2]] == [2, 2]


@covers("23.11.5-shard-and-whole-gpu")
@needs(since("23.11.5"))
@WITH_AND_WITHOUT_CORES
@scenario(jobs=4, launchers=["srun"])
def test_a_gpu_is_shared_until_its_last_shard_is_free(bench, affinity):
    """When one of two jobs with shards ends, the other's GPU is still not free. When both have ended, it is."""
    node = node_with_shards(bench.scope, affinity)
    others = bench.start(small(node, f"gpu:{node.gpu_count - 1}"))
    first, second = (bench.start(small(node, "shard:1")) for _ in range(2))
    assert gpus_of(others.job).isdisjoint(gpus_of(first.job) | gpus_of(second.job))
    first.end()
    whole = bench.queue(small(node, "gpu:1"))
    assert not whole.job.ran
    second.end()
    assert whole.wait().ran


@covers("24.05.4-shards-of-a-busy-gpu")
@WITH_AND_WITHOUT_CORES
@scenario(jobs=2, launchers=["srun"])
def test_a_whole_gpu_has_no_free_shards(bench, affinity):
    """A job of shards waits while all GPUs are held whole, and starts when they are freed."""
    node = node_with_shards(bench.scope, affinity)
    whole = bench.start(small(node, f"gpu:{node.gpu_count}"))
    share = bench.queue(small(node, "shard:1"))
    assert (share.job.ran, share.job.refused) == (False, False)
    whole.end()
    assert share.wait().ran


@needs(Feature.TRES_PER_TASK, SANDBOX)  # early releases do not give these back
@scenario(jobs=2, launchers=["srun"])
def test_shards_of_tasks_come_back(bench):
    """All the shards of a job's tasks are free again once it has ended."""
    node = node_with_shards(bench.scope)
    bench.start(small(node, None, ntasks=2, tres_per_task="gres/shard:2")).end()
    assert bench.node_now(node.name).used_gres == node.used_gres
    assert bench.queue(small(node, f"gpu:{node.gpu_count}")).job.ran
