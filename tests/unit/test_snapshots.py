"""The snapshot rules hold on real output, and each breaks once that is spoilt in the way that it guards against.

Each capture has a suspended job on n[1-2], a running one on n1, shards on n2, a completing job on n3 and a held one.
"""

import dataclasses
import re

import pytest
from msgspec.structs import replace
from support import RELEASES, ROOT

from grescheck.jobs import bookkeeping
from grescheck.model.cluster import Cluster
from grescheck.model.snapshot import Listing, Snapshot
from grescheck.model.states import JobState
from grescheck.rules.claims import Code
from grescheck.rules.judge import all_rules, judge
from grescheck.rules.wording import actual_in_words, expected_in_words
from grescheck.slurm import discovery, queue
from grescheck.slurm.snapshot import jobs_with_nodes

NODES = {"n1", "n2", "n3"}


def snapshot(release="24.11", sees_all_jobs=True, partition=None, **spoilt):
    """Each of `spoilt` (nodes, jobs, queue) is a pattern, and what replaces its first match."""
    folder = ROOT / "fixtures/captured" / release
    texts = {name: (folder / f"snapshot-{name}.txt").read_text() for name in ("nodes", "jobs", "queue")}
    for name, (pattern, replacement) in spoilt.items():
        texts[name], count = re.subn(pattern, replacement, texts[name], count=1, flags=re.DOTALL)
        assert count
    nodes, listings = discovery.parse_nodes(texts["nodes"]), tuple(map(queue.parse_listing, texts["queue"].split()))
    partitions = discovery.parse_partitions((folder / "partitions.txt").read_text())
    cluster = Cluster(nodes=nodes, partitions=tuple(replace(each, **partition or {}) for each in partitions))
    return Snapshot(cluster, nodes, jobs_with_nodes(texts["jobs"], listings), sees_all_jobs, listings)


def broken(taken):
    return {(each.rule.id, each.claim.code, each.claim.node) for each in judge(taken).violations}


@pytest.mark.parametrize("release", RELEASES)
def test_a_healthy_cluster_keeps_every_rule(release):
    taken = snapshot(release)
    assert list(judge(taken).kept) == [rule for rule in all_rules() if rule.judges is Snapshot]
    assert all(map(taken.knows_all_jobs_on, NODES))


@pytest.mark.parametrize("release", RELEASES)
def test_suspended_and_completing_jobs_are_read_in_full(release):
    jobs = {job.state: job for job in snapshot(release).jobs}
    suspended, completing = jobs[JobState.SUSPENDED], jobs[JobState.COMPLETING]
    assert [(node.name, node.gpu_indexes, node.memory) for node in suspended.nodes] == [
        ("n1", (0, 1), 300),
        ("n2", (0, 1), 300),
    ]
    assert [(node.name, node.cpu_ids, node.memory) for node in completing.nodes] == [("n3", (0, 1), 700)]
    assert (suspended.was_suspended, completing.was_suspended) == (True, False)


SHARDS_ON_A_HELD_GPU = {"jobs": (r"\(0/4,0/4,2/4,0/4\)", "(2/4,0/4,0/4,0/4)")}
TWO_ON_A_CORE = {"jobs": (r"Nodes=n2 (CPU_IDs=2-3)", r"Nodes=n1 \1"), "queue": (r"RUNNING\|<n2>", "RUNNING|<n1>")}
LEAKED_MEMORY = {"nodes": ("AllocMem=800", "AllocMem=801")}
SPOILT = [
    ("gpu_held_once", Code.JOBS_ON_GPU, "n1", {"jobs": (r"v100:1\(IDX:2\)", "v100:1(IDX:1)")}),
    ("gpu_held_once", Code.JOBS_ON_GPU, "n2", SHARDS_ON_A_HELD_GPU),
    ("core_held_once", Code.JOBS_ON_CORE, "n1", TWO_ON_A_CORE),
    ("gres_adds_up", Code.BOOKED_GRES, "n1", {"nodes": (r"v100:1\(IDX:2\)", "v100:2(IDX:2-3)")}),
    ("gres_adds_up", Code.BOOKED_GRES, "n1", {"nodes": (r"a100:2\(IDX:0-1\)", "a100:0(IDX:N/A)")}),
    ("gres_adds_up", Code.BOOKED_GRES, "n2", {"nodes": (r"shard:a100:2\(", "shard:a100:3(")}),
    ("gres_adds_up", Code.BOOKED_GRES, "n3", {"nodes": (r"(NodeName=n3.*)v100:0\(IDX:N/A\)", r"\1v100:1(IDX:0)")}),
    ("gres_adds_up", Code.BOOKED_INDEXES, "n1", {"nodes": (r"v100:1\(IDX:2\)", "v100:1(IDX:3)")}),
    ("gres_adds_up", Code.BOOKED_GRES, "n1", {"jobs": (r"a100:0\(IDX:\),gpu:v100:1\(IDX:2\)", "a100:1(IDX:2)")}),
    ("gres_adds_up", Code.BOOKED_GRES, "n1", {"nodes": (r"v100:1\(IDX:2\)", f"v100:{2**64 - 1}(IDX:2)")}),
    ("gres_adds_up", Code.BOOKED_INDEXES, "n3", {"nodes": (r"(NodeName=n3.*)v100:0\(IDX:N/A\)", r"\1v100:0(IDX:1)")}),
    ("gres_adds_up", Code.BOOKED_SHARES, "n2", {"nodes": (r"2/4,0/4\)", "1/4,1/4)")}),
    ("within_capacity", Code.CORE_CAPACITY, "n1", {"jobs": ("CPU_IDs=2-5", "CPU_IDs=16-19")}),
    ("memory_adds_up", Code.BOOKED_MEMORY, "n1", LEAKED_MEMORY),
    ("memory_adds_up", Code.BOOKED_MEMORY, "n1", {"nodes": ("AllocMem=800", "AllocMem=500")}),
    ("cpus_add_up", Code.BOOKED_CPUS, "n1", {"nodes": ("CPUAlloc=4", "CPUAlloc=6")}),
    ("cpus_add_up", Code.BOOKED_CPUS, "n1", {"nodes": ("CPUAlloc=4", "CPUAlloc=2")}),
    ("within_capacity", Code.MEMORY_CAPACITY, "n1", {"nodes": ("RealMemory=16000", "RealMemory=799")}),
    ("within_capacity", Code.GRES_CAPACITY, "n1", {"nodes": (r"Gres=gpu:a100:2,gpu:v100:2", "Gres=gpu:a100:2")}),
    ("within_capacity", Code.INDEX_CAPACITY, "n1", {"jobs": (r"v100:1\(IDX:2\)", "v100:1(IDX:4)")}),
    ("within_capacity", Code.CPU_CAPACITY, "n1", {"nodes": ("CPUAlloc=4", "CPUAlloc=17")}),
]


