"""Steps that name other GPUs or CPUs than their job did. The rules say that each starts, and what it gets."""

from grescheck.checks import (
    SHARED_NODES,
    WHOLE_CLUSTER,
    Feature,
    Request,
    cases,
    covers,
    needs,
    require_judged,
    since,
    spec,
    with_steps,
)

pytestmark = needs(SHARED_NODES)

BATCH, WITH_A_SCRIPT = ["sbatch"], ["sbatch", "salloc"]
ONE_TASK, TWO_TASKS = Request(nodes=1, ntasks=1), Request(nodes=1, ntasks=2)


def require_judged_steps(job, rule="steps.gpu_count"):
    require_judged(job, "steps.start", "the manual does not promise that these steps start here")
    require_judged(job, rule, "the manual does not say what these steps get here")


def with_cores(cores, request):
    """With that many whole cores for each task, where a core is two CPUs too."""
    return lambda scope: request.but(cpus_per_task=cores * max(node.cpus_per_core for node in scope.nodes))


def steps_in(job, *steps):
    return lambda scope: with_steps(job(scope), *steps)


SMALLER = (ONE_TASK.but(gpus=1), ONE_TASK.but(gpus_per_node=1), TWO_TASKS.but(gpus_per_task=1))


@spec("srun(1)", "--gpus, --gpus-per-node, --gpus-per-task")
@cases(
    launchers=WITH_A_SCRIPT,
    in_a_gres_job=steps_in(with_cores(1, TWO_TASKS.but(gres="gpu:2")), *SMALLER, ONE_TASK.but(exact=True)),
    in_a_per_task_job=with_steps(TWO_TASKS.but(gpus_per_task=1), ONE_TASK, ONE_TASK.but(gpus_per_task=2)),
    fewer_for_each_task=with_steps(TWO_TASKS.but(gpus_per_task=2), TWO_TASKS.but(gpus_per_task=1)),
    on_two_nodes=with_steps(
        Request(nodes=2, gres="gpu:2"),
        Request(nodes=2, ntasks=2, gpus=3),
        Request(nodes=2, ntasks=2, gres="gpu:1"),
        ONE_TASK.but(gpus=2),
    ),
)
def test_a_step_with_another_gpu_option(job):
    """A step may count its GPUs in another way than its job did, and gets that many."""
    require_judged_steps(job)


@spec("srun(1)", "--tres-per-task")
@covers("23.11.7-step-tres-per-task-twice")
@needs(Feature.SLASH_IN_TRES_PER_TASK)
@cases(
    launchers=BATCH,
    **{
        f"in_a_{name}_job": with_steps(
            TWO_TASKS.but(**{name: one}), ONE_TASK.but(tres_per_task="gres/gpu:2"), ONE_TASK.but(gpus_per_task=2)
        )
        for name, one in (("gpus_per_task", 1), ("tres_per_task", "gres/gpu:1"))
    },
)
def test_a_steps_gpus_per_task_replace_the_jobs(job):
    """A step's GPUs for each task replace its job's, whichever of the two options each has used."""
    require_judged_steps(job)


def on_three_nodes(scope):
    scope.nodes_with(3, "a free GPU", lambda node: node.free_gpus)
    return with_steps(Request(nodes=3, gpus=3), Request(ntasks=3, gpus=1), Request(ntasks=3, gpus=2))


@spec("srun(1)", "--gpus")
@covers("24.11.0-step-fewer-gpus-than-nodes")
@needs(Feature.STEP_MAY_LEAVE_NODES_WITHOUT_GPUS)
@cases(
    launchers=BATCH,
    one_of_two=with_steps(Request(nodes=2, gres="gpu:2"), Request(ntasks=2, gpus=1)),
    on_three_nodes=on_three_nodes,
)
def test_a_step_with_fewer_gpus_than_nodes(job):
    """A step may ask for fewer GPUs than it has nodes, and gets just those."""
    require_judged_steps(job)


def one_of_each_type(together):
    def case(scope):
        node = scope.node_with_two_types()
        names = [f"gpu:{name}:1" for name in node.gpu_types[:2]]
        steps = tuple(ONE_TASK.but(gres=name, exact=True) for name in reversed(names))
        job = with_cores(1, TWO_TASKS.but(nodelist=node.name, gres=",".join(names), mem_per_cpu=64))(scope)
        return with_steps(job, steps) if together else with_steps(job, *steps, ONE_TASK.but(gpus=2))

    return case


@spec("srun(1)", "--gres")
@cases(launchers=BATCH, in_turn=one_of_each_type(together=False), at_once=one_of_each_type(together=True))
def test_steps_of_each_type(job):
    """In a job with two types of GPU, a step gets the type that it names."""
    require_judged_steps(job, "steps.gpu_type")
    assert job.steps[1].ran


def typed_with_cpus(scope):
    kind = scope.gpu_type()
    step = ONE_TASK.but(cpus_per_gpu=2)
    job = with_cores(2, ONE_TASK.but(gres=f"gpu:{kind}:2"))(scope)
    job = job.but(ntasks=job.cpus_per_task, cpus_per_task=None)
    return with_steps(job, step.but(gres=f"gpu:{kind}:1"), step.but(gpus=f"{kind}:1"))


