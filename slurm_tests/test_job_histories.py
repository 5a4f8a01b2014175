"""What happens to a job after it was sent. The rules judge each operation, and then end the jobs that are left."""

import pytest

from grescheck import operations as do
from grescheck.checks import SHARED_NODES, SITE, Feature, NotApplicable, covers, history, needs, spec

pytestmark = needs(SHARED_NODES)


def a_node(stage):
    """Its name, and the option for all of its free GPUs."""
    node = stage.node_with("two free GPUs", lambda node: node.free_gpus > 1)
    return node.name, f"--gres=gpu:{node.free_gpus}"


@spec("scontrol(1)", "requeue")
@covers("23.02.2-requeue-leaks-gres")
@history(SITE, "untyped", "two_types+affinity")
def test_a_requeued_job(stage):
    """It gives its GPUs to the job that waited, gets what it asks for again, and leaves nothing behind."""
    node, all_gpus = a_node(stage)
    return [
        do.Submit("a", "--gpus=1 --mem-per-gpu=300", node),
        do.Submit("b", all_gpus, node),
        do.Requeue("a"),
        do.Cancel("b"),
        do.Step("a"),
    ]


@spec("scontrol(1)", "update job Gres, MinMemoryNode, MinMemoryCPU, CPUsPerTask")
@covers("25.05.0-variables-after-update", case="cpus")
@pytest.mark.parametrize(
    ("asked", "update"),
    [
        pytest.param("--gres=gpu:1 --mem-per-gpu=200", "--gres=gpu:2", id="more_gpus"),
        pytest.param("--gres=gpu:2 --mem=400", "--gres=gpu:1 --mem=300", id="less_of_both"),
        pytest.param("--gres=gpu:1 --mem-per-cpu=100", "--mem-per-cpu=150", id="memory"),
        pytest.param("--gres=gpu:1 --ntasks=1 --cpus-per-task=2", "--cpus-per-task=1", id="cpus"),
    ],
)
@history(SITE)
def test_an_updated_job(stage, asked, update):
    """A job that was updated while it was held gets what it now asks for, and its tasks see that."""
    node, _ = a_node(stage)
    return [do.Submit("a", f"--hold {asked}", node), do.Update("a", update), do.Release("a"), do.Step("a")]


@spec("scontrol(1)", "update job Gres")
@covers("23.02.6-cpus-per-gpu-not-updated", case="cpus_per_gpu")
@pytest.mark.parametrize(
    ("asked", "update"),
    [
        pytest.param("--gres=gpu:a100:2", "--gres=gpu:v100:1", id="type"),
        pytest.param("--gres=gpu:a100:1,gpu:v100:1", "--mem=300", id="memory"),
        pytest.param("--gres=gpu:2 --cpus-per-gpu=1", "--cpus-per-gpu=2", id="cpus_per_gpu"),
    ],
)
@history("two_types")
def test_an_updated_job_with_types(stage, asked, update):
    """An update changes what it names, and nothing else."""
    if "cpus-per-gpu" in update and not stage.cluster.has(Feature.SLASH_IN_TRES_PER_TASK):
        raise NotApplicable("this release's scontrol has no way to say it")
    return [do.Submit("a", f"--hold {asked}", "n1"), do.Update("a", update), do.Release("a"), do.Step("a")]


@spec("scontrol(1)", "update job Gres; hold, release")
@covers("23.02.0-srun-keeps-old-gres", case="srun")
@pytest.mark.parametrize("launcher", ["sbatch", "srun"])
@history(SITE)
def test_a_waiting_job_that_now_fits(stage, launcher):
    """A job that waits for GPUs starts once it asks for no more than are free, but not while it is held."""
    node, all_gpus = a_node(stage)
    held = [do.Hold("b"), do.Update("b", "--gres=gpu:1"), do.Release("b")]
    waits = [do.Submit("a", "--gres=gpu:1", node), do.Submit("b", all_gpus, node, launcher)]
    return [*waits, *(held if launcher == "sbatch" else held[1:2]), do.Step("b")]


