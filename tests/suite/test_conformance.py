"""The conformance suite itself, on each release."""

import gzip
import itertools
import os
from pathlib import Path

import pytest
from stored_verdicts import RELEASED_COPIES, assert_verdicts_as_stored
from support import LAYOUTS, RELEASED, RELEASES, ROOT, eventually, grescheck, processes_naming, released_checks

from grescheck.results import record
from grescheck.results.compare import Kind, compare
from grescheck.results.mended import mended_in_runs
from grescheck.sandbox import cgroups

# Each release once, on three layouts. The two middle ones share a layout and a worker, to be compared.
ON_EVERY_CHANGE = {
    ("20.11", "threads"): "second",
    ("22.05", "multi_type"): "first",
    ("24.11", "multi_type"): "first",
    ("26.05", "untyped"): "second",
}
WITH_USERS_COPIES = ("22.05", "multi_type")


@pytest.fixture(scope="module")
def full_run(tmp_path_factory):
    done = {}

    def run(release, layout):
        if (release, layout) not in done:
            folder = tmp_path_factory.mktemp("run")
            copies = [released_checks(folder)] if (release, layout) == WITH_USERS_COPIES else []
            done[release, layout] = grescheck("run", "--layout", layout, *copies, cwd=folder, release=release)
        return done[release, layout]

    return run


def cell(release, layout):
    worker = ON_EVERY_CHANGE.get((release, layout))
    return pytest.param(release, layout, marks=pytest.mark.xdist_group(worker) if worker else pytest.mark.exhaustive)


@pytest.mark.parametrize(
    ("release", "layout"),
    [cell(*pair) for pair in itertools.product(RELEASES, (*LAYOUTS, "one_task_per_core", "by_cpu", "whole_sockets"))],
)
def test_each_check_has_its_stored_verdict(full_run, release, layout):
    copies = assert_verdicts_as_stored(f"{release}-{layout}", full_run(release, layout).expect(0).run)
    assert copies == (750 if (release, layout) == WITH_USERS_COPIES else 0)


@pytest.mark.parametrize(("release", "layout"), [cell(*pair) for pair in ON_EVERY_CHANGE])
def test_a_released_baseline_compares_as_unchanged(full_run, tmp_path, release, layout):
    (tmp_path / "run.json").write_bytes(gzip.decompress((RELEASED / f"{release}-{layout}.json.gz").read_bytes()))
    old, new = record.load(tmp_path), full_run(release, layout).run
    changes = [change for change in compare(old, new).changes if not change.id.startswith(RELEASED_COPIES)]
    changes = [change for change in changes if (change.kind, change.old) != (Kind.NEW_COVERAGE, "absent")]
    assert [change for change in changes if change.kind is not Kind.UNCHANGED] == []
    # compare passes over a key that only one side has, so it would miss one that was renamed.
    keys = [{result.id: [sorted(job.behaviour) for job in result.jobs] for result in run.results} for run in (old, new)]
    assert keys[0] == {check: keys[1][check] for check in keys[0]}


@pytest.mark.xdist_group("first")
def test_the_runs_show_what_an_upgrade_changes(full_run):
    compared = compare(full_run("22.05", "multi_type").run, full_run("24.11", "multi_type").run)
    causes = {(change.kind, excuse.id) for change in compared.changes for excuse in change.excuses}
    assert {
        (Kind.REGRESSION, "surplus-cpus"),
        (Kind.REGRESSION, "step-cannot-start-with-cpus-per-gpu"),
        (Kind.FIX, "typed-tasks-see-no-gpu"),
    } <= causes
    mended = mended_in_runs(full_run("22.05", "multi_type").run, full_run("24.11", "multi_type").run)
    assert {"typed-tasks-see-no-gpu", "surplus-cpus"} & {each.defect.id for each in mended} == {
        "typed-tasks-see-no-gpu"
    }
    documented = [change.id for change in compared.changes if change.kind is Kind.DOCUMENTED_CHANGE]
    assert any("test_a_steps_gpus_beside_inherited_gpus_per_node" in each for each in documented)


def test_the_main_job_leaves_nothing_behind(tmp_path):
    scratch = tmp_path / ("a long name " * 12)
    scratch.mkdir()
    done = grescheck(
        "run", "-k", "mem_per_gpu", cwd=tmp_path, env={"TMPDIR": str(scratch), "LC_ALL": "tr_TR.ISO-8859-9"}
    ).expect(0)
    lines = done.output.strip().splitlines()
    assert_verdicts_as_stored("22.05-mixed-mem_per_gpu", done.run)
    assert all("sandbox" in line for line in (lines[0], lines[-1]))
    assert (processes_naming(str(scratch)), list(scratch.iterdir())) == ([], [])


def test_accounting(tmp_path):
    done = grescheck(
        "run",
        "--slurm=26.05",
        "--layout=accounting",
        "-k",
        "(accounting or observers) and not all_types",  # which needs the layout `limits`
        released_checks(tmp_path),
        cwd=tmp_path,
    ).expect(0)
    assert [name for name, verdict in done.verdicts().items() if verdict != "pass" and "pyslurm" not in name] == []
    assert assert_verdicts_as_stored("26.05-accounting-selected", done.run)


def test_slices_and_other_gres(tmp_path):
    done = grescheck(
        "run",
        "--slurm=24.11",
        "--layout=slices",
        "-k",
        "slices or count_only or twice",
        released_checks(tmp_path),
        cwd=tmp_path,
    ).expect(0)
    assert set(done.verdicts().values()) == {"pass"}
    assert assert_verdicts_as_stored("24.11-slices-selected", done.run)


def test_enforcement(tmp_path):
    has_systemd = cgroups.is_v2() and Path("/run/systemd/system").is_dir() and not os.geteuid()
    done = grescheck(
        *("run", "--layout=enforcement", "-k", "enforcement or sweep or parallel_steps or (test_gpu_bind and map)"),
        released_checks(tmp_path),
        cwd=tmp_path,
        prefix=("systemd-run", "--quiet", "--scope", "--property=Delegate=yes") if has_systemd else (),
    )
    if os.geteuid() or not (has_systemd or Path("/sys/fs/cgroup/devices").is_dir()):
        assert ("needs root" if os.geteuid() else "cgroup v2") in done.expect(4).output
    else:
        others = {name for name, verdict in done.expect(0).verdicts_of_jobs().items() if verdict != "pass"}
        assert {name.partition("[")[0] for name in others} == {"test_binding_beside_another_job"}  # from 24.05
        assert assert_verdicts_as_stored("22.05-enforcement-selected", done.run)
        eventually(lambda: not list(Path("/sys/fs/cgroup").glob("*/**/grescheck-*")))  # another test may have some


@pytest.mark.parametrize(
    "site",
    [
        pytest.param(path, id=path.stem, marks=pytest.mark.exhaustive if path.stem == "talkative" else ())
        for path in sorted((ROOT / "fixtures/unusual").glob("*.toml"))
    ],
)
def test_an_unusual_but_healthy_site_is_green(tmp_path, site):
    run = grescheck("run", "--slurm=22.05", "--layout", site, "--site", site, cwd=tmp_path).expect(0).run
    assert_verdicts_as_stored(f"22.05-{site.stem}", run)
    assert all(node.is_complete for node in run.coverage)
