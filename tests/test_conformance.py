"""The conformance suite itself, on each release."""

import itertools
import os
from pathlib import Path

import pytest
from support import LAYOUTS, RELEASES, ROOT, grescheck, processes_naming

from grescheck.results.compare import Kind, compare
from grescheck.results.record import Verdict
from grescheck.sandbox import cgroups

# Each release and each layout once. The two middle ones share a layout, to be compared.
ON_EVERY_CHANGE = [("20.11", "threads"), ("22.05", "multi_type"), ("24.11", "multi_type"), ("26.05", "untyped")]


@pytest.fixture(scope="module")
def full_run(tmp_path_factory):
    done = {}

    def run(release, layout):
        if (release, layout) not in done:
            done[release, layout] = grescheck(
                "run", "--slurm", release, "--layout", layout, cwd=tmp_path_factory.mktemp("run")
            )
        return done[release, layout]

    return run


@pytest.mark.parametrize(
    ("release", "layout"),
    [
        pytest.param(*cell, marks=[pytest.mark.exhaustive] * (cell not in ON_EVERY_CHANGE))
        for cell in itertools.product(RELEASES, (*LAYOUTS, "one_task_per_core", "by_cpu", "whole_sockets"))
    ],
)
def test_the_suite_is_green(full_run, release, layout):
    counts = full_run(release, layout).expect(0).run.counts()
    assert counts[Verdict.PASS] > 400
    assert counts[Verdict.NOT_APPLICABLE] <= 220  # 20.11 with untyped GPUs lacks the most


def test_the_runs_show_what_an_upgrade_changes(full_run):
    compared = compare(full_run("22.05", "multi_type").run, full_run("24.11", "multi_type").run)
    causes = {(change.kind, excuse.id) for change in compared.changes for excuse in change.excuses}
    assert {
        (Kind.REGRESSION, "surplus-cpus"),
        (Kind.REGRESSION, "step-cannot-start-with-cpus-per-gpu"),
        (Kind.FIX, "typed-tasks-see-no-gpu"),
    } <= causes
    documented = [change.id for change in compared.changes if change.kind is Kind.DOCUMENTED_CHANGE]
    assert any("test_a_steps_gpus_beside_inherited_gpus_per_node" in each for each in documented)


def test_the_main_job_leaves_nothing_behind(tmp_path):
    scratch = tmp_path / ("a long name " * 12)
    scratch.mkdir()
    done = grescheck(
        "run", "-k", "mem_per_gpu", cwd=tmp_path, env={"TMPDIR": str(scratch), "LC_ALL": "tr_TR.ISO-8859-9"}
    ).expect(0)
    lines = done.output.strip().splitlines()
    assert done.run.counts()[Verdict.PASS] >= 60
    assert all("sandbox" in line for line in (lines[0], lines[-1]))
    assert (processes_naming(str(scratch)), list(scratch.iterdir())) == ([], [])


def test_accounting(tmp_path):
    done = grescheck(
        "run", "--slurm=26.05", "--layout=accounting", "-k", "accounting or observers", cwd=tmp_path
    ).expect(0)
    assert [name for name, verdict in done.verdicts().items() if verdict != "pass" and "pyslurm" not in name] == []


def test_slices_and_other_gres(tmp_path):
    done = grescheck(
        "run", "--slurm=24.11", "--layout=slices", "-k", "slices or count_only or twice", cwd=tmp_path
    ).expect(0)
    assert set(done.verdicts().values()) == {"pass"}


def test_enforcement(tmp_path):
    has_systemd = cgroups.is_v2() and Path("/run/systemd/system").is_dir() and not os.geteuid()
    done = grescheck(
        *("run", "--layout=enforcement", "-k", "enforcement or sweep or parallel_steps or (test_gpu_bind and map)"),
        cwd=tmp_path,
        prefix=("systemd-run", "--quiet", "--scope", "--property=Delegate=yes") * has_systemd,
    )
    if os.geteuid() or not (has_systemd or Path("/sys/fs/cgroup/devices").is_dir()):
        assert ("needs root" if os.geteuid() else "cgroup v2") in done.expect(4).output
    else:
        assert set(done.expect(0).verdicts().values()) == {"pass"}
        assert list(Path("/sys/fs/cgroup").glob("*/**/grescheck-*")) == []


@pytest.mark.parametrize("site", sorted((ROOT / "fixtures/unusual").glob("*.toml")), ids=lambda path: path.stem)
def test_an_unusual_but_healthy_site_is_green(tmp_path, site):
    run = grescheck("run", "--slurm=22.05", "--layout", site, "--site", site, cwd=tmp_path).expect(0).run
    assert run.counts()[Verdict.PASS] > 20
    assert all(node.is_complete for node in run.coverage)
