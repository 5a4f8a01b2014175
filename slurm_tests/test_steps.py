"""Steps inside a job, job arrays and heterogeneous jobs."""

from grescheck.checks import (
    MEMORY_TRACKED,
    SHARED_NODES,
    Feature,
    Need,
    Request,
    cases,
    covers,
    heterogeneous,
    needs,
    spec,
    with_steps,
)

pytestmark = needs(SHARED_NODES)

WITH_A_SCRIPT = ["sbatch", "salloc"]
TWO_GPUS = Request(nodes=1, ntasks=4, gpus=2, mem_per_cpu=64)
ONE_OF_THEM = Request(ntasks=1, gpus=1, exact=True)
BOTH = Request(ntasks=1, gpus=2, exact=True)


def devices_per_task(step):
    assert step.ran, step.messages
    return [len(task.devices) for task in step.tasks]


@spec("srun(1)", "--gpus, --gres")
@cases(
    launchers=WITH_A_SCRIPT,
    gpus=with_steps(TWO_GPUS, ONE_OF_THEM),
    gres=with_steps(Request(gres="gpu:2"), Request(ntasks=1, gres="gpu:1")),
    gpus_per_node=with_steps(Request(gpus_per_node=2), Request(ntasks=1, gpus_per_node=1)),
    one_node_of_two=with_steps(Request(nodes=2, gres="gpu:1"), Request(nodes=1, ntasks=1)),
)
def test_a_step_takes_a_subset(job):
    """A step that asks for one of the job's GPUs sees one."""
    assert devices_per_task(job.steps[0]) == [1]


@spec("srun(1)", "--gres=none")
@covers("23.02.5-step-gres-none", case="in_a_gpus_per_node_job")
@cases(
    launchers=WITH_A_SCRIPT,
    in_a_gpus_job=with_steps(Request(nodes=1, gpus=2), Request(gres="none")),
    in_a_gres_job=with_steps(Request(gres="gpu:2"), Request(gres="none")),
    in_a_gpus_per_node_job=with_steps(Request(gpus_per_node=2), Request(gres="none")),
    in_a_gpus_per_task_job=with_steps(Request(ntasks=1, gpus_per_task=2), Request(gres="none")),
    by_a_count_of_zero=with_steps(Request(gres="gpu:2"), Request(gres="gpu:0")),
)
def test_a_step_without_gpus(job):
    """A step with --gres=none sees no GPU."""
    assert devices_per_task(job.steps[0]) == [0]


@spec("srun(1)", "--gpus")
@cases(launchers=WITH_A_SCRIPT, one_more=with_steps(Request(nodes=1, gpus=1), Request(gpus=2)))
def test_a_step_cannot_exceed_its_job(job):
    """A step that asks for more GPUs than its job holds does not start."""
    assert not job.steps[0].ran


@spec("srun(1)", "--exact")
@cases(launchers=WITH_A_SCRIPT, two=with_steps(TWO_GPUS, (ONE_OF_THEM, ONE_OF_THEM)))
def test_parallel_steps(job):
    """Steps with --exact run side by side, each on a GPU of its own."""
    assert [devices_per_task(step) for step in job.steps] == [[1], [1]]


@spec("srun(1)", "--overlap")
@cases(launchers=WITH_A_SCRIPT, third=with_steps(TWO_GPUS, (BOTH, ONE_OF_THEM), ONE_OF_THEM))
def test_a_step_waits_for_busy_gpus(job):
    """A step does not start while another holds all the GPUs, and starts once that has ended."""
    assert [step.ran for step in job.steps] == [True, False, True]


@spec("srun(1)", "--overlap")
@cases(launchers=WITH_A_SCRIPT, busy_gpu=with_steps(TWO_GPUS, (BOTH, ONE_OF_THEM.but(overlap=True))))
def test_overlap(job):
    """A step with --overlap shares a busy GPU, in the releases whose manual says so, and waits in the others."""
    assert [step.ran for step in job.steps] == [True, job.cluster.has(Feature.OVERLAP_SHARES_GPUS)]


@spec("srun(1)", "--cpus-per-gpu")
@covers("23.11.0-step-cpus-per-gpu")
@cases(launchers=WITH_A_SCRIPT, two=with_steps(TWO_GPUS, Request(ntasks=1, gpus=1, cpus_per_gpu=2)))
def test_cpus_per_gpu_on_a_step(job):
    """A step's --cpus-per-gpu gives it that many CPUs; older manuals promise only that it starts."""
    assert devices_per_task(job.steps[0]) == [1]
    if job.cluster.has(Feature.STEP_CPUS_PER_GPU):
        assert 2 <= job.steps[0].tasks[0].number("SLURM_CPUS_ON_NODE") < job.allocation.cpu_count


@spec("srun(1)", "--gpus-per-node")
@covers("24.11.0-step-gpus-over-per-node")
@cases(launchers=WITH_A_SCRIPT, gpus=with_steps(Request(gpus_per_node=2), Request(ntasks=1, gpus=1)))
def test_a_steps_gpus_beside_inherited_gpus_per_node(job):
    """A step that names --gpus starts although it inherits the job's --gpus-per-node."""
    assert devices_per_task(job.steps[0]) in ([1], [2])


@spec("srun(1)", "--gres, --gpus-per-node")
@cases(launchers=WITH_A_SCRIPT, gres=with_steps(Request(gpus_per_node=2), Request(ntasks=1, gres="gpu:1")))
def test_a_steps_gres_beside_inherited_gpus_per_node(job):
    """A step's --gres=gpu beside an inherited --gpus-per-node is fatal where the manual makes them exclusive."""
    assert job.steps[0].ran != job.cluster.has(Feature.GRES_EXCLUDES_GPUS_PER_NODE)


@spec("sbatch(1)", "--array")
@needs(MEMORY_TRACKED)
@needs(Need("it needs two GPUs", lambda scope: sum(node.gpu_count for node in scope.nodes) >= 2))
@cases(launchers=["sbatch"], two_elements=Request(array="0-1", gpus=1, mem_per_gpu=190))
def test_job_array(job):
    """Each element of an array gets GPUs and memory of its own."""
    granted = [(part.allocation.gpu_count, part.allocation.memory) for part in job.parts]
    assert granted == [(1, job.request.mem_per_gpu)] * 2


def gpus_in_the_first_only(scope):
    first, second = scope.nodes_with(2, "GPUs", lambda node: True)
    return heterogeneous(Request(gpus=1, mem_per_gpu=1024, nodelist=first.name), Request(nodelist=second.name))


@spec("Heterogeneous Job Support", "Submitting Jobs")
@cases(
    different_counts=heterogeneous(Request(gpus_per_node=2), Request(ntasks=1, gpus_per_task=1)),
    different_types=lambda scope: heterogeneous(*(Request(gres=f"gpu:{scope.gpu_type(at)}:1") for at in (0, 1))),
    second_without_gpus=gpus_in_the_first_only,
)
def test_gpus_of_heterogeneous_jobs(job):
    """Each component holds, and its task sees, the GPUs that it asked for and none of another's."""
    for part in job.parts:
        asked = sum(item.count for item in part.request.all_gres)
        assert (part.allocation.gpu_count, [len(task.devices) for task in part.tasks]) == (asked, [asked])


@spec("srun(1)", "--het-group")
@cases(
    launchers=WITH_A_SCRIPT,
    both=with_steps(heterogeneous(Request(gres="gpu:1"), Request(gres="gpu:2")), Request(het_group="0,1")),
)
def test_het_group(job):
    """A step over both components gives each task its own component's GPUs."""
    assert devices_per_task(job.steps[0]) == [1, 2]
