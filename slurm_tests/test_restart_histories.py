"""Reconfigures and restarts under jobs. After each, every running job must start a new step that sees its GPUs."""

import pytest

from grescheck import operations as do
from grescheck.checks import SHARED_NODES, SITE, Feature, NotApplicable, covers, history, needs, since, spec

pytestmark = needs(SHARED_NODES)
RELOADS = {"reconfigure": [do.Reconfigure()], "restart": [do.Restart("slurmctld"), do.Restart("slurmd")]}
each_reload = pytest.mark.parametrize("reload", RELOADS.values(), ids=RELOADS)


@spec("scontrol(1)", "reconfigure")
@covers("23.11.2-untyped-jobs-killed")
@each_reload
@history(SITE, "untyped", "two_types+affinity+threads")
def test_jobs_outlast_a_reload(stage, reload):
    """Running jobs keep their GPUs, and the job that waits gets them when they end."""
    node = stage.node_with("two free GPUs", lambda node: node.free_gpus > 1)
    kind = f"{node.gpu_types[-1]}:" if node.gpu_types else ""
    running = [
        do.Submit("a", f"--gres=gpu:{kind}1", node.name),
        do.Submit("b", "--gpus=1 --mem-per-gpu=300", node.name),
    ]
    waiting = do.Submit("c", f"--gres=gpu:{node.free_gpus}", node.name)
    return [*running, waiting, *reload, do.Finish("a"), do.Cancel("b"), do.Step("c")]


@spec("scontrol(1)", "reconfigure; slurmctld(8) -R")
@covers("23.02.2-shard-jobs-cancelled", case="restart")
@covers("25.05.0-takeover-drains-nodes", case="takeover")
@needs(Feature.SHARDS)
@pytest.mark.parametrize("reload", [*RELOADS.values(), [do.Restart("takeover")]], ids=[*RELOADS, "takeover"])
@history("typed+shards", "untyped+mps")
def test_shares_outlast_a_reload(stage, reload):
    """Jobs keep their shares of a GPU, and it is not given out whole."""
    share = "--gres=shard:2" if "shard" in stage.widest.gres else "--gres=mps:50"
    running = [do.Submit("a", share, "n1"), do.Submit("b", "--gres=gpu:3", "n1", "salloc")]
    later = [do.Submit("whole", "--gres=gpu:1", "n1", "salloc"), do.Submit("c", share, "n1", "salloc")]
    return [*running, *reload, *later, do.Cancel("a"), do.Step("c")]


@spec("scontrol(1)", "reconfigure")
@covers("24.05.0-step-gres-underflow")
@each_reload
@history("two_types")
def test_steps_outlast_a_reload(stage, reload):
    """A running step keeps its GPU from other steps, and gives it back to its job when it ends."""
    job = do.Submit("a", "--gres=gpu:a100:2,gpu:v100:2 --cpus-per-task=4", "n1", "salloc")
    one = "--gres=gpu:v100:1"
    afterwards = [do.Step("a", one), do.EndSteps("a"), do.Step("a", "--gres=gpu:v100:2")]
    return [job, do.Step("a", one, stays=True), *reload, *afterwards]


@spec("scontrol(1)", "suspend, resume, reconfigure")
@each_reload
@history("typed")
def test_a_suspended_job_outlasts_a_reload(stage, reload):
    """It keeps its GPUs from other jobs, and resumes with them."""
    suspended = [do.Submit("a", "--gpus=2", "n1"), do.Suspend("a")]
    return [*suspended, *reload, do.Submit("b", "--gres=gpu:3", "n1", "salloc"), do.Resume("a")]


@spec("Generic Resource Scheduling", "Overview")
@covers("24.11.1-allocation-after-restart")
@needs(since("24.11.1"))  # slurm.conf(5) advises against State=IDLE
@history("two_types+affinity+idle_at_start")
def test_jobs_that_start_before_their_node_registers(stage):
    """A restarted controller that has not yet heard from a node still gives out its GPUs rightly."""
    jobs = [do.Submit(kind, f"--gres=gpu:{kind}:1", "n1", "salloc") for kind in ("v100", "a100")]
    first = do.Submit("first", "--gres=gpu:a100:1", "n1", "salloc")
    return [first, do.Silence("n1"), do.Restart("slurmctld"), *jobs, do.Wake("n1"), do.Step("v100")]


