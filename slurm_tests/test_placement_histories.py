"""Requests that Slurm has placed wrongly under certain settings. A stage has those, whatever the run's layout.

A node has two sockets, each with 4 cores and 2 GPUs. A GPU has 4 shards.
"""

import pytest

from grescheck import operations as do
from grescheck.checks import SHARED_NODES, Feature, covers, history, needs, since, spec

pytestmark = needs(SHARED_NODES)
BOUND = "--gres-flags=enforce-binding"


def requests(**named):
    return pytest.mark.parametrize("options", named.values(), ids=named)


def runs(options, on="", label="a"):
    return do.Submit(label, options, on, fits=True)


def holds(options, on="n1", label="other"):
    return do.Submit(label, options, on, "salloc", fits=True)


@spec("srun(1)", "--gres-flags=enforce-binding")
@covers("23.11.6-enforce-binding-one-socket", case="cpus_per_gpu")
@covers("24.11.1-enforce-binding-too-few-gpus", case="tasks")
@covers("24.11.1-enforce-binding-too-few-gpus", case="tasks_per_node")
@covers("23.02.1-enforce-binding-ignored", case="tasks")
@covers("25.11.0-enforce-binding-sockets-per-node", case="sockets_per_node")
@covers("25.11.0-enforce-binding-on-several-nodes", case="two_nodes")
@covers("25.11.0-enforce-binding-wide-task", case="wide_task")
@requests(
    cpus_per_gpu="--nodes=1 --gpus=3 --cpus-per-gpu=1",
    tasks="--nodes=1 --ntasks=2 --gpus-per-task=2 --cpus-per-task=2",
    tasks_per_node="--nodes=2 --ntasks-per-node=2 --gpus-per-task=2 --cpus-per-task=2",
    gres="--nodes=1 --ntasks=2 --gres=gpu:4",
    sockets_per_node="--nodes=1 --ntasks=1 --gpus=2 --sockets-per-node=2",
    two_nodes="--nodes=2 --ntasks=2 --gpus-per-task=2 --cpus-per-gpu=2",
    wide_task="--nodes=1 --ntasks=1 --gpus-per-task=3 --cpus-per-task=4",
)
@history("typed+affinity")
def test_a_bound_job(stage, options):
    """With enforce-binding, a job that fits socket by socket gets all its GPUs, and cores beside them."""
    return [runs(f"{BOUND} {options}")]


@spec("srun(1)", "--gres-flags=enforce-binding, --threads-per-core")
@covers("24.05.3-per-task-with-idle-threads")
@history("typed+affinity+threads")
def test_a_bound_job_with_idle_threads(stage):
    """Each task has a core beside its GPU."""
    return [runs(f"{BOUND} --nodes=1 --ntasks=3 --gpus-per-task=1 --threads-per-core=1")]


@spec("srun(1)", "--gres-flags=enforce-binding")
@covers("23.11.5-shards-enforce-binding", case="shards")
@needs(Feature.SHARDS)
@requests(gpus="--ntasks=1 --gres=gpu:1", shards="--ntasks=1 --gres=shard:4")
@history("typed+shards+affinity")
def test_bound_jobs_beside_busy_cores(stage, options):
    """A job gets a GPU on the socket that has cores left. When only the other has GPUs left, it does not start."""
    first = holds(f"{BOUND} --ntasks=1 --gres=gpu:1 --cpus-per-task=4")
    beside = [holds(f"{BOUND} {options}", label=label) for label in "ab"]
    return [first, *beside, do.Submit("c", f"{BOUND} {options}", "n1", "salloc"), do.Step("b")]


@spec("sbatch(1)", "--ntasks-per-node")
@history("typed")
def test_tasks_per_node_as_a_maximum(stage):
    """Beside --ntasks, it only caps each node, so three tasks on two nodes get three GPUs."""
    return [runs("--nodes=2 --ntasks=3 --ntasks-per-node=2 --gpus-per-task=1")]


@spec("srun(1)", "--ntasks-per-node, --nodes")
@history("typed")
def test_tasks_per_node_in_a_range_of_nodes(stage):
    """Each node that the job gets has that many tasks, and their GPUs."""
    return [do.Submit("a", "--nodes=1-2 --ntasks-per-node=2 --gpus-per-task=1", launcher="srun", fits=True)]


@spec("slurm.conf(5)", "Weight")
@covers("23.11.6-gpus-with-node-weights", case="one_node")
@covers("24.11.0-gpus-on-unlike-nodes", case="one_task")
@requests(
    one_node="--nodes=1 --gpus=4",
    one_task="--ntasks=1 --cpus-per-task=2 --gpus=4",
    two_tasks="--nodes=1 --ntasks=2 --gpus=3",
    both_nodes="--ntasks=2 --gpus=6",
)
@history("typed+unlike_nodes")
def test_gpus_that_the_preferred_node_lacks(stage, options):
    """A job gets its --gpus, although the node with the lowest Weight has too few."""
    return [runs(options)]


