"""What other people's jobs explain in a comparison, and what they do not."""

import pytest
from msgspec.structs import replace
from past_runs import FINDING, released_run, sweep, with_nodes

from grescheck.jobs.others import waits_its_turn
from grescheck.plugin.recorder import _merged
from grescheck.results import pages
from grescheck.results.audit_record import AUDIT_FILE
from grescheck.results.compare import Kind, compare
from grescheck.results.record import Verdict
from grescheck.results.text import coverage_gaps

FULL = with_nodes(released_run(), 2, 2)
PASSED = next(each for each in FULL.results if each.verdict is Verdict.PASS and each.jobs)
OLD = replace(FULL, results=[PASSED])
KNOWN = replace(PASSED, verdict=Verdict.KNOWN, findings=(replace(FINDING, excused_by="some-defect"),))
FAILED = replace(PASSED, verdict=Verdict.FAIL, findings=(FINDING,))


def busy(run, **changes):
    nodes = tuple(replace(node, used_cpus=1) for node in run.cluster.nodes)
    return replace(run, cluster=replace(run.cluster, nodes=nodes, **changes))


def drained(run):
    first, *rest = run.cluster.nodes
    return replace(run, cluster=replace(run.cluster, nodes=(replace(first, state="drain"), *rest)))


def unjudged(verdict, cause):
    return replace(PASSED, verdict=verdict, cause=cause, jobs=())


@pytest.mark.parametrize(
    ("run", "result", "code"),
    [
        (busy(OLD), unjudged(Verdict.INCONCLUSIVE, "other_jobs"), 10),
        (busy(OLD), unjudged(Verdict.NOT_APPLICABLE, "other_jobs"), 10),
        (busy(OLD), unjudged(Verdict.INCONCLUSIVE, "queue_timeout"), 1),
        (busy(OLD), unjudged(Verdict.INCONCLUSIVE, "nodes_unavailable"), 1),
        (busy(OLD), unjudged(Verdict.NOT_APPLICABLE, ""), 1),
        (busy(OLD), FAILED, 1),
        (busy(OLD), KNOWN, 10),
        (drained(busy(OLD)), KNOWN, 10),
        (OLD, KNOWN, 1),
        (busy(OLD, version="25.05.3"), KNOWN, 1),
        (busy(OLD), replace(KNOWN, findings=(replace(FINDING, excused_by="waiver-1"),)), 1),
    ],
)
def test_a_check_that_passed_before(run, result, code):
    compared = compare(OLD, replace(run, results=[result]))
    assert compared.exit_code == code
    for form in ("text", "markdown", "html", "json"):
        assert ("lost only to occupancy" in pages.comparison(compared, form)) == (code == 10)


def test_a_sweep_that_was_kept_out():
    whole, kept_out = sweep(FULL, {"n1": [0, 1], "n2": [0, 1]}), sweep(FULL, {"n1": [0]})
    released = replace(whole, coverage=[replace(node, details=()) for node in whole.coverage])
    for old in (whole, released):
        assert compare(old, kept_out).exit_code == 10
        assert compare(old, sweep(with_nodes(FULL, 2, 1), {})).exit_code == 1  # a GPU is gone as well
        assert compare(old, sweep(FULL, {}, {"n1": [0]})).exit_code == 1
        assert compare(replace(old, selection={"--payload": "yes"}), kept_out).exit_code == 1


@pytest.mark.parametrize(
    ("new", "kind"),
    [(KNOWN, Kind.UNCHANGED), (unjudged(Verdict.NOT_APPLICABLE, ""), Kind.UNCHANGED), (FAILED, Kind.REGRESSION)],
)
def test_two_audits_judge_different_jobs(new, kind):
    old, new = (replace(OLD, results=[replace(each, id=f"{AUDIT_FILE}::test_nodes[x]")]) for each in (PASSED, new))
    assert [change.kind for change in compare(old, new).changes] == [kind]


def test_rounds_that_differ_by_other_jobs_are_no_failure():
    beside_others = replace(KNOWN, jobs=(replace(KNOWN.jobs[0], others=("a holder",)),))
    assert _merged([PASSED, beside_others], is_shared=True).verdict is Verdict.KNOWN
    assert _merged([PASSED, KNOWN], is_shared=True).verdict is Verdict.FAIL
    assert _merged([PASSED, beside_others], is_shared=False).verdict is Verdict.FAIL


def test_which_pending_reasons_other_jobs_can_cause():
    theirs = [
        "Resources",
        "Priority",
        "QOSGrpGRES",
        "AssocGrpCpuLimit",
        "ReqNodeNotAvail, May be reserved for other job",
    ]
    not_theirs = ["BeginTime", "Reservation", "ReqNodeNotAvail, Reserved for maintenance", "QOSMaxGRESPerJob", "Prolog"]
    assert list(filter(waits_its_turn, theirs + not_theirs)) == theirs


def test_a_crowd_of_busy_nodes_does_not_hide_a_failure():
    run = sweep(with_nodes(FULL, 100, 2), {}, {"n50": [1]})
    first, second = coverage_gaps(run).items()
    assert (first, second[1], "198 GPUs remain unproven" in second[0]) == (("GPU 1 failed", "n50"), "99 nodes", True)