@spec("gres.conf(5)", "DESCRIPTION; scontrol(1) update node Gres")
@covers("23.02.4-gres-change-not-seen", case="more")
@covers("23.11.0-type-change-not-seen", case="type")
@covers("23.02.6-core-count-changed", case="cores")
@pytest.mark.parametrize(
    ("change", "new"),
    [
        pytest.param(do.ChangeGres("n2", "gpu:a100:6(S:0-1)"), "gpu:a100:6", id="more"),
        pytest.param(do.ChangeGres("n2", "gpu:a100:2(S:0-1)"), "gpu:a100:2", id="fewer"),
        pytest.param(do.ChangeGres("n2", "gpu:h100:4(S:0-1)"), "gpu:h100:4", id="type"),
        pytest.param(do.ChangeGres("n2", "gpu:h100:4(S:0-1)", "reconfigure"), "gpu:h100:4", id="reconfigure"),
        pytest.param(do.ChangeGres("n2", "gpu:a100:4(S:0-1)", cores_per_socket=6), "gpu:a100:4", id="cores"),
    ],
)
@history("typed+affinity")
def test_a_node_gets_other_gpus(stage, change, new):
    """It offers the new ones, and a job on another node keeps its own."""
    if change.by == "reconfigure" and not stage.cluster.has(Feature.TYPE_BY_RECONFIGURE):
        raise NotApplicable(f"it needs {Feature.TYPE_BY_RECONFIGURE.description}")
    return [do.Submit("a", "--gpus=2", "n1", "salloc"), change, do.Submit("b", f"--gres={new}", "n2"), do.Step("b")]


@spec("slurm.conf(5)", "GresTypes")
@covers("23.02.0-gres-added-or-removed")
@covers("23.02.0-update-away-from-old-gres")
@history("typed")
def test_a_gres_comes_and_goes(stage):
    """A running job keeps its GPUs. One that waits for the GRES that has gone can be updated to do without."""
    added = [do.Submit("a", "--gpus=2", "n1"), do.ChangeGres("n1", "gpu:a100:4,scratch:10")]
    used = [do.Submit("b", "--gres=gpu:1,scratch:10", "n1"), do.Submit("c", "--hold --gres=scratch:1", "n1")]
    removed = [do.Cancel("b"), do.ChangeGres("n1", "gpu:a100:4")]
    return [*added, *used, *removed, do.Update("c", "--gres=gpu:1"), do.Release("c"), do.Step("c")]


@spec("Generic Resource Scheduling", "Configuration")
@covers("25.05.0-bad-shard-counts-stay", case="missing_gpu")
@covers("25.11.0-invalid-node-only-drained", case="part_of_a_socket")
@covers("25.11.3-gres-files-changed")
@needs(Feature.SHARDS)
@pytest.mark.parametrize("mistake", ["missing_gpu", "part_of_a_socket"])
@history("typed+shards+affinity")
def test_a_mistake_in_gres_conf(stage, mistake):
    """The controller survives it, the node stays out of service until it is mended, and then has all its shards."""
    broken = [do.BreakGres("n2", mistake), do.Reconfigure(), do.Submit("beside", "--gres=gpu:4", "n1", "salloc")]
    again = [do.Restart("slurmd", "n2"), do.Restart("slurmctld"), do.Submit("too_many", "--gpus=9", launcher="salloc")]
    mended = [do.ChangeGres("n2", stage.widest.gres), do.ResumeNode("n2")]
    return [*broken, *again, *mended, *(do.Submit(f"s{at}", "--gres=shard:4", "n2", "salloc") for at in range(4))]


@spec("Resource Limits", "MaxTRESPerUser, GrpTRES")
@pytest.mark.parametrize("under", ["--qos=few", "--account=team"], ids=["qos", "account"])
@history("two_types+accounting")
def test_a_limit_outlasts_a_requeue_and_a_restart(stage, under):
    """The limit of 3 GPUs still counts the running job's, and no longer those of a job that has ended."""
    first = [do.Submit("a", f"{under} --gres=gpu:v100:2"), do.Requeue("a"), do.Restart("slurmctld")]
    more = [do.Submit("b", f"{under} --gpus=2"), do.Cancel("a"), do.Step("b")]
    return [*first, *more, do.Submit("c", f"{under} --gres=gpu:a100:1", launcher="salloc"), do.Step("c")]


@spec("sbatch(1)", "--qos")
@needs(Feature.SEVERAL_QOS)
@history("typed+accounting")
def test_a_job_of_two_qos_stays_under_the_one_that_it_got(stage):
    """After a reconfigure, its GPUs still count against the QOS under which it started."""
    two = [do.Submit(name, "--qos=few,other --gres=gpu:3", node) for name, node in (("a", "n1"), ("b", "n2"))]
    return [
        *two,
        do.Step("b"),
        do.Reconfigure(),
        do.Cancel("a"),
        do.Submit("c", "--qos=few,other --gres=gpu:3"),
        do.Step("c"),
    ]


@spec("gres.conf(5)", "Name")
@covers("24.11.1-names-forced-to-lower-case")
@history("typed")
def test_a_gres_whose_name_has_capitals(stage):
    """The node offers it as it was configured, and a job gets it beside its GPU."""
    return [do.ChangeGres("n1", "gpu:a100:4,FastNet:4"), do.Submit("a", "--gres=gpu:1,FastNet:1", "n1", fits=True)]