@spec("slurm.conf(5)", "CR_CPU_Memory")
@covers("23.02.5-by-cpu-memory-per-cpu")
@requests(one_task="--ntasks=1 --gres=gpu:1", four_tasks="--ntasks=4 --gpus=1")
@history("typed+threads+by_cpu")
def test_memory_that_ends_within_a_core(stage, options):
    """A GPU job runs where the node's memory is enough for an odd number of CPUs."""
    return [runs(f"{options} --nodes=1 --mem-per-cpu={stage.widest.usable_memory // 5}")]


@spec("slurm.conf(5)", "CR_Socket_Memory")
@covers("23.02.5-surplus-sockets")
@history("typed+by_socket")
def test_a_gpu_job_leaves_the_other_socket(stage):
    """Where jobs get whole sockets, a job whose tasks lie in one block takes one, and the next job gets the other."""
    return [holds("--ntasks=2 --gres=gpu:1 --distribution=block:block"), runs("--gres=gpu:1", "n1")]


@spec("slurm.conf(5)", "MULTIPLE_SHARING_GRES_PJ")
@covers("23.11.4-exclusive-shards-step", "23.11.7-exclusive-shards-crash", case="exclusive")
@covers("23.02.3-shares-per-task-on-two-sockets", "23.02.7-shard-task-variables", case="tasks")
@needs(Feature.SHARDS_OF_SEVERAL_GPUS)
@requests(
    exclusive="--nodes=1 --gres=shard:2 --exclusive",
    beyond_one_gpu="--nodes=1 --gres=shard:6",
    tasks="--nodes=1 --ntasks=4 --cpus-per-task=2 --tres-per-task=gres/shard:3",
)
@history("typed+shards+affinity+several_gpus")
def test_shards_of_several_gpus(stage, options):
    """A job may have them, and gives them all back."""
    return [runs(options)]


@spec("slurm.conf(5)", "MULTIPLE_SHARING_GRES_PJ")
@covers("24.05.4-shards-of-a-busy-gpu", case="whole")
@covers("25.05.2-shards-per-task-do-not-fit", case="scattered")
@needs(Feature.SHARDS_OF_SEVERAL_GPUS)
@requests(whole="--gres=gpu:3", scattered="--ntasks=3 --tres-per-task=gres/shard:3")
@history("typed+shards+affinity+several_gpus")
def test_shards_for_tasks_beside_another_job(stage, options):
    """The first node has a GPU for only one task, so the others go to the second."""
    each = "--tres-per-task=gres/shard:3"
    return [holds(options), runs(f"--ntasks=2 --nodes=1 {each}"), do.Cancel("a"), runs(f"--ntasks=5 {each}", label="b")]


@spec("srun(1)", "--gres-flags=one-task-per-sharing")
@covers("24.05.2-one-task-per-sharing-on-several-nodes")
@needs(since("23.11.1"))
@history("typed+shards+several_gpus", "typed+shards+affinity+several_gpus")
def test_a_gpu_for_each_task_with_shards(stage):
    """Six tasks that may not share a GPU go to both nodes, and leave two GPUs free."""
    tasks = runs("--ntasks=6 --tres-per-task=gres/shard:1 --gres-flags=one-task-per-sharing")
    return [tasks, holds("--gpus=2", on="")]


@spec("Generic Resource Scheduling", "Sharding")
@covers("23.02.2-shares-leak-per-task")
@needs(Feature.TRES_PER_TASK)
@history("typed+shards")
def test_a_node_fills_up_after_shards_for_tasks(stage):
    """Other jobs get every one of its shards, which proves that Slurm counts none as still in use."""
    tasks = holds("--ntasks=2 --tres-per-task=gres/shard:2", label="tasks")
    return [tasks, do.Cancel("tasks"), *(holds("--gres=shard:4", label=f"s{at}") for at in range(4))]


@spec("srun(1)", "--gpus")
@covers("23.02.5-fewer-tasks-than-gpus")
@requests(two_tasks="--ntasks=2", a_task_on_each_node="--nodes=2 --ntasks-per-node=1")
@history("typed+affinity+unlike_nodes")
def test_few_tasks_take_all_free_gpus(stage, options):
    """The job also gets the GPU of a socket whose cores are all busy, since it did not ask for binding."""
    return [holds("--gres=gpu:1 --cpus-per-task=4"), runs(f"--gpus=5 --cpus-per-task=2 {options}")]


@spec("gres.conf(5)", "File")
@covers("25.05.1-gres-given-twice")
@requests(per_node="--gres=gpu:4", per_task="--ntasks=4 --gpus-per-task=1", bound=f"{BOUND} --ntasks=2 --gres=gpu:4")
@history("typed+affinity+ranges", "two_types+ranges")
def test_a_held_gpu_of_a_range(stage, options):
    """A job that needs all of the node waits for the one GPU that is held, and then gets each of them once."""
    return [holds("--gres=gpu:1"), do.Submit("a", options, "n1"), do.Cancel("other"), do.Step("a")]
