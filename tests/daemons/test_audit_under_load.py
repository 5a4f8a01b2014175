"""No audit raises a false alarm while jobs come, go and are changed. `-s` shows the figures."""

import time
from collections import Counter

import pytest
from churn import Load, by_an_ordinary_user, stock_cluster
from support import RELEASES, eventually

from grescheck.results.record import Verdict

BOOKED = "slurm_tests/audit.py::test_nodes_and_their_jobs[cluster.gres_adds_up]"
FULL_SIZE = [pytest.param(release, 2000, 50, marks=pytest.mark.exhaustive) for release in RELEASES]


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(("release", "jobs", "audits"), [("24.11", 60, 4), *FULL_SIZE])
def test_no_false_alarm_under_a_churning_load(tmp_path, release, jobs, audits):
    judged, known, alarms, began = Counter(), Counter(), [], time.monotonic()
    with stock_cluster(tmp_path, release) as cluster, Load(cluster, seed=release) as load:
        for number in range(1, audits + 1):
            eventually(lambda wanted=jobs * number / audits: load.error or len(load.ran) >= wanted, 300)
            done = by_an_ordinary_user(cluster, "audit", "--out=out")
            audit = done.run.audit
            judged.update(jobs=audit.running_jobs, nodes=audit.counts[BOOKED].judged, passes=done.code == 0)
            known.update(group.excused_by for group in audit.causes)
            if any(each.verdict in (Verdict.FAIL, Verdict.INCONCLUSIVE) for each in done.run.results):
                alarms.append(done.output)
    print(f"{release}: {len(load.ran)} jobs ran in {time.monotonic() - began:.0f} s; {load.changes}; {judged}; {known}")
    assert not alarms, "\n".join(alarms)
    assert judged["passes"] == audits
    assert judged["nodes"] >= 2 * audits  # the others kept changing
    assert jobs < 2000 or len(load.changes) == 6
