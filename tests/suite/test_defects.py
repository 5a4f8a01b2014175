"""The known defects show on just the releases listed, and excuse nothing else."""

from collections import defaultdict
from dataclasses import replace

import pytest
from support import RELEASES, grescheck, judged_jobs, submission

from grescheck.defects.entries import explaining
from grescheck.defects.shipped import known_defects
from grescheck.jobs.work import Work
from grescheck.model.release import Release
from grescheck.results.record import Result, Verdict
from grescheck.results.verdicts import Assessor
from grescheck.rules import wording
from grescheck.rules.judge import judge


@pytest.mark.parametrize("release", RELEASES)
def test_each_entry_shows_where_it_says_whatever_our_wording(release, monkeypatch):
    # The upgrade's entry has its own test.
    defects = [defect for defect in known_defects() if not defect.reproducer.startswith("grescheck upgrade")]
    by_layout = defaultdict(dict)
    for defect in defects:
        for layout, command in defect.reproducers:
            by_layout[layout][command] = submission(command)
    jobs = [job for layout, each in by_layout.items() for job in judged_jobs(each, release, layout).values()]
    violations = [violation for job in jobs for violation in judge(job).violations]
    stale = [
        each.id for each in defects if each.is_in(Release.parse(release)) and not any(map(each.explains, violations))
    ]
    unexplained = [
        (str(each.subject.submission), each.rule.id, each.claim) for each in violations if not explaining(defects, each)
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
