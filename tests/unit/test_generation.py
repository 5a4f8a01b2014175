"""The requests that explore generates."""

from msgspec.structs import replace

from grescheck.explore.generation import generate
from grescheck.explore.shrinking import shrink
from grescheck.explore.trial import Trial
from grescheck.model.request import Request
from grescheck.model.scope import Scope
from grescheck.model.submission import with_steps
from grescheck.rules.admission import Decision, admit
from grescheck.sandbox.layouts import load_layout


def test_a_seed_repeats_and_a_real_cluster_gets_only_what_must_run(tmp_path):
    cluster = replace(load_layout("mixed"), version="22.05.8")
    real, sandbox = (Scope(cluster, cluster.partition(None), sandbox=each) for each in (False, True))
    assert (
        generate(sandbox, 1, 50, tmp_path) == generate(sandbox, 1, 50, tmp_path) != generate(sandbox, 2, 50, tmp_path)
    )
    assert {admit(each.requests, cluster).decision for each in generate(real, 1, 50, tmp_path)} == {Decision.MUST_RUN}


def test_steps_lists_of_types_and_shards_are_generated(tmp_path):
    cluster = replace(load_layout("multi_type"), version="24.11.5")
    jobs = generate(Scope(cluster, cluster.partition(None), sandbox=True), 1, 150, tmp_path)
    asked = [each.requests[0].all_gres for each in jobs]
    assert {each.launcher for each in jobs if each.steps} == {"sbatch", "salloc"}
    assert any(len({item.type for item in items}) > 1 for items in asked)
    assert any(item.name == "shard" for items in asked for item in items)


def test_shrinking_keeps_only_the_step_that_fails():
    steps = (Request(gpus=1), (Request(ntasks=2, gres="none"), Request(overlap=True)))
    job = with_steps(Request(gpus="a100:2,v100:2", mem=300), *steps).but(launcher="sbatch")

    def fails(trial):
        has_the_step = any(step.gres == "none" for group in trial.submission.steps for step in group)
        return has_the_step and len(trial.submission.requests[0].all_gres) == 2

    shrunk = shrink(Trial(job), lambda trials: next(filter(fails, trials), None))
    assert str(shrunk) == "sbatch --gpus=a100:1,v100:1; srun --gres=none"
