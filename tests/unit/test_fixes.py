"""Where a fix in Slurm ends a known defect, and what an upgrade therefore mends."""

import pytest
from msgspec.structs import replace

from grescheck.defects.hazards import hazard
from grescheck.model.request import Request
from grescheck.results.mended import fixes_between, mended_between, mended_in_runs
from grescheck.results.record import Finding, Result, Run, Verdict
from grescheck.sandbox.layouts import load_layout

DEFECT, FIX = "step-without-gres-refused", "23.02.5-step-gres-none"


@pytest.mark.parametrize(
    ("old", "new", "is_mended"),
    [
        ("22.05.8", "23.02.4", False),
        ("22.05.8", "23.02.5", True),
        ("23.02.4", "23.02", True),
        ("23.02.4", "23.02.10", True),
        ("23.02.5", "26.05", False),
        ("26.05", "22.05", False),
    ],
)
def test_a_defect_ends_at_the_patch_level_of_its_fix(old, new, is_mended):
    assert (DEFECT in [each.id for each in mended_between(old, new)]) == is_mended
    assert (FIX in [each.id for each in fixes_between(old, new)]) == is_mended


def run_of(version, verdict, excused_by=""):
    finding = Finding(rule="steps.start", promise="", expected="", actual="", excused_by=excused_by)
    result = Result(id="x.py::test_x", verdict=verdict, findings=() if verdict is Verdict.PASS else (finding,))
    cluster = replace(load_layout("mixed"), version=version)
    return Run(grescheck="0", started="", target="", sandbox=True, cluster=cluster, results=[result])


def test_runs_show_only_the_sites_own_defects_as_mended():
    old = run_of("22.05.8", Verdict.KNOWN, DEFECT)
    [mended] = mended_in_runs(old, run_of("24.11.5", Verdict.PASS))
    assert (mended.defect.id, mended.passing) == (DEFECT, ("x.py::test_x",))
    assert "fixed in 23.02.5" in str(mended)
    assert mended_in_runs(old, run_of("24.11.5", Verdict.FAIL)) == []
    assert mended_in_runs(old, run_of("23.02.4", Verdict.PASS)) == []


@pytest.mark.parametrize(
    ("request_", "versions"),
    [
        (Request(gres="shard:1", exclusive=True), ["23.11.4", "23.11.6"]),
        (Request(ntasks=2, tres_per_task="gres:shard:1"), ["23.02.1"]),
    ],
)
def test_shards_are_kept_from_the_versions_that_they_harm(request_, versions):
    cluster, every = load_layout("shards"), ["23.02.1", "23.02.2", "23.11.3", "23.11.4", "23.11.6", "23.11.7"]
    assert [each for each in every if hazard(request_, replace(cluster, version=each))] == versions
