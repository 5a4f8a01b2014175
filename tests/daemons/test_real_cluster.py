"""grescheck as a guest on a cluster that it did not start."""

import pwd
import signal
import subprocess
import time
from types import SimpleNamespace

import pytest
from stored_verdicts import assert_verdicts_as_stored
from support import (
    ELSEWHERE,
    SMALL,
    WITH_A_DATABASE,
    eventually,
    finished,
    job_submit,
    running_cluster,
)

from grescheck.sandbox.cluster import Daemon
from grescheck.slurm.discovery import personal_defaults

TWO_PARTITIONS = (
    ELSEWHERE.replace("default = true", 'nodes = "gpu-a[07-08]"') + '[[partitions]]\nname = "other"\nnodes = "big1"\n'
)


def test_the_main_selection_passes_and_changes_nothing(cluster):
    theirs = cluster.occupy("--mem=100")
    config = cluster.slurm("scontrol", "show", "partitions")
    inherited = {
        "SLURM_JOB_ID": theirs,
        "SBATCH_GPUS": "7",
        "SQUEUE_STATES": "CD",
        "SALLOC_PARTITION": "x",
        "CUDA_VISIBLE_DEVICES": "9",
        "TOKEN": "hunter2",
    }
    done = cluster.grescheck("run", "--target=cluster", "-k", "mem_per_gpu", "--max-jobs=6", env=inherited).expect(0)
    assert_verdicts_as_stored("running-cluster-mem_per_gpu", done.run)
    assert done.output.startswith("grescheck: checking cluster elsewhere")
    assert (cluster.jobs(), cluster.slurm("scontrol", "show", "partitions")) == ({theirs: "theirs"}, config)
    assert not [path for path in done.out.glob("*.*") if path.is_file() and "hunter2" in path.read_text()]
    assert list(cluster.folder.glob("state/grescheck/runs/*")) == []


@pytest.mark.parametrize(
    ("condition", "failing"), [("true", {"srun", "sbatch", "salloc"}), ("job.script", {"sbatch"})], ids=["all", "batch"]
)
def test_a_plugin_that_changes_memory_fails(tmp_path, condition, failing):
    halve = f'if {condition} and job.mem_per_tres then job.mem_per_tres = job.mem_per_tres:gsub("123$", "61") end'
    with running_cluster(tmp_path, job_submit=job_submit(halve)) as cluster:
        done = cluster.grescheck("run", *SMALL).expect(1)
        assert {
            name.partition("[")[2].partition("-")[0] for name, verdict in done.verdicts().items() if verdict == "fail"
        } == failing
        for part in ("promise:", "expected: 123M", "actual:   61M", "node ", "job ", "Mem=61"):
            assert part in done.output
        reproducer = next(each for each in done.run.results if "[sbatch" in each.id).jobs[0].reproducer
        assert "Mem=61" in cluster.slurm("sh", "-c", f"cd {tmp_path}; {reproducer}")


def test_a_site_that_refuses_everything_proves_no_refusal(tmp_path):
    with running_cluster(tmp_path, job_submit=job_submit("do return slurm.ERROR end")) as cluster:
        done = cluster.grescheck("run", "-k", "test_too_much_is_refused and more_than").expect(10)
    assert "even a plain GPU job" in done.output


def test_choosing_a_partition(tmp_path):
    with running_cluster(tmp_path, TWO_PARTITIONS) as cluster:
        assert "--partition: accel, other" in cluster.grescheck("run", *SMALL).expect(4).output
        assert "did you mean 'other'" in cluster.grescheck("run", "--partition=othre").expect(4).output
        assert "partition other" in cluster.grescheck("run", "--nodelist=big1", *SMALL).expect(0).output


def test_nodelist_and_reservation_confine_the_jobs(cluster):
    cluster.slurm(
        "scontrol",
        "create",
        "reservation",
        "ReservationName=mine",
        "Nodes=big1",
        "StartTime=now",
        "Duration=20",
        f"Users={cluster.slurm('id', '-un').strip()}",
    )
    for option, node in (("--nodelist=gpu-a08", "gpu-a08"), ("--reservation=mine", "big1")):
        run = cluster.grescheck("run", option, *SMALL).expect(0).run
        ids = ",".join(str(each) for result in run.results for job in result.jobs for each in job.job_ids)
        assert set(cluster.slurm("squeue", "-h", "-t", "all", "-j", ids, "-o", "%N").split()) == {node}


