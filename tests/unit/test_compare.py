"""Run records, and what changed between two."""

import copy
import gzip
import json

import pytest
from msgspec.structs import replace
from support import RELEASED, ROOT

from grescheck.errors import UsageError
from grescheck.results import pages, record
from grescheck.results.compare import Kind, compare
from grescheck.results.granted import Granted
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


def mended(before, after, rule="r"):
    """A job with a known defect, and the same job once its rule is kept."""
    old, new = run_with(Verdict.KNOWN), run_with(Verdict.PASS)
    for run, behaviour in ((old, before), (new, after)):
        [result] = run.results
        job = replace(result.jobs[0], behaviour={"outcome": "ran", **behaviour})
        run.results = [replace(result, jobs=(job,), findings=tuple(replace(f, rule=rule) for f in result.findings))]
    [change] = compare(old, new).changes
    return change


SEEING = "{} task(s), each seeing {} GPU(s)".format
SEEING_ALL = "2 task(s), each seeing all of the job's GPUs on its node"


@pytest.mark.parametrize(
    ("key", "before", "after", "loss"),
    [
        ("outcome", "ran", "refused (fatal)", "is now refused"),
        ("outcome", "ran", "held", "no longer runs"),
        ("outcome", "stuck", "refused", ""),
        ("outcome", "refused", "ran", ""),
        ("GPUs", "10", "9", "gets fewer GPUs"),
        ("part 1: GPUs", "all of each node's", "2", "gets fewer GPUs"),
        ("GPUs", "1 or 2 per node", "2 per node", ""),
        ("CPUs", "4 more than its tasks and GPUs need", "as needed", "gets fewer CPUs"),
        ("CPUs", "3 fewer than its tasks and GPUs need", "as needed", ""),
        ("memory", "100M per GPU", "199/2M per GPU", "gets less memory"),
        ("memory", "all of each node's", "100M per GPU", "gets less memory"),
        ("memory", "100M per node", "100M per GPU", "may get less memory"),
        ("memory", "5000M per GPU, more than a node has", "5000M per GPU", ""),  # the same, on other nodes
        ("own step", SEEING(4, 1), SEEING(2, 1), "gets fewer tasks"),
        ("own step", SEEING_ALL, SEEING(2, 1), "gets fewer GPUs for a task"),
        ("own step", SEEING(2, 0), SEEING_ALL, ""),
        ("own step", "cannot start", SEEING(2, 1), ""),
        ("step 1 (--gpus=1)", SEEING(1, 2), "cannot start (fatal)", "has a step that no longer starts"),
        ("step 1 (--gpus=1)", f"{SEEING(1, 1)} and 4 CPU(s)", f"{SEEING(1, 1)} and 2 CPU(s)", "gets fewer CPUs"),
    ],
)
def test_what_takes_something_from_a_job_is_no_fix(key, before, after, loss):
    change = mended({key: before}, {key: after})
    assert (change.kind, change.losses) == ((Kind.DOCUMENTED_CHANGE, (loss,)) if loss else (Kind.FIX, ()))
    assert (f"the job {loss}" in change.details[0]) == bool(loss)
    assert "(s)" not in "".join(change.details)


def test_surplus_cpus_that_go_are_a_loss_even_where_no_task_ran():
    assert mended({"CPUs": "12"}, {"CPUs": "as needed"}, "cpus.no_surplus").losses == ("gets fewer CPUs",)
    assert mended({"CPUs": "1"}, {"CPUs": "as needed"}, "steps.own").kind is Kind.FIX


def test_released_records_tell_their_losses_and_equal_themselves(tmp_path):
    runs = {}
    for file in RELEASED.glob("*.json.gz"):
        (tmp_path / "run.json").write_bytes(gzip.decompress(file.read_bytes()))
        run = runs[file.name[:5]] = record.load(tmp_path)
        assert {change.kind for change in compare(run, run).changes} == {Kind.UNCHANGED}
    compared = compare(runs["24.11"], runs["22.05"])
    surplus = {each.kind for each in compared.changes if "surplus-cpus" in [excuse.id for excuse in each.excuses]}
    assert surplus == {Kind.DOCUMENTED_CHANGE}
    for form in ("text", "markdown", "html"):
        page = pages.comparison(compared, form)
        assert ("this fault is gone, but the job gets fewer CPUs" in page, "(s)" in page) == (True, False)


@pytest.mark.parametrize(
    ("request_", "placement", "details"),
    [
        ("srun --gpus=1 --nodelist=n2", "alike", ("1 CPU and 200M become 4 CPUs and 800M",)),
        ("srun --gpus=1 --nodelist=n2", "on a larger node", ()),
        ("srun --gpus=4 --nodelist=n1", "alike", ()),
    ],
)
def test_like_requests_are_compared_in_absolute_numbers(request_, placement, details):
    def run(request, placement, cpus):
        made = run_with(Verdict.PASS)
        granted = Granted(nodes=1, cpus=cpus, billing=cpus, memory=200 * cpus, placement=placement)
        [result] = made.results
        made.results = [replace(result, jobs=(replace(result.jobs[0], request=request, granted=(granted,)),))]
        return made

    [change] = compare(run("srun --gpus=1 --nodelist=n1", "alike", 1), run(request_, placement, 4)).changes
    assert (change.kind, change.details) == (Kind.DOCUMENTED_CHANGE if details else Kind.UNCHANGED, details)
