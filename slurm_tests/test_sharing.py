"""Shares and slices of a GPU, and GRES that are not GPUs."""

import re

import pytest

from grescheck.checks import (
    REFUSAL,
    SHARED_NODES,
    Feature,
    NotApplicable,
    Request,
    cases,
    count_of,
    expects,
    needs,
    scenario,
    spec,
)

pytestmark = needs(SHARED_NODES)


def node_and_capacity(scope, name):
    """A node with shards or MPS, and how many one of its GPUs has."""
    if name == "shard" and not scope.cluster.has(Feature.SHARDS):
        raise NotApplicable(f"it needs shard, from Slurm {Feature.SHARDS.since}")
    node = scope.node_with_gres(name)
    return node, count_of(node.resources, name) // node.gpu_count


def share_of_a_gpu(name, share):
    def case(scope):
        node, capacity = node_and_capacity(scope, name)
        return Request(nodelist=node.name, gres=f"{name}:{max(1, int(capacity * share))}")

    return case


@spec("Generic Resource Scheduling", "Sharding, MPS Management")
@cases(
    half_in_shards=share_of_a_gpu("shard", 0.5),
    all_in_shards=share_of_a_gpu("shard", 1),
    half_in_mps=share_of_a_gpu("mps", 0.5),
)
def test_a_share_of_a_gpu(job):
    """A job of shards or MPS holds no whole GPU, and its task sees one."""
    assert job.allocation.gpu_count == 0
    assert [len(task.devices) for task in job.tasks] == [1]


def more_than_any_node_has(name):
    def case(scope):
        node_and_capacity(scope, name)
        return Request(gres=f"{name}:{max(count_of(node.resources, name) for node in scope.cluster.nodes) + 1}")

    return case


@spec("Generic Resource Scheduling", "Sharding, MPS Management")
@expects(REFUSAL)
@cases(
    too_many_shards=more_than_any_node_has("shard"),
    too_much_mps=more_than_any_node_has("mps"),
    mps_and_a_gpu=lambda scope: Request(nodelist=scope.node_with_gres("mps").name, gres="gpu:1,mps:1"),
)
def test_impossible_shares(job):
    """More shares than a node has are refused, as is MPS beside a whole GPU."""
    assert job.refused


@spec("Generic Resource Scheduling", "Sharding, MPS Management")
@pytest.mark.parametrize("name", ["shard", "mps"])
@scenario(jobs=2, launchers=["srun", "sbatch"])
def test_shares_never_exceed_a_gpu(bench, name):
    """Two jobs that each want most of a GPU are not put on the same one."""
    node, capacity = node_and_capacity(bench.scope, name)
    most = Request(nodelist=node.name, gres=f"{name}:{capacity // 2 + 1}", mem=200)
    first, second = bench.start(most).job, bench.queue(most).job
    held = [
        {index for item in job.allocation.nodes[0].gres for index in item.indexes} for job in (first, second) if job.ran
    ]
    assert second.allocation.state == "PENDING" or not held[0] & held[1]


@spec("Generic Resource Scheduling", "Sharding")
@scenario(jobs=2, launchers=["srun"])
def test_a_sharded_gpu_is_not_free(bench):
    """A GPU of which a job holds a shard is not given to another job whole."""
    node, _ = node_and_capacity(bench.scope, "shard")
    bench.start(Request(nodelist=node.name, gres="shard:1", mem=200))
    assert not bench.queue(Request(nodelist=node.name, gres=f"gpu:{node.free_gpus}", mem=200)).job.ran


def slice_type(scope):
    for name in scope.gpu_types:
        if re.search(r"\dg\.\d+gb", name):
            return name
    raise NotApplicable("no GPU is cut into MIG slices")


@spec("Generic Resource Scheduling", "MIG Management")
@needs(Feature.MULTIPLE_FILES)
@cases(
    one=lambda scope: Request(gpus=f"{slice_type(scope)}:1"),
    two=lambda scope: Request(gres=f"gpu:{slice_type(scope)}:2", mem_per_gpu=180),
)
def test_slices(job):
    """A slice is allocated and seen as one GPU, although it has several device files."""
    assert [len(task.devices) for task in job.tasks] == [count_of(job.request.all_gres)]


def other_gres(scope, no_consume):
    """A node, and a GRES of it that is neither a GPU nor a share of one."""
    for node in scope.nodes:
        for item in node.resources:
            if (
                item.name not in ("gpu", "shard", "mps")
                and item.no_consume == no_consume
                and (no_consume or item.count > 1)
            ):
                return node, item
    raise NotApplicable(f"no GPU node shows a {'no_consume' if no_consume else 'count-only'} GRES")


def beside_a_gpu(scope):
    node, item = other_gres(scope, no_consume=False)
    return Request(nodelist=node.name, gres=f"gpu:1,{item.name}:2")


@spec("gres.conf(5)", "Flags=CountOnly")
@cases(beside_a_gpu=beside_a_gpu)
def test_a_count_only_gres(job):
    """A GRES without devices is counted beside the GPUs."""
    assert sorted(item.count for item in job.allocation.nodes[0].gres if item.count) == [1, 2]


@spec("slurm.conf(5)", "Gres")
@pytest.mark.parametrize("no_consume", [False, True], ids=["count_only", "no_consume"])
@scenario(jobs=2, launchers=["srun"])
def test_all_of_a_gres_twice(bench, no_consume):
    """While one job has all of a GRES, a second waits, unless it is no_consume."""
    node, item = other_gres(bench.scope, no_consume)
    name = f"{item.name}:{item.type}" if item.type else item.name
    everything = Request(nodelist=node.name, gres=f"{name}:{item.count}", mem=200)
    bench.start(everything)
    assert bench.queue(everything).job.ran == no_consume