def test_a_job_that_pends_by_a_known_defect_is_known_only_beside_idle_nodes(tmp_path):
    arguments = ("run", "-k", "test_options_together and srun-overcommitted_with_cpus", "--nodelist=big1")
    with running_cluster(tmp_path, release="24.11") as cluster:
        assert "known" in cluster.grescheck(*arguments, "--queue-timeout=16").expect(0).verdicts().values()
        cluster.occupy("--nodelist=big1", "--gpus=1")
        assert "--queue-timeout" in cluster.grescheck(*arguments, "--queue-timeout=16").expect(10).output


def test_on_one_node_no_heterogeneous_job_is_left_to_wait(cluster):
    selection = "test_memory_of_heterogeneous_jobs or test_gpus_of_heterogeneous_jobs or test_het_group"
    done = cluster.grescheck("run", "--nodelist=gpu-a07", "--queue-timeout=5", "-k", selection)
    assert set(done.verdicts().values()) == {"not applicable"}
    assert cluster.jobs("-t", "all") == {}


def test_nodes_that_slurm_hides_are_never_powered_up(cluster):
    """They are in their partition, but scontrol does not list them."""
    woken = cluster.folder / "woken"
    resume = cluster.folder / "resume"
    resume.write_text(f"#!/bin/sh\ntouch {woken}\n")
    resume.chmod(0o755)
    cluster.restart_with(
        "NodeName=cloud1 NodeAddr=127.0.0.1 Port=1 State=CLOUD CPUs=16 RealMemory=30000 Gres=gpu:h200:8\n"
        "NodeName=planned1 NodeAddr=127.0.0.1 Port=2 State=FUTURE CPUs=16 RealMemory=30000\n"
        "PartitionName=bursting Nodes=big1,cloud1,planned1\n"
        f"SuspendTime=600\nSuspendProgram=/bin/true\nResumeProgram={resume}"
    )
    cluster.grescheck("run", "--partition=bursting", "--queue-timeout=30", "-k", "mem_per_gpu and srun").expect(0)
    assert not woken.exists()


def test_a_configured_cluster_that_is_silent_never_means_the_sandbox(cluster):
    cluster.admin.send_signal(signal.SIGKILL, Daemon.SLURMCTLD)
    done = cluster.grescheck("run", *SMALL).expect(10)
    assert "does not answer" in done.output
    assert "sandbox" not in done.output


def test_on_a_busy_cluster_what_fits_passes_and_the_rest_is_inconclusive(cluster):
    theirs = {cluster.occupy("-w", node, "--gpus=1", "--mem=100") for node in ("gpu-a07", "gpu-a08", "big1")}
    done = cluster.grescheck("run", "-k", "test_gpus_per_node and srun or sweep", "--queue-timeout=8").expect(10)
    verdicts = done.verdicts()
    assert (
        verdicts["test_gpus_per_node[srun-two_on_two_nodes]"],
        verdicts["test_gpus_per_node[srun-all_of_a_node]"],
    ) == ("pass", "inconclusive")
    assert "5 of 8 GPUs on 0 of 3 nodes" in done.output
    assert cluster.jobs().keys() == theirs
    cluster.slurm("scancel", *theirs)
    eventually(lambda: not cluster.jobs())
    again = cluster.grescheck("run", "--lf").expect(0).verdicts_of_jobs()
    assert {name for name in again if name.startswith("test_")} == {
        name for name, verdict in verdicts.items() if verdict == "inconclusive"
    }


def test_a_request_that_crashes_the_controller_is_never_sent(tmp_path):
    with running_cluster(tmp_path, release="22.05") as cluster:
        assert (
            "crashes slurmctld" in cluster.grescheck("check", "--", "-n1", "--gpus=2", "--gres=gpu:1").expect(10).output
        )
        assert cluster.jobs("-t", "all") == {}


