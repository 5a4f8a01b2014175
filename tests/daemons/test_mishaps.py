"""Outages, interference and signals. None may hang, pass, or be blamed on the arithmetic."""

import contextlib
import dataclasses
import os
import signal
import time

import pytest
from support import (
    ELSEWHERE,
    RELEASES,
    SMALL,
    URGENT_PREEMPTS,
    eventually,
    finished,
    grescheck,
    job_submit,
    running_cluster,
    submission,
)

from grescheck.sandbox.cluster import Daemon
from grescheck.slurm.launchers import Ticket
from grescheck.slurm.terminal import TerminalLaunch

MANY = ("-k", "test_with_one_gpu and (12M or 123M or 1234M)", "--max-jobs=3")


def slow_tasks(seconds):
    return f"#!/bin/sh\nsleep {seconds}\n"


def assert_not_blamed(done):
    assert [(each.id, each.findings) for each in done.run.results if each.verdict == "fail" or each.is_our_error] == []


def has_finished_jobs(cluster):
    return len(cluster.jobs("-t", "CD")) >= 4


@pytest.mark.parametrize("outage", ["restarted", "frozen"])
def test_a_passing_outage_is_waited_out_and_no_job_is_sent_twice(cluster, outage):
    with cluster.started("run", *MANY, "--queue-timeout=40") as process:
        eventually(lambda: has_finished_jobs(cluster))
        if outage == "restarted":
            cluster.restart_controller(after=3)
        else:
            cluster.admin.send_signal(signal.SIGSTOP, Daemon.SLURMCTLD)
            time.sleep(12)  # longer than MessageTimeout
            cluster.admin.send_signal(signal.SIGCONT, Daemon.SLURMCTLD)
        done = finished(process, cluster.folder)
    assert done.code in (0, 10), done.output
    assert_not_blamed(done)
    doubts = [each for each in done.run.results if each.verdict == "inconclusive"]
    # Those under way, and those that Slurm itself got wrong while its nodes registered again.
    assert len([each for each in doubts if each.cause != "controller_restarted"]) <= 3, doubts
    assert done.run.results[-2].verdict == "pass"
    names = list(cluster.jobs("-t", "all").values())
    assert len(names) == len(set(names))
    eventually(lambda: not cluster.jobs())


def test_a_job_waits_for_nodes_to_register_with_a_restarted_controller(tmp_path):
    hold_the_first = job_submit('if job.name:find("%-1$") then job.begin_time = os.time() + 600 end')
    arguments = ("run", "-k", f"{SMALL[1]} and not srun", "--max-jobs=1", "--queue-timeout=90")
    with running_cluster(tmp_path, job_submit=hold_the_first) as cluster, cluster.started(*arguments) as process:
        [first] = eventually(cluster.jobs)
        cluster.admin.send_signal(signal.SIGSTOP, Daemon.SLURMD)
        cluster.restart_controller()
        eventually(lambda: cluster.client.run("scancel", str(first)).returncode == 0)
        eventually(lambda: "Node" in cluster.client.run("squeue", "-h", "-o", "%r").stdout)
        time.sleep(2)
        cluster.admin.send_signal(signal.SIGCONT, Daemon.SLURMD)
        done = finished(process, tmp_path)
    assert sorted(each.verdict.value for each in done.run.results[:2]) == ["inconclusive", "pass"], done.output


def test_what_goes_wrong_across_a_restart_is_shown_but_not_blamed(tmp_path):
    with running_cluster(tmp_path, task_prolog=slow_tasks(3) + "echo export CUDA_VISIBLE_DEVICES=\n") as cluster:
        arguments = ("run", "-k", f"{SMALL[1]} and srun")
        with cluster.started(*arguments) as process:
            eventually(lambda: cluster.client.output("squeue", "-h", "--steps"))
            cluster.restart_controller(after=1)
            [result, _] = finished(process, tmp_path).expect(10).run.results
        assert "the controller restarted" in result.reason
        assert "expected" in result.reason
        cluster.grescheck(*arguments).expect(1)  # a restart before the run excuses nothing


