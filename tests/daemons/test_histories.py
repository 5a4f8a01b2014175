"""Histories on a cluster that grescheck did not start, on a twin, as replayed scripts, and in a search."""

import contextlib
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from broken_sites import broken_layout
from support import ROOT, grescheck, job_submit, running_cluster

from grescheck import operations as do
from grescheck.errors import NotApplicable
from grescheck.histories import administrator
from grescheck.histories.player import Player
from grescheck.histories.replay import Stored, replay
from grescheck.histories.stages import Stages
from grescheck.histories.watch import Pace, Watch
from grescheck.model import operations
from grescheck.target.options import TargetOptions
from grescheck.target.sandbox import SandboxTarget

UPDATE = "test_an_updated_job[site-more_gpus]"


def test_a_real_cluster_gets_only_operations_on_our_own_jobs(tmp_path):
    with running_cluster(tmp_path) as cluster:
        cluster.admin.restart_with(
            {"slurm.conf": cluster.admin.read("slurm.conf").replace("AuthInfo=", "AuthInfo=cred_expire=5,")}
        )
        theirs = cluster.occupy("--gpus=1", "--nodelist=big1")

        def state():
            return [
                re.findall(r"BOOT_TIME.*", cluster.slurm("scontrol", "show", "config")),
                re.findall(r"SlurmdStartTime=\S+|Reason=.*", cluster.slurm("scontrol", "show", "nodes")),
                re.findall(r"(?:JobState|Restarts|SuspendTime)=\S+", cluster.slurm("scontrol", "show", "job", theirs)),
                cluster.slurm("scontrol", "show", "reservations"),
                cluster.jobs(),
            ]

        before = state()
        assert set(cluster.grescheck("run", "-m", "history").expect(10).verdicts().values()) == {"not applicable"}
        assert list(cluster.jobs("--states=all")) == [theirs]
        slow = "not (times_out or less_of_both or memory or cpus or now_fits)"
        done = cluster.grescheck("run", "-m", "history", "--whole-cluster", "-k", slow).expect(0)
        assert state() == before
    ran = {name for name, verdict in done.verdicts().items() if verdict == "pass"}
    assert ran == {"test_a_requeued_job[site]", UPDATE, "nodes_are_left_as_they_were"}
    assert "needs an administrator" in done.output


def test_another_job_on_the_node_makes_a_history_inconclusive(tmp_path):
    with running_cluster(tmp_path) as cluster:
        cluster.occupy("--nodes=3", "--mem=100")
        done = cluster.grescheck("run", "-m", "history", "--whole-cluster", "-k", "more_gpus").expect(10)
    assert "is not this run's" in done.output


def test_a_site_may_forbid_updates(tmp_path):
    plugin = job_submit("").replace("slurm_job_modify() return slurm.SUCCESS", "slurm_job_modify() return slurm.ERROR")
    with running_cluster(tmp_path, job_submit=plugin) as cluster:
        done = cluster.grescheck("run", "-m", "history", "--whole-cluster", "-k", "more_gpus")
        assert cluster.jobs() == {}
    assert done.verdicts()[UPDATE] == "not applicable"


def test_the_player_of_a_real_cluster_cannot_administer():
    """Even with a client that Slurm would obey."""
    with SandboxTarget(TargetOptions(slurm="22.05")) as target:
        watch = Watch(target.scope, target.connection, Pace(1, 1, 1, 1), True, is_plain=False)
        watch.nodes.add("n1")
        player = Player(target.scope, target.connection, watch, ticket_for=None)
        for operation in (do.Drain("n1"), do.Reconfigure(), do.Restart(), do.Reserve("r", "Nodes=n1")):
            with pytest.raises(NotApplicable, match="needs an administrator"):
                player.perform(operation)
        assert watch.read().snapshot.nodes[0].state == "idle"
    own = {each.__name__ for each in operations.KINDS if issubclass(each, operations.OwnOperation)}
    assert own == set("Submit Step EndSteps Finish Cancel TimeOut Hold Release Requeue Update Shrink".split())


def test_the_next_history_finds_the_twin_as_it_was():
    twin = str(ROOT / "fixtures/configurations/campus")
    with (
        SandboxTarget(TargetOptions(slurm="24.11", layout=twin)) as target,
        contextlib.closing(Stages(target)) as stages,
    ):
        node, other = (each.name for each in target.scope.nodes[:2])
        mess = [do.ChangeGres(node, "gpu:h100:1"), do.Drain(node), do.Reserve("r", f"Nodes={other}")]
        outcome = replay(stages, "site", mess)
        assert (outcome.operations, outcome.violations) == (mess, [])
        with stages.administrator("site") as player:
            found = {each.name: each for each in player.now.snapshot.nodes}
        untouched = target.connection.nodes_now(0)
    assert {(each.name, each.gres, each.state) for each in untouched} == {
        (each.name, each.gres, each.state) for each in found.values()
    }


def test_a_job_that_the_next_operation_needs_is_waited_for(monkeypatch):
    """No rule demands that b start. Its first QOS is full, so only the backfill scheduler starts it."""
    monkeypatch.setattr(administrator, "_PACE", replace(administrator._PACE, for_the_scheduler=0))
    options = "--qos=few,other --ntasks=2 --gres=gpu:3"
    history = [do.Submit("a", options, "n1"), do.Step("a"), do.Submit("b", options, "n2"), do.Step("b")]
    with SandboxTarget(TargetOptions(slurm="24.11")) as target, contextlib.closing(Stages(target)) as stages:
        outcome = replay(stages, "typed+accounting", history)
    assert (outcome.operations, outcome.violations) == (history, [])


def test_a_failure_prints_a_script_that_shows_it(tmp_path):
    layout = broken_layout("no_gpus_after_a_restart", tmp_path)
    done = grescheck("run", "--layout", layout, "-m", "history", "-k", "jobs_outlast and site-restart", cwd=tmp_path)
    [script] = [each.script for each in done.expect(1).run.results if each.script]
    assert script in done.output
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    said = subprocess.check_output(["sh", "-c", script], text=True, env={**os.environ, "PATH": path}, cwd=tmp_path)
    assert re.findall(r"job 1 sees (.*)", said).count("") == 1  # its step after the restart


def test_a_search_and_a_replay(tmp_path):
    done = grescheck(
        "explore", "--histories", "--seed=3", "--max-operations=30", "--max-jobs=2", "--layout=untyped", cwd=tmp_path
    )
    assert re.search(r"3\d operations in 2 histories", done.expect(0).output)
    needed = (do.Submit("a", "--gres=gpu:1 --hold"), do.Update("a", "--gres=gpu:2"), do.Release("a"))
    longer = (do.Submit("a", "--gres=gpu:1 --hold --mem=300"), do.Drain("n3"), *needed[1:])
    (tmp_path / "h.json").write_text(Stored("site", longer).text())
    layout = broken_layout("update_keeps_the_gpus", tmp_path)
    done = grescheck("explore", "--histories", "--replay=h.json", "--layout", layout, "--max-jobs=3", cwd=tmp_path)
    assert "NEW gres_count" in done.expect(1).output
    assert Stored.parse(next(done.out.glob("new-*.json")).read_text(), "").operations == needed
    assert "scontrol update JobId=$job_a Gres=gpu:2" in next(done.out.glob("new-*.md")).read_text()


def test_a_search_refuses_a_real_cluster(tmp_path):
    with running_cluster(tmp_path) as cluster:
        assert "only in the sandbox" in cluster.grescheck("explore", "--histories", "--target=cluster").expect(4).output
        assert cluster.jobs("--states=all") == {}