@spec("sbatch(1)", "--time")
@history(SITE)
def test_a_job_that_times_out(stage):
    """Its GPUs go to the job that waited."""
    node, all_gpus = a_node(stage)
    return [do.Submit("a", all_gpus, node), do.Submit("b", "--gpus=1", node), do.TimeOut("a"), do.Step("b")]


@spec("Generic Resource Scheduling", "Running Jobs")
@history(SITE, "two_types+affinity")
def test_a_suspended_job(stage):
    """It keeps its GPUs from the job that waits, and has them when it resumes."""
    node, all_gpus = a_node(stage)
    both = [do.Submit("a", "--gpus=1", node), do.Submit("b", all_gpus, node)]
    return [*both, do.Suspend("a"), do.Resume("a"), do.Finish("a"), do.Step("b")]


@spec("scontrol(1)", "suspend")
@history("typed")
def test_a_suspended_job_that_is_requeued(stage):
    """It gives everything back, and is held."""
    away = [do.Submit("a", "--gpus=2", "n1"), do.Suspend("a"), do.Requeue("a")]
    return [*away, do.Submit("b", "--gpus=4", "n1", "salloc"), do.Cancel("b"), do.Release("a"), do.Step("a")]


@spec("scontrol(1)", "update job NodeList")
@pytest.mark.parametrize("without", ["n1", "n2"])
@history("untyped", "two_types+affinity")
def test_a_job_that_shrinks_beside_another(stage, without):
    """It keeps its GPUs on the other node, also after a reconfigure, and the job that waited gets the rest."""
    return [
        do.Submit("other", "--gres=gpu:1", "n2" if without == "n1" else "n1", "salloc"),
        do.Submit("a", "--nodes=2 --gres=gpu:2", launcher="salloc"),
        do.Submit("b", "--gres=gpu:4", without),
        do.Shrink("a", without),
        do.Reconfigure(),
    ]


@spec("scontrol(1)", "update job NodeList")
@needs(Feature.SHARDS)
@history("typed+shards")
def test_a_job_of_shards_that_shrinks(stage):
    """It keeps its shard of the same GPU."""
    both = do.Submit("a", "--nodes=2 --gres=shard:1", launcher="salloc")
    return [do.Submit("other", "--gres=gpu:1", "n2", "salloc"), both, do.Shrink("a", "n1")]


@spec("Preemption", "PreemptMode")
@pytest.mark.parametrize("mode", ["cancel", "requeue"])
@history("untyped+preemption", "two_types+affinity+preemption")
def test_preemption_for_gpus(stage, mode):
    """An urgent job gets the GPUs of those that give way, and of no other."""
    return [
        do.Submit("stays", "--gres=gpu:1", "n1", "salloc"),
        do.Submit("a", f"--partition={mode} --gres=gpu:2", "n1"),
        do.Submit("urgent", "--partition=urgent --gres=gpu:3", "n1"),
        do.Cancel("urgent"),
        do.Step("a" if mode == "requeue" else "stays"),
    ]


@spec("Preemption", "PreemptMode; Generic Resource Scheduling, Sharding")
@history("typed+shards+preemption")
def test_preemption_of_shards(stage):
    """An urgent job gets a GPU whole, once the job with shards of it has given way."""
    return [
        do.Submit("share", "--partition=cancel --gres=shard:1", "n1", "salloc"),
        do.Submit("urgent", "--partition=urgent --gres=gpu:4", "n1"),
        do.Step("urgent"),
    ]


@spec("Preemption", "PreemptMode; Generic Resource Scheduling, Sharding")
@covers("25.05.0-backfill-of-shards")
@needs(Feature.SHARDS)
@pytest.mark.parametrize(
    ("held", "wanted"), [("shard:1", "gpu:4"), ("gpu:4", "shard:1")], ids=["for_gpus", "for_shards"]
)
@history("typed+shards+preemption")
def test_preemption_finds_the_job_in_the_way(stage, held, wanted):
    """Shards give way to a whole GPU, and the reverse, although an older job elsewhere could be preempted too."""
    return [
        do.Submit("elsewhere", "--partition=cancel --gres=gpu:1", "n2", "salloc"),
        do.Submit("in_the_way", f"--partition=cancel --gres={held}", "n1", "salloc"),
        do.Submit("urgent", f"--partition=urgent --gres={wanted}", "n1"),
        do.Step("urgent"),
    ]


