"""The list of known defects is checked as it loads, and each entry excuses its own result and no other."""

import gzip
import json

import pytest
from capture_defects import OF_JOBS, captured
from msgspec.structs import replace
from spoiling import SMALL_SPOILS, SPOILS
from support import RELEASED

from grescheck.defects.entries import explaining, parse_defects
from grescheck.defects.shipped import defect_list, known_defects
from grescheck.errors import UsageError
from grescheck.jobs.work import Work
from grescheck.model.evidence import Allocation, NodeGrant
from grescheck.model.gres import parse_gres
from grescheck.model.states import JobState
from grescheck.model.upgrade import Upgrade
from grescheck.results.record import Result, Verdict
from grescheck.results.verdicts import Assessor
from grescheck.rules.claims import BrokenClaims, Claim, Code
from grescheck.rules.judge import judge
from grescheck.rules.wording import WORDING, actual_in_words, expected_in_words
from grescheck.sandbox.layouts import load_layout

ENTRY = """
[[defects]]
id = "an-entry"
title = "Something"
manual = "srun(1) says otherwise."
first = "22.05"
when = ["gpus and not type_count"]
symptoms = [
    { rule = "admission.runs", code = "runs", actual = "refused", said = 'not available' },
    { rule = "gpus.total", code = "gres_count", actual = "total(installed_gpus)" },
]
reproducer = "srun --gpus=1"
workaround = "None."
"""
VALUE = ', actual = "total(installed_gpus)"'


@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [
        ("type_count", "typ_count", "there is no fact 'typ_count'; did you mean 'type_count'"),
        ("(installed_gpus)", "(instaled_gpus)", "did you mean 'installed_gpus'"),
        ("not type_count", "!type_count", "is not a formula"),
        ("not type_count", "gpus.real", "more than arithmetic"),
        ("admission.runs", "admission.run", "did you mean 'admission.runs'"),
        ('code = "runs"', 'code = "ran"', "code: Invalid enum value"),
        ("not available", "(", "missing \\)"),
        ("22.05", "22", "not a Slurm release"),
        ("srun(1) says otherwise.", "", "the manual's promise"),
        ("gpus and not type_count", "True", "a condition that names a fact"),
        (', code = "gres_count"', "", "needs the key `code`"),
        (VALUE, "", "does not say what the wrong result is"),
        (VALUE, ', least = "gpus"', "a `least` and a `most`"),
        (VALUE, ', least = "0", most = "999"', "follow from facts"),
        (VALUE, ', least = "gpus", most = "999"', "follow from facts"),
        ("'not available'", "''", "needs `said`"),
        ("'not available'", "'.+'", "needs `said`"),
    ],
)
def test_a_mistake_or_a_vague_entry_does_not_load(good, bad, message):
    assert len(parse_defects(ENTRY, "list").defects) == 1
    with pytest.raises(UsageError, match=message):
        parse_defects(ENTRY.replace(good, bad), "list")


CAPTURED = captured()


def verdict_of(job):
    return Assessor().assess(Result(id="x", verdict=Verdict.PASS), Work([job])).verdict


def wrong_values(job):
    """With the entry that explains each."""
    return {
        (each.claim.code, each.claim.node, str(each.claim.actual), explaining(known_defects(), each))
        for each in judge(job).violations
    }


def hides_the_spoil(job, spoilt):
    """A spoil can also happen to undo a defect, or to be the exact result of another one."""
    before, after = wrong_values(job), wrong_values(spoilt)
    entries, new_entries = ({each[-1] for each in values} for values in (before, after - before))
    return verdict_of(spoilt) is Verdict.KNOWN and (before == after or bool(new_entries & entries))


def test_every_reproducer_has_captured_evidence():
    wanted = [(defect.id, *each) for defect in OF_JOBS for each in defect.reproducers]
    assert [(each.defect, each.where, each.command) for each in CAPTURED] == wanted


@pytest.mark.parametrize("evidence", CAPTURED, ids=lambda each: each.defect)
def test_an_entry_excuses_its_evidence_and_no_spoilt_copy(evidence):
    job, [defect] = evidence.job, (each for each in known_defects() if each.id == evidence.defect)
    assert any(map(defect.explains, judge(job).violations))
    assert verdict_of(job) is Verdict.KNOWN

    spoilt = {name: each for name, spoil in SPOILS.items() if (each := spoil(job))}
    for name, spoil in SMALL_SPOILS.items():
        if (each := spoil(job)) and any("cpus" in code for code, *_ in wrong_values(each) - wrong_values(job)):
            spoilt[name] = each
    assert [name for name, each in spoilt.items() if hides_the_spoil(job, each)] == []
    assert Verdict.FAIL in map(verdict_of, spoilt.values())


