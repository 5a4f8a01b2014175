"""Healthy sites, as clusters that are already running, and the catalogue beside other people's jobs."""

import itertools

import pytest
from sites import SITES, combination, running_site
from support import RELEASES, grescheck

from grescheck.results.record import Verdict
from grescheck.sandbox.patterns import PATTERNS

SITES_ON_EVERY_CHANGE = {("block_distribution", "22.05"), ("no_real_memory", "24.11"), ("gigabytes", "26.05")}
PATTERNS_ON_EVERY_CHANGE = {("26.05", "holes"): "untyped"}
LAYOUT_OF_A_PATTERN = {**PATTERNS_ON_EVERY_CHANGE, ("22.05", "lopsided"): "one_task_no_cores"}
LAYOUTS = itertools.cycle(("untyped", "threads", "mixed", "one_task_no_cores", "multi_type"))


def case(is_on_every_change, *values):
    return pytest.param(*values, marks=() if is_on_every_change else pytest.mark.exhaustive)


def failures(done):
    return [result.id for result in done.run.results if result.verdict is Verdict.FAIL or result.is_our_error]


@pytest.mark.parametrize(
    ("site", "release"), [case(site != "gigabytes", site, release) for site, release in sorted(SITES_ON_EVERY_CHANGE)]
)
@pytest.mark.xdist_group("waiting")
def test_a_healthy_site_is_green_with_srun(tmp_path, site, release):
    with running_site(tmp_path, site, release) as cluster:
        # With a short --queue-timeout, our other jobs leave no time to see that one pends by a known defect.
        cluster.grescheck("run", "-k", "srun").expect(0)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("site", "release"), list(zip(SITES, itertools.cycle(RELEASES[1:]))))
def test_a_healthy_site_is_green(tmp_path, site, release):
    with running_site(tmp_path, site, release) as cluster:
        cluster.grescheck("run", "--queue-timeout=30", "--whole-cluster").expect(0)


@pytest.mark.parametrize(
    ("site", "release"),
    [case(pair in SITES_ON_EVERY_CHANGE, *pair) for pair in itertools.product(SITES, RELEASES[1:])],
)
def test_a_healthy_site_is_swept(tmp_path, site, release):
    with running_site(tmp_path, site, release) as cluster:
        done = cluster.grescheck("run", "--queue-timeout=30", "-m", "sweep")
    # There, the known defect shards-hide-later-slices keeps half of a node's slices from any job.
    hidden = ["n3"] if (site, release) == ("oversubscribed", "22.05") else []
    assert [node.name for node in done.expect(10 if hidden else 0).run.coverage if not node.is_complete] == hidden


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("site", "pattern"), list(itertools.product(sorted(dict(SITES_ON_EVERY_CHANGE)), ("uneven", "lopsided", "holes")))
)
def test_a_healthy_site_has_no_failure_beside_other_jobs(tmp_path, site, pattern):
    with running_site(tmp_path, site) as cluster:
        cluster.hold(pattern)
        done = cluster.grescheck("run", "--queue-timeout=10")
    assert failures(done) == []
    assert done.run.counts()[Verdict.PASS] > 100


@pytest.mark.exhaustive
@pytest.mark.parametrize(("seed", "release"), [(seed, RELEASES[1 + seed % 3]) for seed in range(12)])
def test_a_combination_of_settings_has_no_failure_beside_other_jobs(tmp_path, seed, release):
    with running_site(tmp_path, combination(seed), release) as cluster:
        cluster.hold(list(PATTERNS)[seed % len(PATTERNS)])
        done = cluster.grescheck("run", "--queue-timeout=10", "-k", "srun")
    assert failures(done) == []
    assert done.run.counts()[Verdict.PASS] > 15


@pytest.mark.parametrize(
    ("release", "pattern", "layout"),
    [
        case(pair in PATTERNS_ON_EVERY_CHANGE, *pair, LAYOUT_OF_A_PATTERN.get(pair, layout))
        for pair, layout in zip(itertools.product(RELEASES, PATTERNS), LAYOUTS)
    ],
)
def test_the_catalogue_is_green_on_partly_used_nodes(tmp_path, release, pattern, layout):
    done = grescheck("run", "--layout", layout, "--occupancy", pattern, cwd=tmp_path, release=release).expect(0)
    assert done.run.counts()[Verdict.PASS] > 150
