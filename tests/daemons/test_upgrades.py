"""Baselines, repeats, upgrades and the matrix."""

import json

import pytest
from broken_sites import broken_layout
from support import grescheck, job_submit, released_record, running_cluster

from grescheck.model.states import JobState
from grescheck.results import record
from grescheck.results.compare import Kind, compare
from grescheck.rules.claims import Code
from grescheck.rules.judge import judge
from grescheck.sandbox.installation import find_installation
from grescheck.target.options import TargetOptions
from grescheck.target.sandbox import SandboxTarget
from grescheck.workflows.upgrade import upgrade_in_place

FEW = ("-k", "three_on_two_nodes and mem_per_gpu")


def test_a_baseline_finds_no_change_and_then_lost_coverage(tmp_path):
    grescheck("run", *FEW, "--out=golden", cwd=tmp_path).expect(0)
    grescheck("run", *FEW, "--baseline=golden", cwd=tmp_path).expect(0)
    assert "4 unchanged" in grescheck("compare", "golden", "out/run.json", cwd=tmp_path).expect(0).output
    assert (
        "2 lost coverage"
        in grescheck("run", "-k", f"{FEW[1]} and srun", "--baseline=golden", cwd=tmp_path).expect(1).output
    )


def test_repeat_reports_a_varying_verdict_as_flaky(tmp_path):
    every_other = 'calls = (calls or 0) + 1\nif calls % 2 == 0 then job.mem_per_tres = job.mem_per_tres .. "0" end'
    with running_cluster(tmp_path, job_submit=job_submit(every_other)) as cluster:
        done = cluster.grescheck("run", "-k", f"{FEW[1]} and srun", "--repeat=3").expect(1)
    assert "flaky: test_uneven_split[srun-three_on_two_nodes]: pass, fail, pass" in done.output


@pytest.mark.parametrize(
    ("old", "new", "verdict"), [("20.11", "22.05", "pass"), ("22.05", "24.11", "not applicable. Slurm does not allow")]
)
def test_upgrade_in_place(tmp_path, old, new, verdict):
    done = grescheck("upgrade", "--from", old, "--to", new, *FEW, cwd=tmp_path).expect(0)
    assert f"Upgrade in place: {verdict}" in done.output
    assert ("name no GPU type: known" in done.output) == (old == "20.11")
    excuses = {
        finding.get("excused_by")
        for result in json.loads((done.out / "comparison.json").read_text())["in_place"]
        for finding in result.get("findings", ())
    }
    assert excuses == ({"upgrade-loses-untyped-gpus"} if old == "20.11" else set())


def test_a_check_that_fails_on_both_releases_fails_the_rehearsal(tmp_path):
    layout = broken_layout("memory_halved", tmp_path)
    done = grescheck("upgrade", "--from=22.05", "--to=24.11", "--layout", layout, *FEW, cwd=tmp_path).expect(1)
    assert "failed on the new release" in done.output
    assert "0 regression" in done.output


def test_a_rehearsal_shows_fixes_and_documented_changes(tmp_path):
    done = grescheck(
        "upgrade", "--from=24.11", "--to=26.05", "-k", "with_ntasks_per_gpu or gres_beside", cwd=tmp_path
    ).expect(0)
    assert "Upgrade in place: pass" in done.output
    assert "is refused although it fits" in done.output.partition("== fix")[2]
    assert "outcome: ran -> refused (fatal)" in done.output.partition("== documented change")[2]


def test_the_upgrade_check_fails_when_a_job_is_lost():
    def lose_the_jobs(state):
        for file in state.glob("job_state*"):
            file.unlink()

    with SandboxTarget(TargetOptions(slurm="24.11")) as target:
        upgrade = upgrade_in_place(target, find_installation("26.05"), while_stopped=lose_the_jobs)
    broken = [each.claim for each in judge(upgrade).violations if each.rule.id == "upgrade.keeps_jobs"]
    assert (Code.KEPT_STATE, JobState.RUNNING, None) in [(each.code, each.expected, each.actual) for each in broken]


def test_a_broken_cell_does_not_stop_the_matrix(tmp_path):
    selections = '[[selections]]\nname = "few"\nkeyword = "srun-three_on_two_nodes"\n[[selections]]\nname = "all"\n'
    (tmp_path / "m.toml").write_text(f'releases = ["19.05", "22.05"]\ncell_timeout = 12\n{selections}')
    done = grescheck("matrix", "m.toml", cwd=tmp_path).expect(4)
    rows = [row.split()[:2] for row in (done.out / "matrix.txt").read_text().splitlines()]
    assert rows == [
        ["19.05-mixed-few", "NOT"],
        ["19.05-mixed-all", "NOT"],
        ["22.05-mixed-few", "PASSED"],
        ["22.05-mixed-all", "INCONCLUSIVE"],
    ]
    assert (done.out / "junit.xml").read_text().count("<testsuite ") == 4


def test_a_further_dead_gpu_on_a_failing_node_is_a_regression(cluster):
    def swept(name, payload):
        cluster.grescheck("run", "-m", "sweep", "--nodelist=gpu-a07", f"--payload={payload}", f"--out={name}")
        return record.load(cluster.folder / name)

    def kinds(old, new):
        return {change.kind for change in compare(old, new).changes} - {Kind.UNCHANGED}

    one, other = (swept(f"gpu{index}", f'[ "$CUDA_VISIBLE_DEVICES" != {index} ]') for index in (0, 1))
    every = swept("every", "false")
    assert (kinds(one, one), kinds(one, other), kinds(one, every)) == (set(), {Kind.REGRESSION}, {Kind.REGRESSION})
    assert kinds(every, one) == {Kind.FIX}
    released = released_record("payload", cluster.folder)  # GPU 0 failed there too
    assert (kinds(released, one), kinds(released, other)) == (set(), {Kind.REGRESSION})
    cluster.occupy("--nodelist=gpu-a07", "--gpus=1")
    two_free = swept("two", "true")
    cluster.occupy("--nodelist=gpu-a07", "--gpus=1")
    assert kinds(two_free, swept("one", "true")) == {Kind.OCCUPANCY}
