"""`-m history` on each release, and the known defects that need a history."""

import contextlib
import gzip
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import RELEASED, RELEASES, grescheck

from grescheck.defects.shipped import known_defects
from grescheck.histories.replay import replay, signature_of
from grescheck.histories.stages import Stages
from grescheck.model.release import Release
from grescheck.results import record
from grescheck.results.compare import Kind, compare
from grescheck.target.options import TargetOptions
from grescheck.target.sandbox import SandboxTarget

LAYOUT_OF_THE_BASELINE = {"20.11": "threads", "22.05": "multi_type", "24.11": "multi_type", "26.05": "untyped"}


@pytest.mark.parametrize(
    "release", [each if each == "24.11" else pytest.param(each, marks=pytest.mark.exhaustive) for each in RELEASES]
)
@pytest.mark.xdist_group("second")
def test_histories_pass_and_are_new_coverage_for_a_released_baseline(tmp_path, release):
    layout = LAYOUT_OF_THE_BASELINE[release]
    run = grescheck("run", "-m", "history", "--layout", layout, cwd=tmp_path, release=release).expect(0).run
    assert [each.id for each in run.results if "cannot go on" in each.reason] == []
    (tmp_path / "run.json").write_bytes(gzip.decompress((RELEASED / f"{release}-{layout}.json.gz").read_bytes()))
    kinds = {each.kind for each in compare(record.load(tmp_path), run).changes if "_histories.py" in each.id}
    assert kinds - {Kind.UNCHANGED} == {Kind.NEW_COVERAGE}


@pytest.mark.exhaustive
@pytest.mark.parametrize("release", RELEASES)
def test_each_entry_shows_where_it_says(release):
    entries = [each for each in known_defects() if each.history and each.is_in(Release.parse(release))]
    with SandboxTarget(TargetOptions(slurm=release)) as target, contextlib.closing(Stages(target)) as stages:
        played = ThreadPoolExecutor(8).map(
            lambda it: replay(stages, it.layout.removeprefix("with:"), it.history), entries
        )
        outcomes = dict(zip((each.id for each in entries), played))
    shown = {name: {signature_of(each)[2] for each in outcome.violations} for name, outcome in outcomes.items()}
    # On an old release, another entry may explain the same failure.
    assert {name: ids for name, ids in shown.items() if not ids or "" in ids} == {}
    assert release != RELEASES[-1] or shown == {each.id: {each.id} for each in entries}
