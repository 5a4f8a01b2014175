"""`grescheck trend` on folders as people keep them."""

import datetime
import gzip
import shutil

import pytest
from msgspec.structs import replace
from past_runs import FINDING, days_ago, failing, released_run, store, sweep, with_nodes
from support import RELEASED

from grescheck.commands.main import main
from grescheck.results import record
from grescheck.results.audit_record import AUDIT_FILE
from grescheck.results.history import read_history
from grescheck.results.record import Verdict
from grescheck.results.trend import trend_of

FULL = released_run()
RUN = replace(FULL, results=[each for each in FULL.results if each.verdict is Verdict.PASS and each.jobs][:3])
A, B, _ = (each.id for each in RUN.results)
UPGRADED = replace(RUN, cluster=replace(RUN.cluster, version="25.05.3"))


def trend(folder, *runs):
    """The runs are a day apart, and the last is half a day old."""
    for at, run in enumerate(runs):
        store(folder / f"night{at}", days_ago(run, len(runs) - at - 0.5))
    return trend_of(read_history(folder), folder, datetime.datetime.now().astimezone())


def night(run):
    return run and run.file.parent.name


def test_when_a_failure_showed_and_what_changed(tmp_path):
    nodes = (replace(RUN.cluster.nodes[0], memory=8000), replace(RUN.cluster.nodes[1], state="drain", reason="fan"))
    changed = replace(UPGRADED, cluster=replace(UPGRADED.cluster, nodes=nodes))
    narrow = replace(changed, selection={"-k": "b"}, results=RUN.results[1:])
    [cluster] = trend(
        tmp_path, RUN, narrow, failing(changed, A, B), narrow, replace(RUN, cluster=None, results=[])
    ).clusters
    still, mended = cluster.failures
    assert (still.checks, night(still.before), night(still.first), still.mended) == ([A], "night0", "night2", None)
    assert still.changes == [
        "Slurm version: 24.11.5 -> 25.05.3",
        "on n1, memory: 16000 -> 8000",
        "nodes that are gone: n3",
        "n2 left service: fan",
    ]
    assert (mended.checks, mended.changes, night(mended.mended)) == ([B], [], "night3")
    assert [(lane.name, len(lane.runs)) for lane in cluster.timeline.lanes] == [("checks", 3), ("checks, narrowed", 2)]


@pytest.mark.parametrize(
    ("nights", "is_flaky"),
    [
        ("pfp", True),
        ("pffppff", True),
        ("ppfffpp", False),
        ("pFp", False),
        ("pf?f?", False),
        ("p?p?", False),
        ("fp", False),
    ],
)
def test_flaky_checks(tmp_path, nights, is_flaky):
    unjudged = replace(RUN, results=[replace(each, verdict=Verdict.INCONCLUSIVE) for each in RUN.results])
    runs = {"p": RUN, "f": failing(RUN, A), "F": failing(UPGRADED, A), "?": unjudged}
    [cluster] = trend(tmp_path, *(runs[letter] for letter in nights)).clusters
    assert [each.check for each in cluster.flaky] == [A] * is_flaky
    assert bool(cluster.failures) == ("f" in nights.lower())


def test_an_audit_is_not_flaky_since_it_judges_other_jobs_each_time(tmp_path):
    check = f"{AUDIT_FILE}::test_running_jobs[memory.per_gpu]"
    audit = replace(RUN, selection={"audit": "yes"}, results=[replace(RUN.results[0], id=check)])
    [cluster] = trend(tmp_path, audit, failing(audit, check), audit).clusters
    assert (cluster.flaky, len(cluster.failures), cluster.timeline.lanes[0].name) == ([], 1, "audit")


def test_the_map_of_proofs(tmp_path):
    run = with_nodes(RUN, 2, 2)
    store(tmp_path / "old", days_ago(sweep(run, {"n1": [0, 1], "n2": [0]}), 40))
    [cluster] = trend(tmp_path, sweep(run, {"n1": [1]}), sweep(run, {}, {"n2": [0]})).clusters
    ages = [[square.age for square in node.squares] for node in cluster.gpus.nodes]
    assert ages == [["old", "week"], ["failed", "untested"]]


def test_an_untidy_folder(tmp_path, capsys):
    nasty = "<img src=x>\x1b[2J"
    store(tmp_path / "2026/a b#1", days_ago(failing(RUN, A, finding=replace(FINDING, actual=nasty, node=nasty)), 2))
    store(tmp_path / "2026/killed", days_ago(replace(RUN, finished=False, exit_code=2, results=[]), 1))
    store(tmp_path / "other", replace(RUN, cluster=replace(RUN.cluster, name=nasty)))
    shutil.copytree(tmp_path / "2026/a b#1", tmp_path / "golden")
    shutil.copy(RELEASED / "26.05-untyped.json.gz", tmp_path)
    for name, target in {"latest": "2026/killed", "2026/loop": "..", "up": "..", "dangling": "gone"}.items():
        (tmp_path / name).symlink_to(target)
    (tmp_path / "package.json").write_text("{}")
    damaged = {
        "cut/run.json": record.encode(RUN)[:500],
        "cut/run.json.gz": gzip.compress(record.encode(RUN))[:500],
        "date/run.json": record.encode(replace(RUN, started="yesterday")),
        "newer/run.json": record.encode(replace(RUN, format=99)),
    }
    for name, data in damaged.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)
    assert main(["trend", str(tmp_path)]) == 0
    said, page = capsys.readouterr().out, (tmp_path / "trend.html").read_text()
    assert "cluster alpha (Slurm 24.11.5): 2 runs" in said
    assert "checks: 1 unfinished, 1 failed" in said
    assert "sandbox untyped (Slurm 26.05" in said
    assert (said.count("warning: "), "\x1b" in said + page, "<img" in page) == (4, False, False)
    assert 'href="./2026/a%20b%231/run.json"' in page


def test_a_folder_without_runs(tmp_path, capsys):
    assert [main(["trend", str(path)]) for path in (tmp_path, tmp_path / "typo")] == [4, 4]
    assert ("holds no run" in (said := capsys.readouterr().err), "no such folder" in said) == (True, True)
    assert list(tmp_path.iterdir()) == []