@pytest.mark.parametrize(
    "arguments",
    [("check", "--", "--gpus=1"), ("explore", "--target=cluster", "--seed=1", "--max-examples=1")],
    ids=["check", "explore"],
)
def test_no_command_blames_what_goes_wrong_across_a_restart(tmp_path, arguments):
    with running_cluster(tmp_path, task_prolog=slow_tasks(4) + "echo export CUDA_VISIBLE_DEVICES=\n") as cluster:
        with cluster.started(*arguments) as process:
            eventually(lambda: cluster.client.output("squeue", "-h", "--steps"))
            cluster.restart_controller(after=1)
            assert "the controller restarted" in finished(process, tmp_path).expect(10).output
        cluster.admin.wait_for_nodes()
        cluster.grescheck(*arguments).expect(1)


@pytest.mark.parametrize("pid_file", ["slurmctld.pid", "../munged.pid"])
def test_a_lasting_outage_is_inconclusive_and_keeps_what_finished(cluster, pid_file):
    with cluster.started("run", *MANY, "--queue-timeout=3") as process:
        eventually(lambda: has_finished_jobs(cluster))
        cluster.sandbox.isolation.send_signal(signal.SIGKILL, [cluster.admin.folder / pid_file])
        done = finished(process, cluster.folder).expect(10)
    assert_not_blamed(done)
    assert {"pass", "inconclusive"} <= set(done.verdicts().values())
    assert "grescheck cleanup" in done.output


def test_a_dead_slurmd_is_inconclusive(cluster):
    cluster.admin.send_signal(signal.SIGKILL, Daemon.SLURMD, ["big1"])
    done = cluster.grescheck("run", "-m", "sweep", "--queue-timeout=2").expect(10)
    assert_not_blamed(done)
    assert "6 of 8 GPUs on 2 of 3 nodes" in done.output


@pytest.mark.parametrize("state", ["PD", "R"])
def test_a_job_that_someone_cancels_is_inconclusive(tmp_path, state):
    with running_cluster(tmp_path, task_prolog=slow_tasks(4)) as cluster:
        theirs = {cluster.occupy("-N3", "--exclusive")} if state == "PD" else set()
        with cluster.started("run", *SMALL, "--queue-timeout=15") as process:
            cluster.slurm(
                "scancel", *eventually(lambda: len(ours := cluster.jobs("-t", state).keys() - theirs) == 3 and ours)
            )
            done = finished(process, tmp_path).expect(10)
    assert_not_blamed(done)
    assert list(done.verdicts().values()).count("inconclusive") == 3


@pytest.mark.parametrize(
    "check",
    [
        "never_share_a_gpu and sbatch",  # the next job gets its GPU, which would be a failure
        "never_share_a_gpu and salloc",
        "all_of_a_gres_twice and no_consume",  # the next job runs, which would be a pass
    ],
)
def test_a_scenario_whose_holding_job_is_cancelled_is_inconclusive(tmp_path, check):
    layout = ELSEWHERE.replace("gpu:h200:3", "gpu:h200:3,fabric:no_consume:1")
    second_waits = job_submit('if job.name:match("%-2$") then job.begin_time = os.time() + 3600 end')
    with (
        running_cluster(tmp_path, layout, "24.11", job_submit=second_waits) as cluster,
        cluster.started("run", "--whole-cluster", "-k", check) as process,
    ):
        holder, second = sorted(eventually(lambda: len(jobs := cluster.jobs()) == 2 and jobs))
        cluster.slurm("scancel", holder)
        eventually(lambda: holder not in cluster.jobs())
        cluster.slurm("scontrol", "update", f"JobId={second}", "StartTime=now")
        done = finished(process, tmp_path).expect(10)
    assert_not_blamed(done)
    assert f"job {holder} was " in done.run.results[0].reason


