"""However the checks are selected, what the options promise is done, and no earlier result is lost."""

import shutil

import pytest
from support import ROOT, SMALL, grescheck

OWN_CHECK = """
from grescheck.checks import Request, cases

@cases(launchers=["srun"], one=Request(gpus=1))
def test_count(job):
    assert {}
"""


@pytest.fixture
def site(cluster):
    (cluster.folder / "site.toml").write_text(cluster.grescheck("inventory").expect(0).output)
    return "--site=site.toml"


def test_as_many_checks_run_as_pytest_says_are_selected(cluster):
    assert "/ 3 selected" in cluster.grescheck("run", *SMALL).expect(0).output


def test_a_path_drops_neither_the_inventory_nor_the_payload(cluster, site):
    (cluster.folder / "test_mine.py").write_text(OWN_CHECK.format("job.ran"))
    assert "0 of 8 GPUs" in cluster.grescheck("run", "test_mine.py", "--payload=false").expect(1).output
    cluster.slurm("scontrol", "update", "NodeName=big1", "State=drain", "Reason=fan")
    for path in ("test_mine.py", ROOT / "slurm_tests/test_inventory.py::test_settings"):
        done = cluster.grescheck("run", path, site).expect(1)
        assert done.verdicts()["test_nodes"] == "fail"
        assert not any(result.flaky for result in done.run.results)


def test_a_rerun_of_failures_looks_at_the_inventory_again(cluster, site):
    cluster.grescheck("run", site, "-m", "sweep", "--payload=[ $SLURMD_NODENAME != gpu-a07 ]").expect(1)
    assert "had a --site" in cluster.grescheck("run", "--lf", "--payload=true").expect(4).output
    cluster.slurm("scontrol", "update", "NodeName=big1", "State=drain", "Reason=fan")
    done = cluster.grescheck("run", "--lf", site, "--payload=true").expect(1)
    assert done.verdicts()["test_nodes"] == "fail"
    assert done.output.strip().endswith("3 of 3 GPUs on 1 of 1 node (the sweep is partial)")


def test_a_run_into_the_same_folder_keeps_the_earlier_one(cluster):
    cluster.grescheck("run", "-m", "sweep", "--payload=false").expect(1)
    [earlier] = cluster.grescheck("run", "-k", "mistyped").expect(5).out.glob("earlier-*")
    assert "FAILED" in (earlier / "report.html").read_text()
    assert len(list(earlier.glob("payload/*.log"))) == 8


@pytest.mark.parametrize(("option", "code"), [("--setup-plan", 4), ("--setup-only", 4), ("--fixtures-per-test", 0)])
def test_pytests_dry_runs_send_nothing(cluster, option, code):
    assert not cluster.grescheck("run", "-m", "smoke", option).expect(code).out.joinpath("run.json").exists()
    assert cluster.jobs("-t", "all") == {}


def test_checks_of_the_same_name_in_two_files_stay_apart(tmp_path):
    for name, claim in (("a", "job.ran"), ("b", "job.misspelt")):
        (tmp_path / f"test_{name}.py").write_text(OWN_CHECK.format(claim))
    done = grescheck("run", "test_a.py", "test_b.py", cwd=tmp_path).expect(3)
    assert [(each.id, each.verdict) for each in done.run.results[:2]] == [
        ("test_a.py::test_count[srun-one]", "pass"),
        ("test_b.py::test_count[srun-one]", "inconclusive"),
    ]
    assert "inconclusive: 1 x GrescheckError: AttributeError" in done.output


def test_it_does_not_run_without_assertions(tmp_path):
    assert "PYTHONOPTIMIZE" in grescheck("run", cwd=tmp_path, env={"PYTHONOPTIMIZE": "1"}).expect(4).output


def test_the_record_says_what_was_left_out(cluster):
    run = cluster.grescheck("run", "-m", "smoke", "--ignore-glob=*_per_gpu.py", "--sw").expect(0).run
    assert run.selection == {"-m": "smoke", "--ignore": "*_per_gpu.py", "--sw": "yes"}


