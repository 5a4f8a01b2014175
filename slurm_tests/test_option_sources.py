"""The same options from #SBATCH lines and from variables, and which source wins."""

from grescheck.checks import MEMORY_TRACKED, SHARED_NODES, Request, Submission, cases, needs, spec

pytestmark = needs(SHARED_NODES)


@spec("sbatch(1)", "DESCRIPTION")
@cases(
    launchers=["sbatch"],
    gpus=Submission(directives=(Request(nodes=1, gpus=2),)),
    gres=Submission(directives=(Request(gres="gpu:2"),)),
    gpus_per_task=Submission(directives=(Request(ntasks=2, gpus_per_task=1, cpus_per_task=2),)),
    mem_per_gpu=Submission(directives=(Request(gpus_per_node=2, mem_per_gpu=270),)),
)
def test_directives(job):
    """#SBATCH lines ask for GPUs as the command line does."""
    assert job.allocation.gpu_count == 2


@spec("srun(1)", "INPUT ENVIRONMENT VARIABLES")
@cases(
    gpus=Submission((Request(nodes=1),), environment=Request(gpus=2)),
    gpus_per_node=Submission(environment=Request(gpus_per_node=2)),
    gpus_per_task=Submission((Request(ntasks=2),), environment=Request(gpus_per_task=1)),
    gres=Submission(environment=Request(gres="gpu:2")),
    cpus_per_gpu=Submission((Request(gres="gpu:2"),), environment=Request(cpus_per_gpu=2)),
    mem_per_gpu=Submission((Request(gres="gpu:2"),), environment=Request(mem_per_gpu=280)),
)
def test_options_from_variables(job):
    """SLURM_*, SBATCH_* and SALLOC_* variables ask for GPUs as the options do."""
    assert job.allocation.gpu_count == 2


@spec("srun(1)", "INPUT ENVIRONMENT VARIABLES")
@cases(gpus_per_node=Submission((Request(gpus_per_node=1),), environment=Request(gpus_per_node=2)))
def test_the_command_line_beats_variables(job):
    """An option on the command line overrides its variable."""
    assert job.allocation.gpu_count == 1


@spec("sbatch(1)", "INPUT ENVIRONMENT VARIABLES")
@needs(MEMORY_TRACKED)
@cases(
    launchers=["sbatch"],
    command_line=Submission((Request(gpus=1, mem_per_gpu=290),), directives=(Request(gpus=2, mem_per_gpu=580),)),
    variables=Submission(environment=Request(gpus=1, mem_per_gpu=290), directives=(Request(gpus=2, mem_per_gpu=580),)),
)
def test_directives_give_way(job):
    """The command line and variables both override #SBATCH lines."""
    assert (job.allocation.gpu_count, job.allocation.memory) == (1, job.request.mem_per_gpu)


@spec("salloc(1)", "DESCRIPTION; srun(1) --pty")
@needs(MEMORY_TRACKED)
@cases(
    launchers=["srun", "salloc"], mem_per_gpu=Submission((Request(nodes=1, gpus=2, mem_per_gpu=260),), terminal=True)
)
def test_on_a_terminal(job):
    """An interactive session gets the same GPUs and memory as a job that runs a program."""
    assert job.allocation.memory == 2 * job.request.mem_per_gpu
    assert [len(task.devices) for task in job.tasks] == [2]
