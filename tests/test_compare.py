"""Run records, and what changed between two."""

import copy
import json

import pytest
from msgspec.structs import replace
from support import ROOT, grescheck, job_submit, running_cluster

from grescheck.errors import UsageError
from grescheck.jobs.inplace import upgrade_in_place
from grescheck.jobs.target import Target, TargetOptions
from grescheck.results import pages, record
from grescheck.results.compare import Kind, compare
from grescheck.results.record import Finding, Verdict
from grescheck.sandbox.installation import find_installation

FORMAT_1 = ROOT / "fixtures/records/format-1.json"
FEW = ("-k", "three_on_two_nodes and mem_per_gpu")


def test_a_real_record_of_each_format_opens_whole():
    assert sorted(path.name for path in FORMAT_1.parent.iterdir()) == [
        f"format-{number}.json" for number in range(1, record.FORMAT + 1)
    ]
    run = record.load(FORMAT_1)
    assert json.loads(record.encode(run)) == json.loads(FORMAT_1.read_text())
    assert set(run.counts()) == set(Verdict)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:900], "truncated"),
        (lambda text: "", "truncated"),
        (lambda text: '{"tests": []}', "not a grescheck run record"),
        (lambda text: "[1]", "not a grescheck run record"),
        (lambda text: text.replace('"format": 1', '"format": 99'), "newer grescheck"),
        (lambda text: text.replace('"verdict": "pass"', '"verdict": "fine"'), "damaged"),
    ],
)
def test_a_bad_record_is_named(tmp_path, spoil, message):
    (tmp_path / "run.json").write_text(spoil(FORMAT_1.read_text()))
    with pytest.raises(UsageError, match=f"run.json: .*{message}"):
        record.load(tmp_path)


def run_with(verdict, memory="1M per GPU"):
    run = record.load(FORMAT_1)
    result = next(each for each in run.results if each.verdict is Verdict.PASS and each.jobs)
    job = replace(result.jobs[0], behaviour={"outcome": "ran", "memory": memory})
    broken = (Finding(rule="r", promise="p", expected="<i>1</i>", actual="2"),) * (
        verdict in (Verdict.FAIL, Verdict.KNOWN)
    )
    run.results = [replace(result, verdict=verdict, findings=broken, jobs=(job,))] if verdict else []
    return run


@pytest.mark.parametrize(
    ("old", "new", "kind", "code"),
    [
        (Verdict.PASS, Verdict.PASS, Kind.UNCHANGED, 0),
        (Verdict.PASS, Verdict.FAIL, Kind.REGRESSION, 1),
        (Verdict.PASS, Verdict.KNOWN, Kind.REGRESSION, 1),
        (Verdict.KNOWN, Verdict.FAIL, Kind.REGRESSION, 1),
        (Verdict.KNOWN, Verdict.PASS, Kind.FIX, 0),
        (Verdict.FAIL, Verdict.FAIL, Kind.UNCHANGED, 0),
        (Verdict.PASS, Verdict.NOT_APPLICABLE, Kind.LOST_COVERAGE, 1),
        (Verdict.PASS, Verdict.INCONCLUSIVE, Kind.LOST_COVERAGE, 1),
        (Verdict.PASS, None, Kind.LOST_COVERAGE, 1),
        (None, Verdict.PASS, Kind.NEW_COVERAGE, 0),
        (None, Verdict.FAIL, Kind.REGRESSION, 1),
    ],
)
def test_each_kind_of_change(old, new, kind, code):
    compared = compare(run_with(old), run_with(new))
    assert ([change.kind for change in compared.changes], compared.exit_code) == ([kind], code)


def test_behaviour_counts_as_well_as_verdicts():
    [change] = compare(run_with(Verdict.PASS), run_with(Verdict.PASS, "2M per GPU")).changes
    assert (change.kind, change.details) == (Kind.DOCUMENTED_CHANGE, ("memory: 1M per GPU -> 2M per GPU",))


def test_differences_between_the_runs_come_first_and_text_stays_text():
    old, new = run_with(Verdict.PASS), copy.deepcopy(run_with(Verdict.FAIL))
    new.selection, new.cluster = (
        {"-k": "other"},
        replace(new.cluster, settings=replace(new.cluster.settings, def_mem_per_cpu=7)),
    )
    compared = compare(old, new)
    assert pages.comparison(compared, "text").startswith("The selections differ")
    assert "def_mem_per_cpu: 100 -> 7" in compared.caveats[-1]
    assert not [form for form in ("html", "markdown") if "<i>1" in pages.comparison(compared, form)]
    assert json.loads(pages.comparison(compared, "json"))["changes"][0]["kind"] == "regression"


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


def test_a_check_that_fails_on_both_releases_fails_the_rehearsal(tmp_path):
    layout = ROOT / "fixtures/faults/memory_halved.toml"
    done = grescheck("upgrade", "--from=22.05", "--to=24.11", "--layout", layout, *FEW, cwd=tmp_path).expect(1)
    assert "fail on the new release" in done.output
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

    with Target(TargetOptions("sandbox", "24.11")) as target:
        broken = [
            claim.actual
            for claim in upgrade_in_place(target, find_installation("26.05"), while_stopped=lose_the_jobs)
            if not claim.held
        ]
    assert "job 1 is lost" in broken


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
    cluster.occupy("--nodelist=gpu-a07", "--gpus=1")
    two_free = swept("two", "true")
    cluster.occupy("--nodelist=gpu-a07", "--gpus=1")
    assert kinds(two_free, swept("one", "true")) == {Kind.LOST_COVERAGE}