@spec("srun(1)", "--cpus-per-gpu")
@covers("23.02.3-step-typed-cpus-per-gpu")
@cases(launchers=BATCH, typed=typed_with_cpus)
def test_a_step_with_a_type_and_cpus_per_gpu(job):
    """A step may name a GPU type together with --cpus-per-gpu."""
    require_judged_steps(job)


@spec("srun(1)", "--cpus-per-gpu, --cpus-per-task")
@covers("23.11.0-step-cpu-options-exclusive", "23.11.0-step-tres-cpu-option")
@needs(Feature.STEP_CPUS_PER_GPU)
@cases(
    launchers=WITH_A_SCRIPT,
    per_task_over_per_gpu=with_steps(
        ONE_TASK.but(gpus=2, cpus_per_gpu=2), ONE_TASK.but(cpus_per_task=1), ONE_TASK.but(tres_per_task="cpu=1")
    ),
    per_gpu_over_per_task=with_steps(ONE_TASK.but(gpus=2, cpus_per_task=4), ONE_TASK.but(gpus=1, cpus_per_gpu=1)),
    tres_over_per_task=with_steps(ONE_TASK.but(gpus=2, cpus_per_task=4), ONE_TASK.but(tres_per_task="cpu=1")),
)
def test_a_steps_cpu_option_replaces_the_jobs(job):
    """A step's CPUs for each task or GPU replace whichever CPU option it inherits."""
    require_judged_steps(job, "steps.cpus")
    for task in (task for step in job.steps if step.ran for task in step.tasks):
        node = job.cluster.node(task.node)
        assert task.number("SLURM_CPUS_ON_NODE") <= node.cpus_per_core or "cr_socket" in job.cluster.consumables(
            job.partition
        )


@spec("srun(1)", "--cpus-per-gpu")
@covers("23.11.0-step-cpu-options-exclusive")
@needs(Feature.STEP_CPUS_PER_GPU)
@cases(
    launchers=BATCH,
    both=with_steps(
        TWO_TASKS.but(gpus=1),
        ONE_TASK.but(cpus_per_gpu=1, cpus_per_task=1),
        ONE_TASK.but(cpus_per_gpu=1, tres_per_task="cpu=1"),
        ONE_TASK.but(cpus_per_task=1),
    ),
)
def test_a_step_with_two_cpu_options(job):
    """A step that names CPUs both for each task and for each GPU does not start."""
    assert [step.ran for step in job.steps] == [False, False, True]


@spec("srun(1)", "OUTPUT ENVIRONMENT VARIABLES")
@covers("23.11.0-step-variables-stale")
@needs(since("23.11.0"))
@cases(
    launchers=BATCH,
    gpus=with_steps(ONE_TASK.but(gpus=2, cpus_per_gpu=2), ONE_TASK.but(gpus=1, cpus_per_gpu=1)),
    gpus_per_node=with_steps(ONE_TASK.but(gpus_per_node=2), ONE_TASK.but(gpus_per_node=1)),
)
def test_a_step_is_told_its_own_options(job):
    """The variables of a step's tasks have the step's GPU options, and not the job's."""
    [step] = job.steps
    assert step.ran, step.messages
    for option in ("gpus", "gpus_per_node", "cpus_per_gpu"):
        if getattr(step.request, option):
            assert step.tasks[0].variables[f"SLURM_{option.upper()}"].rpartition(":")[2] == "1"


def with_affinity(scope):
    return scope.node_with("GPUs on several sockets", lambda node: any(len(item.sockets) > 1 for item in node.gpus))


def all_gpus_and_one_core(scope):
    node = with_affinity(scope)
    return with_steps(Request(nodes=1, nodelist=node.name, gpus=node.gpu_count), ONE_TASK, ONE_TASK.but(overlap=True))


def cores_beyond_the_gpus_socket(scope):
    WHOLE_CLUSTER.require(scope)
    node = with_affinity(scope)
    job = Request(nodes=1, nodelist=node.name, ntasks=node.usable_cpus, gres="gpu:1")
    step = ONE_TASK.but(gres="gpu:1", cpus_per_task=node.cores_per_socket + 2)
    return with_steps(job, step, step.but(overlap=True))


@spec("srun(1)", "--overlap, --cpus-per-task")
@covers("26.05.3-overlap-step-lacks-a-gpu", case="gpus_beyond_its_cores")
@covers("25.05.0-step-core-picked-twice", case="cores_beyond_its_gpu")
@cases(launchers=BATCH, gpus_beyond_its_cores=all_gpus_and_one_core, cores_beyond_its_gpu=cores_beyond_the_gpus_socket)
def test_a_step_across_sockets(job):
    """A step gets all its GPUs and CPUs although they lie on different sockets, with --overlap too."""
    require_judged_steps(job)


def one_step_for_each_gpu(scope):
    node = scope.node_with("three GPUs", lambda node: node.gpu_count >= 3)
    job = with_cores(1, Request(nodes=1, nodelist=node.name, ntasks=3, gres="gpu:3", mem_per_cpu=64))(scope)
    options = ({"gpus": 1}, {"gres": "gpu:1"}, {"gpus_per_task": 1})
    return with_steps(job, tuple(ONE_TASK.but(exact=True, **each) for each in options))


@spec("srun(1)", "--exact")
@cases(launchers=BATCH, three=one_step_for_each_gpu)
def test_several_steps_at_once(job):
    """Steps that count their GPU in different ways run side by side, each on its own."""
    assert [len(step.devices) for step in job.steps] == [1, 1, 1]