@spec("Preemption", "PreemptMode=SUSPEND; Generic Resource Scheduling")
@history("typed+preemption")
def test_preemption_by_suspending(stage):
    """A job that is suspended for its CPUs keeps its GPUs, and resumes with them."""
    return [
        do.Submit("a", "--partition=suspend --gres=gpu:2 --cpus-per-task=8", "n1"),
        do.Submit("urgent", "--partition=urgent --gres=gpu:2", "n1"),
        do.Submit("more", "--partition=urgent --gres=gpu:1", "n1"),
        do.Cancel("more"),
        do.Cancel("urgent"),
        do.Step("a"),
    ]


@spec("scontrol(1)", "update node State")
@history(SITE)
def test_a_drained_node(stage):
    """Its job runs on, and its free GPUs are given out only once it is resumed."""
    node, _ = a_node(stage)
    drained = [do.Submit("a", "--gpus=1", node), do.Drain(node), do.Submit("b", "--gpus=1", node)]
    return [*drained, do.Step("a"), do.ResumeNode(node), do.Step("b")]


@spec("scontrol(1)", "update node State; sbatch(1) --requeue")
@history("typed")
def test_a_lost_node(stage):
    """A job that loses a node gives back its GPUs on all nodes, and gets new ones when it runs again."""
    lost = [do.Submit("a", "--nodes=2 --gres=gpu:2"), do.LoseNode("n2"), do.Submit("b", "--gpus=4", "n1", "salloc")]
    return [*lost, do.Cancel("b"), do.ResumeNode("n2"), do.Step("a")]


def share_option(stage):
    if not stage.cluster.has(Feature.SHARDS) and "shard" in stage.widest.gres:
        raise NotApplicable(f"it needs shard, from Slurm {Feature.SHARDS.since}")
    return "--gres=shard:1" if "shard" in stage.widest.gres else "--gres=mps:25"


@spec("Generic Resource Scheduling", "Sharding, MPS Management")
@covers("23.11.5-shard-and-whole-gpu")
@pytest.mark.parametrize("ending", [do.Cancel, do.Requeue], ids=["cancel", "requeue"])
@history("typed+shards", "untyped+mps")
def test_one_of_two_sharing_jobs_leaves(stage, ending):
    """The GPU is not given out whole while the other job still has a share of it."""
    share, rest = share_option(stage), do.Submit("rest", "--gres=gpu:3", "n1", "salloc")
    sharing = [rest, do.Submit("a", share, "n1"), do.Submit("b", share, "n1", "salloc")]
    whole = [do.Submit("at_once", "--gres=gpu:1", "n1", "salloc"), do.Submit("whole", "--gres=gpu:1", "n1")]
    return [*sharing, ending("a"), *whole, do.Step("b")]


@spec("Generic Resource Scheduling", "Sharding")
@needs(Feature.SHARDS)
@history("typed+shards")
def test_backfill_beside_shards(stage):
    """Jobs that pass a blocked one get no GPU that is shared, and no shard of a GPU that is held whole."""
    held = [do.Submit("whole", "--gres=gpu:3", "n1", "salloc"), do.Submit("part", "--gres=shard:3", "n1", "salloc")]
    blocked = do.Submit("blocked", "--nodes=2 --gres=gpu:4")
    behind = [do.Submit("gpu", "--gres=gpu:1", "n1"), do.Submit("shards", "--gres=shard:2", "n1")]
    return [*held, blocked, *behind, do.Cancel("blocked"), do.Cancel("gpu"), do.Cancel("whole"), do.Step("shards")]
