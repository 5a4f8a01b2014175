"""Run records, and what changed between two."""

import copy
import json

import pytest
from msgspec.structs import replace
from support import ROOT

from grescheck.errors import UsageError
from grescheck.results import pages, record
from grescheck.results.compare import Kind, compare
from grescheck.results.record import Finding, Verdict

FORMAT_1 = ROOT / "fixtures/records/format-1.json"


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
    finding = Finding(rule="r", promise="p", expected="<i>1</i>", actual="2")
    broken = (finding,) if verdict in (Verdict.FAIL, Verdict.KNOWN) else ()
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