@pytest.mark.parametrize(
    ("node", "stays", "code"),
    [("gpu-a07", True, 10), ("gpu-a07", False, 10), ("big1", True, 0)],
    ids=["on_its_node", "gone_again", "on_another_node"],
)
def test_a_scenario_that_shares_a_node_with_another_job_is_inconclusive(tmp_path, node, stays, code):
    ours_waits = job_submit('if job.name:match("^grescheck") then job.begin_time = os.time() + 3600 end')
    with running_cluster(tmp_path, job_submit=ours_waits) as cluster:
        cluster.slurm("srun", "--nodelist=gpu-a07", "--mem=300", "true")  # one that ended beforehand does not count
        eventually(lambda: not cluster.jobs())
        with cluster.started("run", "--whole-cluster", "-k", "resources_come_back and success and srun") as process:
            [ours] = eventually(cluster.jobs)
            theirs = cluster.occupy(f"--nodelist={node}", "--gpus=1", "--mem=300")
            if not stays:
                cluster.slurm("scancel", theirs)
                eventually(lambda: theirs not in cluster.jobs())
            cluster.slurm("scontrol", "update", f"JobId={ours}", "StartTime=now")
            done = finished(process, tmp_path).expect(code)
    assert (f"job {theirs} " in done.run.results[0].reason) == bool(code)


@pytest.mark.parametrize("release", RELEASES)
def test_only_a_job_that_ran_on_its_nodes_disturbs_a_scenario(tmp_path, release):
    arguments = ("run", "--whole-cluster", "-k", "(waits_for_busy_gpus or come_back_after_ctrl_c) and salloc")
    with running_cluster(tmp_path, release=release) as cluster:
        cluster.slurm("sbatch", "--hold", "--array=1-3", "--nodelist=gpu-a07", "--wrap=true")
        cluster.grescheck(*arguments).expect(0)
        theirs = cluster.occupy("--nodes=3", "--mem=300")
        results = cluster.grescheck(*arguments).expect(10).run.results
    assert sum(f"job {theirs} is not this run's" in result.reason for result in results) == 2


def test_a_job_that_someone_requeues_is_not_blamed(tmp_path):
    with running_cluster(tmp_path, task_prolog=slow_tasks(2)) as cluster:
        with cluster.started("run", "-k", f"{SMALL[1]} and sbatch", "--queue-timeout=5") as process:
            [job_id] = eventually(lambda: cluster.jobs("-t", "R"))
            cluster.slurm("scontrol", "update", f"JobId={job_id}", "Requeue=1")
            cluster.slurm("scontrol", "requeue", job_id)
            assert_not_blamed(finished(process, tmp_path).expect(10))
        assert cluster.jobs() == {}


def test_a_job_that_is_preempted_is_inconclusive(tmp_path):
    with running_cluster(tmp_path, task_prolog=slow_tasks(5)) as cluster:
        cluster.restart_with(URGENT_PREEMPTS)
        with cluster.started("run", *SMALL, "--queue-timeout=15") as process:
            eventually(lambda: len(cluster.jobs("-t", "R")) == 3)
            cluster.occupy("-p", "urgent", "-N3", "--exclusive")
            done = finished(process, tmp_path).expect(10)
    assert_not_blamed(done)


def test_a_shell_that_stops_to_wait_for_its_terminal_is_woken(cluster):
    """salloc leaves about one in 400 so."""
    stopping = ("sh", "-c", """exec "$@" -c 'kill -STOP $$; exec /bin/sh'""", "sh")
    client = dataclasses.replace(cluster.client, prefix=(*cluster.client.prefix, *stopping))
    ticket = Ticket("shell", "elsewhere", minutes=1, step_patience=30, folder=cluster.folder)
    with contextlib.closing(TerminalLaunch(submission("salloc --gpus=1").but(terminal=True), client, ticket)) as launch:
        launch.start()
        assert eventually(lambda: launch.poll(0.1) or launch.has_reported)


