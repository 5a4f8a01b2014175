"""What cgroups let a task do."""

import pytest

from grescheck.checks import (
    DEVICES_CONSTRAINED,
    MEMORY_CONSTRAINED,
    MEMORY_TRACKED,
    SHARED_NODES,
    NoEvidence,
    NotApplicable,
    Request,
    cases,
    covers,
    needs,
    scenario,
    since,
    spec,
)

pytestmark = needs(SHARED_NODES)


def opened_by_task(job):
    for task in job.tasks:
        if len(task.device_files) != job.cluster.node(task.node).gpu_count:
            raise NotApplicable("the node's GPUs do not each have one /dev/nvidiaN or render node")
    return [task.opened for task in job.tasks]


@spec("cgroup.conf(5)", "ConstrainDevices")
@needs(DEVICES_CONSTRAINED)
@cases(
    none=lambda scope: Request(nodelist=scope.freest.name),
    one=Request(gpus=1),
    uneven_split=Request(nodes=2, gpus=3),
)
def test_a_task_can_open_only_its_gpus(job):
    """A task may open the device files of its job's GPUs, and no others."""
    assert sorted(map(len, opened_by_task(job))) == sorted(node.gpu_count for node in job.allocation.nodes)


@spec("cgroup.conf(5)", "ConstrainDevices")
@needs(DEVICES_CONSTRAINED)
@scenario(jobs=2)
def test_concurrent_jobs_open_different_gpus(bench):
    """Two jobs on one node cannot open each other's GPU."""
    node = bench.scope.node_with("two free GPUs", lambda node: node.free_gpus >= 2)
    [first], [second] = (
        opened_by_task(bench.start(Request(nodelist=node.name, gpus=1, mem=200)).job) for _ in range(2)
    )
    assert len(first) == len(second) == 1
    assert first != second


@spec("cgroup.conf(5)", "ConstrainRAMSpace")
@needs(MEMORY_CONSTRAINED, MEMORY_TRACKED)
@cases(two_gpus=Request(nodes=1, gpus=2, mem_per_gpu=310), uneven_split=Request(nodes=2, gpus=3, mem_per_gpu=310))
def test_the_memory_limit_is_what_was_allocated(job):
    """A task's cgroup limits it to the memory that its job holds on the node."""
    allowed = job.cluster.settings.allowed_ram_space / 100
    for node in job.allocation.nodes:
        for task in job.parts[0].tasks_on(node):
            if not task.memory_limits:
                raise NoEvidence(f"tasks on {node.name} cannot read their cgroup")
            assert min(task.memory_limits) <= node.memory * 2**20 * (allowed + 0.01)


@spec("srun(1)", "--gpu-bind, --gres-flags")
@covers("24.11.5-map-on-part-of-a-node", case="map")
@covers("24.05.2-task-sharing-indexes", case="task_sharing")
@needs(DEVICES_CONSTRAINED)
@pytest.mark.parametrize(
    "binding",
    [
        pytest.param({"gpus": 2, "gpu_bind": "map_gpu:1,0"}, id="map", marks=needs(since("24.11.5"))),
        pytest.param({"gpus": 2, "gpu_bind": "mask_gpu:0x2,0x1"}, id="mask", marks=needs(since("24.11.5"))),
        pytest.param(
            {"gpus_per_task": 1, "gres_flags": "allow-task-sharing"}, id="task_sharing", marks=needs(since("24.05.2"))
        ),
    ],
)
@scenario(jobs=2, launchers=["srun"])
def test_binding_beside_another_job(bench, binding):
    """In a cgroup, a task is told one GPU by the job's own numbering, whichever of the node's GPUs the job has."""
    node = bench.scope.node_with("four free GPUs", lambda node: node.free_gpus >= 4)
    bench.start(Request(nodelist=node.name, gres="gpu:2", mem=200))
    job = bench.run(Request(nodes=1, nodelist=node.name, ntasks=2, mem=200, **binding))
    assert [len(task.devices) for task in job.tasks] == [1, 1]
    assert not any(task.view.is_unset for task in job.tasks)
