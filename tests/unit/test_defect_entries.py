"""The list of known defects is checked as it loads, and matches values."""

import pytest
from msgspec.structs import replace

from grescheck.defects.entries import Symptom, parse_defects
from grescheck.defects.shipped import known_defects
from grescheck.errors import UsageError
from grescheck.jobs.work import Work
from grescheck.model.evidence import Allocation, NodeGrant
from grescheck.model.gres import parse_gres
from grescheck.model.states import JobState
from grescheck.model.upgrade import Upgrade
from grescheck.results.record import Result, Verdict
from grescheck.results.verdicts import Assessor
from grescheck.rules.claims import Claim, Code
from grescheck.rules.judge import Violation, judge
from grescheck.rules.registry import RULES
from grescheck.rules.wording import WORDING, actual_in_words, expected_in_words
from grescheck.sandbox.layouts import load_layout

ENTRY = """
[[defects]]
id = "an-entry"
title = "Something"
first = "22.05"
when = ["gpus|per_task", "!typed"]
symptoms = [{ rule = "admission.runs", code = "runs", actual = "refused", said = 'not available' }]
reproducer = "srun --gpus=1"
workaround = "None."
"""


@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [
        ("!typed", "!typd", "there is no fact 'typd'; did you mean 'typed'"),
        ("|per_task", "|", "there is no fact ''"),
        ("admission.runs", "admission.run", "did you mean 'admission.runs'"),
        ('code = "runs"', 'code = "ran"', "code: Invalid enum value"),
        ('"refused"', '"it was refused"', "no outcome or job state"),
        ("not available", "(", "missing \\)"),
        ("22.05", "22", "not a Slurm release"),
    ],
)
def test_a_mistake_in_an_entry_does_not_load(good, bad, message):
    assert len(parse_defects(ENTRY, "list")) == 1
    with pytest.raises(UsageError, match=message):
        parse_defects(ENTRY.replace(good, bad), "list")


@pytest.mark.parametrize(
    ("symptom", "matches"),
    [
        ({}, True),
        ({"code": Code.TASK_GPU_COUNT, "actual": 3}, True),
        ({"code": Code.TASKS_ON_GPU}, False),
        ({"actual": 0}, False),
        ({"least": 2, "most": 3}, True),
        ({"least": 4}, False),
        ({"most": 2}, False),
        ({"said": "^srun"}, True),
        ({"said": "sees"}, False),  # which is our own word for it
    ],
)
def test_a_symptom_matches_codes_values_and_slurms_words(symptom, matches):
    claim = Claim(False, 1, 3, "n1", Code.TASK_GPU_COUNT, said="srun: error")
    violation = Violation(RULES["devices.single"], claim, None, None)
    assert Symptom(rule="devices.single", **symptom).matches(violation) is matches
    assert not Symptom(rule="devices.own", **symptom).matches(violation)


def test_every_code_has_a_wording_and_every_defect_its_own_id():
    assert set(WORDING) == set(Code)
    assert len({defect.id for defect in known_defects()}) == len(known_defects())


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