@pytest.mark.parametrize("choice", ["site_checks", "installed/site_checks"], ids=["package", "folder"])
def test_a_sites_own_checks_run_together_with_ours(cluster, choice):
    package = cluster.folder / "installed/site_checks"
    (package / "gpu").mkdir(parents=True)
    (package / "__init__.py").write_text("WANTED = 1\n")
    (package / "test_counts.py").write_text("from . import WANTED" + OWN_CHECK.format("len(job.tasks) == WANTED"))
    (package / "gpu/test_mem_per_gpu.py").write_text(OWN_CHECK.format("job.refused"))
    (package / "conftest.py").write_text("import pytest\n@pytest.fixture\ndef wanted():\n    return 1\n")
    (package / "test_fixture.py").write_text("def test_count(wanted):\n    assert wanted == 1\n")
    selection = f"(test_count and not slurm_tests and not installed) or ({SMALL[1]} and srun)"
    path = f"{package.parent}:{ROOT / 'src'}"
    done = cluster.grescheck("run", f"--checks={choice}", "-k", selection, env={"PYTHONPATH": path})
    assert {each.id: each.verdict for each in done.expect(1).run.results[:-1]} == {
        "slurm_tests/test_mem_per_gpu.py::test_with_one_gpu[srun-123M]": "pass",
        "site_checks/gpu/test_mem_per_gpu.py::test_count[srun-one]": "fail",
        "site_checks/test_fixture.py::test_count": "pass",
        "site_checks/test_counts.py::test_count[srun-one]": "pass",
    }
    assert done.run.selection["--checks"] == "site_checks"
    assert "had a --checks" in cluster.grescheck("run", "--lf").expect(4).output


def test_a_package_beside_the_suite_is_selected_by_its_name(tmp_path):
    """As in an installed copy, where both lie in one folder."""
    for name in ("src", "slurm_tests", "config", "fixtures/clusters"):
        # Other tests write bytecode meanwhile, through files that come and go.
        shutil.copytree(ROOT / name, tmp_path / "suite" / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pytest.ini", "conftest.py"):
        shutil.copy(ROOT / name, tmp_path / "suite")
    (tmp_path / "ours").mkdir()
    (tmp_path / "ours/test_mine.py").write_text(OWN_CHECK.format("job.ran"))
    arguments = ("run", "--checks=ours", "-k", "ours", "--collect-only", "-q")
    done = grescheck(*arguments, cwd=tmp_path, env={"PYTHONPATH": str(tmp_path / "suite/src")}).expect(0)
    assert [line for line in done.output.splitlines() if "::" in line] == ["ours/test_mine.py::test_count[srun-one]"]


@pytest.mark.parametrize(("second", "says"), [("b", "put an __init__.py"), ("slurm_tests", "rename one slurm_tests")])
def test_checks_that_could_be_taken_for_others_are_refused(tmp_path, second, says):
    for name in ("a", second):
        (tmp_path / name).mkdir()
        (tmp_path / name / "helper.py").touch()
        (tmp_path / name / f"test_{name}.py").write_text(OWN_CHECK.format("job.ran"))
    assert says in grescheck("run", "--checks=a", f"--checks={second}", cwd=tmp_path).expect(4).output


def test_a_skipped_check_sends_no_job_and_a_mistaken_one_stops_no_other(cluster):
    checks = {
        "skipped": OWN_CHECK.replace("@cases", "import pytest\n@pytest.mark.skipif(True, reason='no')\n@cases"),
        "mistaken": OWN_CHECK.replace("gpus=1", "gpus=1, mem='1G'"),
        "sound": OWN_CHECK.replace("gpus=1", "gpus=2"),
    }
    for name, text in checks.items():
        (cluster.folder / f"test_{name}.py").write_text(text.format("job.ran"))
    done = cluster.grescheck("run", *(f"test_{name}.py" for name in checks)).expect(3)
    assert [each.verdict for each in done.run.results[:3]] == ["not applicable", "inconclusive", "pass"]
    assert ('Size("1G")' in done.output, len(cluster.jobs("-t", "all"))) == (True, 1)
