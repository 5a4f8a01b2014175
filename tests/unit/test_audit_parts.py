"""The audit's decisions that need no daemon."""

import dataclasses
import datetime
import subprocess

import pytest
from support import GRESCHECK, RELEASES_RUN, ROOT
from test_snapshots import LEAKED_MEMORY, NODES, snapshot

from grescheck.commands.audit import parse_since
from grescheck.commands.explain import job_name
from grescheck.errors import GrescheckError, UsageError
from grescheck.model.snapshot import Listing
from grescheck.model.states import JobState
from grescheck.results.reasons import in_plain_words
from grescheck.slurm import control
from grescheck.slurm.asked import recorded
from grescheck.slurm.client import Client
from grescheck.slurm.jobrecord import parse_job
from grescheck.slurm.read_only import only_reads, read_only
from grescheck.workflows import audited_nodes

SENDS_OR_CHANGES = """sbatch x; srun true; salloc; scancel 1; sh -c squeue; /bin/scontrol show job; scontrol
scontrol update JobId=1 Comment=show; scontrol --all suspend 1; scontrol reconfigure show; scontrol -M show delete
scontrol --clusters show requeue 1; scontrol sh job; sacctmgr --immediate show qos; sacctmgr delete user show"""


@pytest.mark.parametrize("command", ["", *SENDS_OR_CHANGES.replace("\n", ";").split(";")])
def test_the_client_cannot_send_or_change(command):
    client = dataclasses.replace(read_only(Client(prefix=("true",))), timeout=5)  # as a connection copies it
    for way in (lambda: client.run(*command.split()), lambda: client.command(command.split())):
        with pytest.raises(GrescheckError, match="only reads"):
            way()


def test_the_client_can_ask_and_control_cannot_use_it():
    asking = ("squeue --all", "sacct -j1", "scontrol --all --details show jobs", "sacctmgr --parsable2 show qos")
    assert all(only_reads(each.split()) for each in asking)
    with pytest.raises(GrescheckError, match="only reads"):
        control.cancel(read_only(Client(prefix=("true",))), [1])


@pytest.mark.parametrize("release", RELEASES_RUN)
def test_each_release_gives_the_same_request(release):
    text = (ROOT / f"fixtures/captured/{release}/job-per_task.txt").read_text()
    asked = recorded(parse_job(text), text).asked
    assert (asked.request.ntasks, asked.request.gpus_per_task, asked.request.exclusive) == (2, "1", False)
    assert (asked.mem_per_gpu, asked.mem_per_gpu_is_default, asked.cpu_options) == (1024, False, ())


def memory_verdict(monkeypatch, first, *later):
    """Of n1, with the number of further readings."""
    monkeypatch.setattr(audited_nodes.time, "sleep", lambda _: None)
    unread = list(later)
    found = audited_nodes.judge_nodes(first, NODES, (), lambda _: unread.pop(0), lambda _: None)["n1"]
    rule = "cluster.memory_adds_up"
    kinds = {"pass": found.kept, "fail": [each.rule.id for each in found.violations], "open": found.not_judged}
    return [kind for kind, rules in kinds.items() if rule in rules], bool(found.undecided), len(later) - len(unread)


def test_a_node_is_read_again_until_it_is_settled(monkeypatch):
    healthy, leaking = snapshot(), snapshot(**LEAKED_MEMORY)

    def beside(taken, number, state=JobState.COMPLETED):
        return dataclasses.replace(taken, queue=(*taken.queue, Listing(100 + number, state, ("n1",))))

    assert memory_verdict(monkeypatch, healthy) == (["pass"], False, 0)
    assert memory_verdict(monkeypatch, leaking, healthy) == (["pass"], False, 1)
    assert memory_verdict(monkeypatch, leaking, leaking) == (["fail"], False, 1)
    # A job that starts while we read could hold what looks like a leak, and must not hide one.
    assert memory_verdict(monkeypatch, beside(leaking, 0, JobState.RUNNING), leaking, leaking) == (["fail"], False, 2)
    assert memory_verdict(monkeypatch, *(beside(leaking, at) for at in range(9))) == (["open"], True, 4)
    assert memory_verdict(monkeypatch, *(beside(leaking, at, JobState.RUNNING) for at in range(9))) == (
        ["open"],
        False,
        2,
    )


def test_times_as_people_type_them():
    now = datetime.datetime(2026, 12, 10, 12).timestamp()
    hours = {
        "24h": 24,
        " 2D ": 48,
        "now-3hours": 3,
        "today": 12,
        "Yesterday": 36,
        "2026-12-10": 12,
        "2026-12-10 08:00": 4,
    }
    assert {text: (now - parse_since(text, now)) / 3600 for text in hours} == hours
    assert parse_since("1970-01-02T00:00Z", now) == 86400
    for text in ("", "7", "soon", "2026-13-01", "2027-01-01", "-1d"):
        with pytest.raises(UsageError, match="--since"):
            parse_since(text, now)


def test_job_ids_as_people_type_them():
    assert [job_name(each) for each in (" 12 ", "12_4", "12+1", "12.batch", "12_4.0")] == [
        "12",
        "12_4",
        "12+1",
        "12",
        "12_4",
    ]
    for text in ("", "0", "abc", "1,2", "12_[1-3]", "--all", "9" * 11, "4294967295"):
        with pytest.raises(UsageError, match="not a job id"):
            job_name(text)


@pytest.mark.parametrize(
    ("reason", "words", "stays"),
    [
        ("Dependency", "another job", False),
        ("DependencyNeverSatisfied", "did not end as it requires", True),
        ("ReqNodeNotAvail,_UnavailableNodes:n1", "down, drained or reserved", False),
        ("QOSMaxGRESPerJob", "more than its QOS allows one job, in GPUs", True),
        ("QOSMaxGRESPerUser", "its QOS sets for its user", False),
        ("AssocGrpCPUMinutesLimit", "minutes of CPUs that its association", False),
        ("QOSMinGRES", "less than its QOS demands", True),
        ("SomethingNew", "does not know", False),
    ],
)
def test_reasons_in_plain_words(reason, words, stays):
    said, is_lasting = in_plain_words(reason)
    assert (words in said, is_lasting) == (True, stays)


def test_an_audit_and_a_run_keep_to_their_own_checks(tmp_path):
    def said(*words):
        done = subprocess.run([*GRESCHECK, *words, "--target=sandbox"], cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    assert "audit" not in said("run", "--collect-only", "-q")[1].replace(str(ROOT), "")
    for option in ("--payload=true", str(ROOT / "slurm_tests/test_counts.py")):
        code, output = said("audit", "--collect-only", option)
        assert (code, "grescheck run" in output) == (4, True)
