"""Which earlier proofs count for a GPU that other jobs hold now."""

import pytest
from msgspec.structs import replace
from past_runs import days_ago, gpu, released_run, store, sweep, with_nodes

from grescheck.model.duration import parse_duration
from grescheck.model.site import parse_site
from grescheck.results.proven_within import ProvenWithin, payload_digest
from grescheck.results.record import EarlierProof, Verdict

RUN = with_nodes(released_run(), 2, 2)
BOTH = sweep(RUN, {"n1": [0, 1]})
BURN = payload_digest("./burn")


def tonight(folder, *runs, site=None, **given):
    for at, run in enumerate(runs):
        store(folder / f"earlier-{at}", run)
    return ProvenWithin(replace(RUN, selection={"--proven-within": "7d"}, **given), RUN.cluster, site, folder)


def counted(proofs, now=None):
    now = now or sweep(RUN, {})
    node, result = proofs.completed(now.coverage[0], now.results[0])
    assert (result.verdict is Verdict.PASS) == node.is_complete
    return [each.gpu.index for each in node.earlier]


def with_first_node(run, **changes):
    return replace(run, coverage=[replace(run.coverage[0], **changes), *run.coverage[1:]])


def on(run, **changes):
    return replace(run, cluster=replace(run.cluster, **changes))


LATER = {
    "a run that was kept out": (sweep(RUN, {}), [0, 1]),
    "a failure": (sweep(RUN, {}, {"n1": [1]}), [0]),
    "a failure in a run that was killed": (replace(sweep(RUN, {}, {"n1": [1]}), finished=False), [0]),
    "a failure under a payload": (replace(sweep(RUN, {}, {"n1": [1]}), payload_digest=BURN), [0]),
    "a failure of the whole job": (with_first_node(sweep(RUN, {}, {"n1": [1]}), failed=(), details=()), []),
    "a failure on another cluster": (on(sweep(RUN, {}, {"n1": [1]}), name="beta"), [0, 1]),
    "an undecided GPU": (with_first_node(sweep(RUN, {"n1": [1]}), proven=()), [0]),
    "a replaced neighbour": (with_first_node(sweep(RUN, {"n1": [1]}), details=(gpu("n1", 1, "GPU-new"),)), [1]),
    "other GPUs in the node": (with_nodes(sweep(RUN, {}), 2, 1), []),
    "its move to another node": (
        replace(
            sweep(RUN, {"n2": [0]}),
            coverage=[replace(BOTH.coverage[0], name="n2", proven=(0,), details=(replace(gpu("n1", 0), node="n2"),))],
        ),
        [1],
    ),
}


@pytest.mark.parametrize("name", LATER)
def test_what_comes_after_a_proof(tmp_path, name):
    later, left = LATER[name]
    assert counted(tonight(tmp_path, days_ago(BOTH, 3), days_ago(later, 2))) == left


@pytest.mark.parametrize(
    ("run", "indexes"),
    [
        (days_ago(BOTH, 6.9), [0, 1]),
        (days_ago(with_first_node(BOTH, details=()), 1), [0, 1]),  # as the first release wrote it
        (days_ago(replace(BOTH, payload_digest=BURN), 1), [0, 1]),
        (days_ago(BOTH, 7.1), []),
        (days_ago(BOTH, -0.1), []),
        (days_ago(replace(BOTH, sandbox=True), 1), []),
        (days_ago(on(BOTH, name="beta"), 1), []),
        (days_ago(with_first_node(sweep(RUN, {}), earlier=(EarlierProof(started="", gpu=gpu("n1", 0)),)), 1), []),
    ],
)
def test_which_runs_prove(tmp_path, run, indexes):
    assert counted(tonight(tmp_path, run)) == indexes


def test_a_new_proof_mends_a_failure_unless_the_runs_overlap(tmp_path):
    failed = days_ago(sweep(RUN, {}, {"n1": [1]}), 3)
    assert counted(tonight(tmp_path / "a", failed, days_ago(BOTH, 2))) == [0, 1]
    assert counted(tonight(tmp_path / "b", replace(failed, seconds=2 * 86400), days_ago(BOTH, 2))) == [0]
    assert counted(tonight(tmp_path / "c", days_ago(failed, -5), days_ago(BOTH, 2))) == [0]


@pytest.mark.parametrize(("command", "indexes"), [("./burn", [0, 1]), ("true", []), (None, [])])
def test_only_the_same_payload_counts(tmp_path, command, indexes):
    run = replace(BOTH, payload_digest=payload_digest(command)) if command else BOTH
    assert counted(tonight(tmp_path, days_ago(run, 2), days_ago(BOTH, 1), payload_digest=BURN)) == indexes


def test_a_gpu_that_is_replaced_tonight_or_in_the_site_file(tmp_path):
    proofs, one = tonight(tmp_path, days_ago(BOTH, 1)), sweep(RUN, {"n1": [1]})
    assert counted(proofs, one) == [0]
    assert counted(proofs, with_first_node(one, details=(gpu("n1", 1, "GPU-new"),))) == []
    assert counted(tonight(tmp_path, site=declaring(gpu("n1", 0).uuid, gpu("n1", 1).uuid))) == [0, 1]
    assert counted(tonight(tmp_path, site=declaring(gpu("n1", 0).uuid, gpu("n2", 1).uuid))) == [0]


def declaring(*uuids):
    gpus = "".join(f'[[gpus]]\nnode = "n1"\nindex = {at}\nuuid = "{uuid}"\n' for at, uuid in enumerate(uuids))
    nodes = '[[nodes]]\nname = "n[1-2]"\ncores_per_socket = 4\nmemory = 9\ngres = "gpu:a100:2"\n'
    return parse_site(f'{nodes}[[partitions]]\nname = "gpu"\n{gpus}', "site.toml")


def test_the_oldest_proof_comes_first_and_bad_files_are_named(tmp_path):
    (tmp_path / "run.json").write_text("{")
    proofs = tonight(tmp_path, days_ago(BOTH, 20), days_ago(sweep(RUN, {"n2": [0, 1]}), 30), days_ago(BOTH, -1))
    assert sorted(["n1", "n2", "new"], key=proofs.last_proven) == ["new", "n2", "n1"]
    assert ["truncated" in proofs.notes[0], "dated in the future" in proofs.notes[1]] == [True, True]


@pytest.mark.parametrize(("text", "hours"), [("7d", 168), (" 1D12h", 36), ("2 weeks", 336), ("90m", 1.5), ("0.5d", 12)])
def test_durations(text, hours):
    assert parse_duration(text) == hours * 3600


@pytest.mark.parametrize("text", ["7", "", "-1d", "0d", "1y", "1mo", "7-00:00", "99999d", "d", "1d" * 9000])
def test_what_is_no_duration(text):
    with pytest.raises(ValueError, match=r"length of time|at most"):
        parse_duration(text)
