"""metrics.prom and the shipped alert rules, as Prometheus's own promtool sees them."""

import re
import subprocess

import pytest
from msgspec.structs import replace
from past_runs import failing, released_run, sweep, with_nodes
from prometheus_client.parser import text_string_to_metric_families
from support import ROOT

from grescheck.results import folder, metrics
from grescheck.results.audit_record import AuditRecord
from grescheck.sandbox import debian

RUN = released_run()
AUDIT = replace(RUN, selection={"audit": "yes"}, audit=AuditRecord(running_jobs=7))


@pytest.fixture(scope="module")
def promtool():
    program = debian.unpacked("promtool", "trixie", ["promtool"]) / "usr/bin/promtool"

    def run(*arguments, given=b""):
        done = subprocess.run([program, *arguments], input=given, capture_output=True, cwd=ROOT / "config")
        assert done.returncode == 0, (done.stdout + done.stderr).decode()

    return run


def series(data):
    found = [each for family in text_string_to_metric_families(data.decode()) for each in family.samples]
    by_labels = {(each.name, *sorted(each.labels.items())): each.value for each in found}
    assert len(by_labels) == len(found)
    return by_labels


def exit_codes(data):
    return {dict(key[1:])["kind"]: value for key, value in series(data).items() if key[0] == "grescheck_run_exit_code"}


def test_promtool_accepts_the_file_and_the_rules(promtool):
    odd = replace(AUDIT, cluster=replace(RUN.cluster, name='a"b\\c {x="1"} é'))
    data = b""
    for run in (odd, RUN, sweep(RUN, {"n1": [0]}, {"n2": [1]}), replace(RUN, sandbox=True), odd):
        data = metrics.exposition(run, data.decode())
    promtool("check", "metrics", given=data)
    promtool("check", "rules", "--lint-fatal", "alerts.yml")
    promtool("test", "rules", "alerts.test.yml")
    used = set(re.findall(r"grescheck_\w+", (ROOT / "config/alerts.yml").read_text()))
    assert used <= {key[0] for key in series(data)}
    assert len([key for key in series(data) if key[0] == "grescheck_run_exit_code"]) == 4


def test_the_series_are_bounded_and_do_not_collide():
    small, large = (series(metrics.exposition(sweep(with_nodes(RUN, n, 8), {}, {"n1": [0]}))) for n in (1, 500))
    assert small.keys() == large.keys()
    assert not series(metrics.exposition(AUDIT)).keys() & {*small, *series(metrics.exposition(RUN))}
    data = b""
    for number in range(30):
        data = metrics.exposition(replace(RUN, cluster=replace(RUN.cluster, name=f"c{number}")), data.decode())
    assert len(series(data)) == metrics.MOST_RUNS * len(series(metrics.exposition(RUN)))


@pytest.mark.parametrize("out", [None, "out"])
def test_one_path_has_the_last_run_of_each_kind(tmp_path, out):
    file = tmp_path / (out or folder.DEFAULT_PARENT) / "metrics.prom"
    file.parent.mkdir()
    file.symlink_to(tmp_path / "collected.prom")
    file.write_text("grescheck_checks{ not ours\n")
    for run in (RUN, AUDIT, failing(RUN, RUN.results[0].id)):
        with folder.claimed(out, tmp_path, folder.RUN_FILES) as claimed:
            assert file.exists()
            assert folder.save_metrics(claimed, run) == ""
    assert exit_codes((tmp_path / "collected.prom").read_bytes()) == {"audit": 0, "checks": 1}
    assert exit_codes((claimed.path / "metrics.prom").read_bytes())["checks"] == 1
