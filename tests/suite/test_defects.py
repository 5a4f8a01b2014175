"""The known defects show on just the releases listed, and excuse nothing else."""

from dataclasses import replace

import pytest
from capture_defects import OF_JOBS, reproduced
from support import CAN_ENFORCE, RELEASES, grescheck, judged_jobs, submission

from grescheck.defects.entries import explaining
from grescheck.defects.shipped import known_defects
from grescheck.jobs.work import Work
from grescheck.model.release import Release
from grescheck.results.record import Result, Verdict
from grescheck.results.verdicts import Assessor
from grescheck.rules import wording
from grescheck.rules.judge import judge

pytestmark = pytest.mark.xdist_group("waiting")


@pytest.mark.parametrize("release", RELEASES)
def test_each_entry_shows_where_it_says_whatever_our_wording(release, monkeypatch):
    in_range = [defect for defect in OF_JOBS if defect.is_in(Release.parse(release))]
    in_range = [
        defect for defect in in_range if CAN_ENFORCE or not defect.layout.startswith(("confined_slices", "enforcement"))
    ]
    jobs = list(reproduced([each for defect in in_range for each in defect.reproducers], release).values())
    violations = [violation for job in jobs for violation in judge(job).violations]
    stale = [each.id for each in in_range if not any(map(each.explains, violations))]
    unexplained = [
        (str(each.subject.submission), each.rule.id, each.claim) for each in violations if not explaining(OF_JOBS, each)
    ]
    assert (stale, unexplained) == ([], [])

    def outcomes():
        results = [Assessor().assess(Result(id="x", verdict=Verdict.PASS), Work([job])) for job in jobs]
        return [(each.verdict, {(finding.rule, finding.excused_by) for finding in each.findings}) for each in results]

    as_worded = outcomes()
    monkeypatch.setattr(wording, "WORDING", dict.fromkeys(wording.WORDING, wording.Wording("so", "otherwise")))
    assert outcomes() == as_worded


def test_an_entry_excuses_its_own_failure_and_no_other():
    [job] = judged_jobs({0: submission("srun --gpus=5 --cpus-per-gpu=2 --mem-per-gpu=100")}, "24.11").values()
    blank = Result(id="x.py::test_x[srun-y]", verdict=Verdict.PASS)

    def verdict(job, error=None, **options):
        return Assessor(**options).assess(blank, Work([job], error=error)).verdict

    assert verdict(job) is Verdict.KNOWN
    assert verdict(job, strict=True) is Verdict.FAIL
    assert verdict(job, AssertionError("something else")) is Verdict.FAIL
    assert verdict(replace(job, requests=(job.request.but(mem_per_gpu=101),))) is Verdict.FAIL


def test_strict_turns_known_into_fail(tmp_path):
    arguments = ("run", "--slurm=22.05", "-k", "srun-on_two_nodes and no_node_gives")
    assert "known" in grescheck(*arguments, cwd=tmp_path).expect(0).verdicts().values()
    assert "fail" in grescheck(*arguments, "--strict", cwd=tmp_path).expect(1).verdicts().values()


ASSERTIONS_ON_EVERY_CHANGE = {("22.05", "limits"), ("24.11", "affinity")}


@pytest.mark.parametrize(
    ("release", "layout"),
    [
        pytest.param(*pair, marks=() if pair in ASSERTIONS_ON_EVERY_CHANGE else pytest.mark.exhaustive)
        for pair in (*((each, "limits") for each in RELEASES), ("24.11", "affinity"), ("26.05", "affinity"))
    ],
)
def test_each_entry_for_an_assertion_shows_where_it_says(tmp_path, release, layout):
    entries = [each for each in known_defects() if each.is_of_an_assertion]
    assert {each.layout for each in entries} == {"limits", "affinity"}
    entries = [each for each in entries if each.layout == layout]
    names = " or ".join(each.reproducer.split()[-1] for each in entries)
    run = grescheck("run", "--layout", layout, "-k", names, cwd=tmp_path, release=release).expect(0).run
    shown = {finding.excused_by for result in run.results for finding in result.findings}
    assert shown == {each.id for each in entries if each.is_in(run.cluster.version)}