@pytest.mark.parametrize("launcher", ["srun", "salloc"])
def test_a_job_that_waits_on_a_terminal_is_sent_once(cluster, launcher):
    ticket = Ticket("shell", "elsewhere", minutes=1, step_patience=30, folder=cluster.folder)
    held = submission(f"{launcher} --hold --gpus=1").but(terminal=True)
    with contextlib.closing(TerminalLaunch(held, cluster.client, ticket)) as launch:
        launch.start()
        eventually(lambda: launch.poll(0.1) or launch.job_id)
        for _ in range(10):
            launch.poll(0.1)
        assert cluster.jobs("-t", "all") == {str(launch.job_id): "shell"}


def test_a_hanging_prolog_is_inconclusive(tmp_path):
    with running_cluster(tmp_path, prolog=slow_tasks(21)) as cluster:
        done = cluster.grescheck("run", *SMALL, "--queue-timeout=2").expect(10)
    assert_not_blamed(done)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_cancels_all_that_is_outstanding(cluster, number):
    theirs = cluster.occupy("-N3", "--exclusive")
    with cluster.started("run", *SMALL) as process:
        eventually(lambda: len(cluster.jobs()) == 4)
        process.send_signal(number)
        process.send_signal(signal.SIGINT)
        done = finished(process, cluster.folder).expect(2)
    assert (cluster.jobs(), done.run.finished, set(done.verdicts().values())) == (
        {theirs: "theirs"},
        False,
        {"inconclusive"},
    )
    assert list(cluster.folder.glob("state/grescheck/runs/*")) == []


def test_a_signal_between_two_lines_is_an_interruption(tmp_path):
    """In Python 3.11, the jump at the end of this loop belongs to no line."""
    (tmp_path / "test_spin.py").write_text(
        "import itertools, signal, threading\n"
        "def test_spin():\n"
        "    threading.Timer(0.2, signal.raise_signal, [signal.SIGTERM]).start()\n"
        "    for never in itertools.repeat(False):\n"
        "        if never:\n"
        "            print()\n"
    )
    grescheck("run", "--target=sandbox", "test_spin.py", cwd=tmp_path).expect(2)


def test_x_cancels_all_that_is_outstanding(tmp_path):
    with running_cluster(tmp_path, task_prolog="#!/bin/sh\necho export CUDA_VISIBLE_DEVICES=\n") as cluster:
        done = cluster.grescheck("run", "-x", *MANY).expect(1)
        assert (list(done.verdicts().values()).count("fail"), cluster.jobs()) == (1, {})


def test_an_unwritable_out_is_refused_before_any_job(cluster):
    (cluster.folder / "file").touch()
    assert "cannot make the results folder" in cluster.grescheck("run", "--out=file/out").expect(4).output
    assert cluster.jobs("-t", "all") == {}


def test_a_disk_that_fills_is_no_pass_and_leaves_a_whole_record(tmp_path):
    (tmp_path / "small").mkdir()
    script = 'mount -t tmpfs -o size=24k none small && "$@"; code=$?; cp -r small out; exit $code'
    prefix = (
        ("unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh")
        if os.geteuid()
        else ("unshare", "--mount", "sh", "-c", script, "sh")
    )
    done = grescheck("run", "--out=small", "-p", "no:cacheprovider", *MANY, cwd=tmp_path, prefix=prefix).expect(4)
    assert "No space left on device" in done.output
    assert "PASSED (RESULTS NOT SAVED)" in done.output.splitlines()[-1]
    assert done.run.exit_code != 0


def test_where_user_namespaces_are_forbidden_it_says_so(tmp_path):
    script = 'echo 0 >/proc/sys/user/max_user_namespaces && exec setpriv --ambient-caps=-all --inh-caps=-all "$@"'
    done = grescheck(
        "run",
        *SMALL,
        cwd=tmp_path,
        prefix=("unshare", "--map-user=1", "--map-group=1", "--keep-caps", "sh", "-c", script, "sh"),
    )
    assert "needs user namespaces" in done.expect(4).output