@pytest.mark.parametrize("evidence", CAPTURED, ids=lambda each: each.defect)
def test_an_entry_holds_only_for_its_releases(evidence):
    [defect] = (each for each in known_defects() if each.id == evidence.defect)
    job = evidence.job
    earlier = type(job)(job.submission, job.requests, replace(job.cluster, version="19.05.1"), job.evidence)
    assert not any(explaining([defect], each) for each in judge(earlier).violations)


def test_every_id_in_a_released_run_is_accounted_for():
    names = [name for each in known_defects() for name in (each.id, *each.formerly)]
    names += [each.id for each in defect_list().withdrawn]
    runs = [json.loads(gzip.decompress(path.read_bytes())) for path in RELEASED.glob("*.json.gz")]
    assert {excuse["id"] for run in runs for excuse in run["excuses"]} <= set(names)
    assert len(names) == len(set(names))


def test_every_code_has_a_wording():
    assert set(WORDING) == set(Code)


def record(job_id, state, gres=None, memory=100):
    nodes = () if gres is None else (NodeGrant("n1", 1, memory, parse_gres(gres)),)
    return Allocation(job_id, JobState(state), "None", "gpu", 1, 1, 1, {"mem": f"{memory}M"}, {}, nodes)


def upgraded(version="20.11.4", typed=False, after=None, ends=None, **node):
    """Job 1 runs with a GPU, and job 2 waits."""
    cluster = replace(load_layout("mixed"), version=version)
    before = {1: record(1, "RUNNING", "gpu:1(IDX:0)"), 2: record(2, "PENDING")}
    last = {1: record(1, "COMPLETED"), 2: ends or record(2, "COMPLETED")}
    at_the_end = replace(cluster.node("n1"), **node)
    return Upgrade(cluster, cluster.partitions[0], typed, before, {**before, 1: after or before[1]}, last, at_the_end)


THE_LOSS = {"after": record(1, "RUNNING", ""), "ends": record(2, "PENDING"), "used_gres": "gpu:a100:1(IDX:0)"}


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ({}, Verdict.PASS),
        (THE_LOSS, Verdict.KNOWN),
        ({**THE_LOSS, "typed": True}, Verdict.FAIL),
        ({**THE_LOSS, "version": "22.05.8"}, Verdict.FAIL),
        ({**THE_LOSS, "after": None}, Verdict.FAIL),
        ({**THE_LOSS, "after": record(1, "RUNNING", "", memory=50)}, Verdict.FAIL),
        ({**THE_LOSS, "ends": record(2, "FAILED")}, Verdict.FAIL),
        ({**THE_LOSS, "used_memory": 100}, Verdict.FAIL),
        ({**THE_LOSS, "state": "idle+drain"}, Verdict.FAIL),
        ({"after": record(1, "RUNNING", "gpu:1(IDX:1)")}, Verdict.FAIL),
        ({"after": record(1, "PENDING")}, Verdict.FAIL),
        ({"ends": record(2, "COMPLETED", memory=200)}, Verdict.FAIL),
    ],
)
def test_the_upgrades_known_loss_excuses_nothing_else(changes, verdict):
    violations = list(judge(upgraded(**changes)).violations)
    assert Assessor().assess(Result(id="x", verdict=Verdict.PASS), Work(violations=violations)).verdict is verdict
    assert all(expected_in_words(each.claim) != actual_in_words(each.claim) for each in violations)


LOADED = Claim(
    False,
    ("gres/gpu:a100=2",),
    (),
    "",
    Code.STATED_VALUE,
    {"subject": "the loaded GrpTRES"},
    "Unknown option: GrpTRES=gres/gpu\n",
)


@pytest.mark.parametrize(
    ("claim", "version", "verdict"),
    [
        (LOADED, "24.11.5", Verdict.KNOWN),
        (LOADED, "26.05.0", Verdict.KNOWN),
        (LOADED, "26.05.1", Verdict.FAIL),
        (LOADED, "", Verdict.FAIL),
        (LOADED._replace(actual=("gres/gpu=2",)), "24.11.5", Verdict.FAIL),
        (LOADED._replace(said="Access denied"), "24.11.5", Verdict.FAIL),
        (LOADED._replace(about={"subject": "another value"}), "24.11.5", Verdict.FAIL),
        (LOADED._replace(code=Code.STATED), "24.11.5", Verdict.FAIL),
    ],
)
def test_an_entry_for_an_assertion_excuses_only_its_value(claim, version, verdict):
    work = Work(error=BrokenClaims([claim]), version=version)
    assert Assessor().assess(Result(id="x", verdict=Verdict.PASS), work).verdict is verdict