@pytest.mark.parametrize(("rule", "code", "node", "spoilt"), SPOILT)
def test_a_spoilt_snapshot_breaks_its_rule(rule, code, node, spoilt):
    taken = snapshot(**spoilt)
    assert (f"cluster.{rule}", code, node) in broken(taken)
    assert all(expected_in_words(each.claim) != actual_in_words(each.claim) for each in judge(taken).violations)


def test_every_snapshot_rule_is_seen_to_break():
    assert {f"cluster.{row[0]}" for row in SPOILT} == {rule.id for rule in all_rules() if rule.judges is Snapshot}


@pytest.mark.parametrize("sharing", [{"over_subscribe": "force:2"}, {"over_subscribe": "yes:4"}])
def test_configured_sharing_covers_cores_and_never_gpus(sharing):
    assert "cluster.core_held_once" not in [rule for rule, *_ in broken(snapshot(partition=sharing, **TWO_ON_A_CORE))]
    assert ("cluster.gpu_held_once", Code.JOBS_ON_GPU, "n2") in broken(
        snapshot(partition=sharing, **SHARDS_ON_A_HELD_GPU)
    )


def test_where_jobs_may_be_hidden_a_node_may_book_more_but_never_less():
    assert broken(snapshot(sees_all_jobs=False, **LEAKED_MEMORY)) == set()
    assert broken(snapshot(sees_all_jobs=False, nodes=("AllocMem=800", "AllocMem=799"))) != set()


def test_a_record_that_cannot_be_read_is_no_leak():
    taken = snapshot(jobs=("Mem=500", "Mem=lots"))
    assert (broken(taken), taken.knows_all_jobs_on("n1"), taken.knows_all_jobs_on("n2")) == (set(), False, True)


@pytest.mark.parametrize("job_id", [2, 5, 99], ids=["running", "pending", "unknown"])
def test_a_comment_that_imitates_a_record_raises_no_alarm(job_id):
    forged = snapshot(jobs=(r"JobId=2 (.*?\n\n)", rf"\g<0>JobId={job_id} \1"))
    assert broken(forged) == set()


def examined(*readings):
    found = bookkeeping.examine(NODES, iter(readings).__next__, pause=lambda _: None)
    return [[each.claim.node for each in violations] for violations in (found.confirmed, found.unconfirmed)]


def test_a_fault_counts_only_if_two_readings_agree_and_no_job_came_between():
    healthy, leaking = snapshot(), snapshot(**LEAKED_MEMORY)
    busy = [
        dataclasses.replace(leaking, queue=(*leaking.queue, Listing(100 + number, JobState.COMPLETED, ("n1",))))
        for number in range(5)
    ]
    assert examined(healthy) == examined(leaking, healthy) == [[], []]
    assert examined(leaking, leaking) == examined(busy[0], busy[1], busy[1]) == [["n1"], []]
    assert examined(*busy) == [[], ["n1"]]
    assert examined(snapshot(nodes=("AllocMem=800", "AllocMem=802")), *busy) == [[], []]


def test_a_fault_is_the_same_only_if_it_has_the_same_extent():
    [leak], [worse] = (judge(snapshot(nodes=("AllocMem=800", f"AllocMem={size}"))).violations for size in (801, 802))
    [beside_less] = judge(snapshot(nodes=("AllocMem=800", "AllocMem=701"), jobs=("Mem=500", "Mem=400"))).violations
    assert [bookkeeping.is_among(each, [leak]) for each in (beside_less, worse)] == [True, False]