def test_a_submit_limit_is_back_pressure(tmp_path):
    with running_cluster(tmp_path, WITH_A_DATABASE, "24.11") as cluster:
        cluster.slurm("sacctmgr", "-i", "modify", "qos", "normal", "set", "MaxSubmitJobsPerUser=1")
        theirs = cluster.occupy("--mem=100")
        eventually(lambda: "MaxSubmit" in cluster.client.run("sbatch", "--test-only", "--wrap=true").stderr)
        with cluster.started("run", *SMALL) as process:
            time.sleep(3)
            cluster.slurm("scancel", theirs)
            assert set(finished(process, tmp_path).expect(0).verdicts().values()) == {"pass"}
        assert "Invalid account" in cluster.grescheck("run", "--account=nobody", *SMALL).expect(10).output


def test_plan_submits_nothing(cluster):
    output = cluster.grescheck("run", "--plan", *SMALL).expect(0).output
    assert "3 jobs, 8 at a time, at most 15 GPU-minutes" in output
    assert cluster.jobs("-t", "all") == {}


def test_smoke_is_at_most_twenty_jobs(cluster):
    cluster.grescheck("run", "-m", "smoke").expect(0)
    assert 10 < len(set(cluster.jobs("-t", "all").values())) <= 20


def test_without_a_shared_file_system(cluster):
    hidden = cluster.folder / "state"
    hidden.mkdir()
    # Only the daemons' side of the cluster gets this mount, so its jobs cannot see the run's folder.
    daemons = cluster.client.prefix[: cluster.client.prefix.index("--")]
    keep = ["--keep-caps"] if "--user" in daemons else []
    if subprocess.run([*daemons, *keep, "--mount", "--pid", "mount", "-t", "tmpfs", "none", hidden]).returncode:
        pytest.skip("as an ordinary user this needs nsenter --keep-caps, from util-linux 2.40")
    done = cluster.grescheck(
        "run", "-k", "sbatch and (three_on_two_nodes or two_components or two_elements)", "--queue-timeout=10"
    ).expect(0)
    assert set(done.verdicts().values()) == {"pass"}


def test_cleanup_cancels_what_a_killed_run_left_and_nothing_else(cluster):
    theirs = cluster.occupy("-N3", "--exclusive")
    with cluster.started("run", *SMALL, "--out=killed") as killed:
        eventually(lambda: len(cluster.jobs()) == 4)
        killed.kill()
    left = cluster.jobs()
    with cluster.started("run", *SMALL) as alive:
        wanted = eventually(lambda: len(new := cluster.jobs().keys() - left.keys()) == 3 and new)
        output = cluster.grescheck("cleanup").expect(0).output
        assert "still alive" in output
        assert cluster.jobs().keys() == {theirs, *wanted}
        alive.send_signal(signal.SIGINT)
        finished(alive, cluster.folder).expect(2)


def test_check_does_not_call_a_request_impossible_for_a_reservation(cluster):
    cluster.slurm("scontrol", "create", "reservation", "Nodes=big1", "StartTime=now", "Duration=20", "Users=daemon")
    eventually(lambda: "RESERVED" in cluster.slurm("scontrol", "show", "node", "big1"))
    check = ("check", "--queue-timeout=20", "--", "--nodes=3")
    assert "needs some of big1" in cluster.grescheck(*check, "--gpus=3").expect(10).output
    assert "must be refused" in cluster.grescheck(*check, "--gpus=30").expect(0).output


def test_personal_default_options_are_noticed(cluster, monkeypatch):
    file = cluster.folder / ".slurm/defaults"
    file.parent.mkdir()
    file.write_text("qos=urgent\n")
    monkeypatch.setattr(pwd, "getpwnam", lambda _: SimpleNamespace(pw_dir=cluster.folder))
    assert personal_defaults(cluster.client) is None
    cluster.restart_with("CliFilterPlugins=user_defaults")
    assert personal_defaults(cluster.client) == file
    file.write_text("# qos=urgent\n\n")
    assert personal_defaults(cluster.client) is None
