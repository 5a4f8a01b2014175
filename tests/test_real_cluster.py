"""grescheck as a guest on a cluster that it did not start."""

import pwd
import signal
import stat
import subprocess
import time
from types import SimpleNamespace

import pytest
from support import ELSEWHERE, eventually, finished, grescheck, job_submit, processes_naming, running_cluster

from grescheck.results.record import Verdict
from grescheck.slurm.discovery import personal_defaults

SMALL = ("-k", "test_with_one_gpu and not per_node and not per_task and 123M")
WITH_A_SECOND_PARTITION = ELSEWHERE + '[[partitions]]\nname = "urgent"\n'
URGENT_PREEMPTS = (
    "PreemptType=preempt/partition_prio\nPreemptMode=cancel\nPartitionName=urgent Nodes=ALL PriorityTier=9"
)
TWO_PARTITIONS = (
    ELSEWHERE.replace("default = true", 'nodes = "gpu-a[07-08]"') + '[[partitions]]\nname = "other"\nnodes = "big1"\n'
)
WITH_A_DATABASE = ELSEWHERE.replace(
    "[settings]", '[settings]\naccounting = true\naccounting_storage_enforce = "limits,qos"'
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
    assert done.run.counts()[Verdict.PASS] >= 60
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
    cluster.reconfigure(
        "NodeName=cloud1 NodeAddr=127.0.0.1 Port=1 State=CLOUD CPUs=16 RealMemory=30000 Gres=gpu:h200:8\n"
        "NodeName=planned1 NodeAddr=127.0.0.1 Port=2 State=FUTURE CPUs=16 RealMemory=30000\n"
        "PartitionName=bursting Nodes=big1,cloud1,planned1\n"
        f"SuspendTime=600\nSuspendProgram=/bin/true\nResumeProgram={resume}"
    )
    cluster.grescheck("run", "--partition=bursting", "--queue-timeout=30", "-k", "mem_per_gpu and srun").expect(0)
    assert not woken.exists()


def test_a_configured_cluster_that_is_silent_never_means_the_sandbox(cluster):
    cluster.signal("KILL", cluster.files / "slurmctld.pid")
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
    again = cluster.grescheck("run", "--lf").expect(0).verdicts()
    assert {name for name in again if name.startswith("test_")} == {
        name for name, verdict in verdicts.items() if verdict == "inconclusive"
    }


@pytest.mark.parametrize(
    ("lines", "partition", "says"),
    [
        (
            "PreemptType=preempt/partition_prio\nPreemptMode=cancel\nPartitionName=scavenge Nodes=big1 PriorityTier=0",
            "accel",
            "may preempt those in scavenge",
        ),
        ("PreemptMode=gang\nPartitionName=turns Nodes=big1 OverSubscribe=FORCE:2", "turns", "take turns with others"),
    ],
    ids=["by_partition", "gang"],
)
def test_it_will_not_preempt(cluster, lines, partition, says):
    cluster.reconfigure(lines)
    assert says in cluster.grescheck("run", f"--partition={partition}", *SMALL).expect(4).output
    assert cluster.jobs("-t", "all") == {}


def test_it_will_not_preempt_by_qos_however_that_is_named(tmp_path):
    with running_cluster(tmp_path, WITH_A_DATABASE, "24.11") as cluster:
        cluster.slurm("sacctmgr", "-i", "add", "qos", "urgent", "Preempt=normal")
        cluster.reconfigure("PreemptType=preempt/qos\nPreemptMode=cancel")
        for qos, says in (("URGENT", "may preempt"), ("normal,urgent", "may preempt"), ("hidden", "no QOS hidden")):
            assert says in cluster.grescheck("run", f"--qos={qos}", *SMALL).expect(4).output
        assert cluster.jobs("-t", "all") == {}
        cluster.grescheck("run", *SMALL).expect(0)
        cluster.reconfigure("PreemptMode=cancel,within\nPartitionName=own Nodes=big1 PreemptMode=cancel")
        assert "the same QOS" in cluster.grescheck("run", "--partition=own", *SMALL).expect(4).output


def test_our_jobs_name_their_partition_so_that_no_plugin_chooses_one(tmp_path):
    with running_cluster(
        tmp_path, WITH_A_SECOND_PARTITION, job_submit=job_submit('job.partition = job.partition or "urgent"')
    ) as cluster:
        cluster.grescheck("run", *SMALL).expect(0)
        assert set(cluster.slurm("squeue", "-h", "-t", "all", "-o", "%P").split()) == {"accel"}


def test_a_moved_job_proves_nothing_unless_the_site_declares_the_move(tmp_path):
    with running_cluster(
        tmp_path, WITH_A_SECOND_PARTITION, job_submit=job_submit('job.partition = "urgent"')
    ) as cluster:
        output = cluster.grescheck("run", *SMALL).expect(10).output
        assert "from partition accel to urgent" in output
        assert "3 inconclusive" in output
        inventory = cluster.grescheck("inventory").expect(0).output
        for name, code in (("urgent", 0), ("accel", 10), ("urgnet", 4)):
            (tmp_path / "site.toml").write_text(f'{inventory}\n[[policy.rewrites]]\nmoves_to = ["{name}"]\n')
            output = cluster.grescheck("run", "--site=site.toml", *SMALL).expect(code).output
    assert "moves_to: no such partition in this file; did you mean 'urgent'" in output


@pytest.mark.parametrize("release", ["22.05", "26.05"])
def test_no_job_is_sent_to_be_moved_where_it_preempts(tmp_path, release):
    with running_cluster(tmp_path, release=release, job_submit=job_submit('job.partition = "urgent"')) as cluster:
        cluster.reconfigure(URGENT_PREEMPTS)
        assert "urgent may preempt those in accel" in cluster.grescheck("run", *SMALL).expect(4).output
        assert cluster.jobs("-t", "all") == {}


def test_a_move_that_only_a_job_reveals_stops_the_run(tmp_path):
    moves_some = job_submit('if job.mem_per_tres then job.partition = "urgent" end')
    with running_cluster(tmp_path, job_submit=moves_some) as cluster:
        cluster.reconfigure(URGENT_PREEMPTS)
        assert "urgent may preempt" in cluster.grescheck("run", "--max-jobs=1", *SMALL).expect(10).output
        assert len(cluster.jobs("-t", "all")) == 1


def test_in_a_federation_jobs_name_their_cluster(tmp_path):
    with running_cluster(tmp_path, WITH_A_DATABASE, "24.11") as cluster:
        cluster.slurm("sacctmgr", "-i", "add", "federation", "both", "clusters=elsewhere")
        eventually(lambda: "both" in cluster.slurm("scontrol", "show", "federation"))
        jobs = [job for result in cluster.grescheck("run", *SMALL).expect(0).run.results for job in result.jobs]
    assert ["--clusters=elsewhere" in job.request for job in jobs] == [True] * 3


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
    keep = ["--keep-caps"] * ("--user" in daemons)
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


def test_inventory_round_trip_and_twin(cluster):
    site = cluster.folder / "site.toml"
    site.write_text(cluster.grescheck("inventory").expect(0).output)
    assert 'name = "gpu-a[07-08]"' in site.read_text()
    assert "8 of 8 GPUs on 3 of 3 nodes" in cluster.grescheck("run", "--site", site, "-m", "sweep").expect(0).output
    twin = grescheck("run", "--layout", site, "--site", site, "-m", "sweep", cwd=cluster.folder).expect(0)
    assert twin.run.sandbox


def test_a_payload_runs_on_all_of_a_nodes_gpus_at_once(cluster):
    meet = 'touch "here-$CUDA_VISIBLE_DEVICES"; until [ "$(ls here-* | wc -l)" = 3 ]; do sleep 0.1; done'
    payload = f'{meet}; echo "<b>GPU $CUDA_VISIBLE_DEVICES"; [ "$CUDA_VISIBLE_DEVICES" != 1 ]'
    done = cluster.grescheck(
        "run", "-m", "sweep", "--nodelist=gpu-a07", "--payload", payload, "--payload-timeout=20"
    ).expect(1)
    assert [(node.name, node.proven, node.failed) for node in done.run.coverage] == [("gpu-a07", (0, 2), (1,))]
    assert "<b>GPU 1" in (done.out / "payload/gpu-a07-gpu1.log").read_text()
    assert "the sweep is partial: the selection leaves out big1,gpu-a08" in done.output
    assert "had a --payload" in cluster.grescheck("run", "--lf").expect(4).output
    assert "3 of 3 GPUs on 1 of 1 nodes" in cluster.grescheck("run", "--lf", "--payload=true").expect(0).output
    assert len(list(done.out.glob("earlier-*/payload/*.log"))) == 3


@pytest.mark.parametrize(("rest", "code"), [("printf done", 0), ("printf done; sleep 600", 1)])
def test_what_a_payload_leaves_running_holds_no_gpu(cluster, rest, code):
    payload = f"sleep 6543.21 & setsid sleep 60 & {rest}"
    done = cluster.grescheck(
        "run", "-m", "sweep", "--nodelist=big1", "--payload", payload, "--payload-timeout=2", "--queue-timeout=10"
    ).expect(code)
    assert (done.out / "payload/big1-gpu0.log").read_text().splitlines()[1:] == ["done"]
    eventually(lambda: not processes_naming("sleep\0006543.21"))


def test_check_does_not_call_a_request_impossible_for_a_reservation(cluster):
    cluster.slurm("scontrol", "create", "reservation", "Nodes=big1", "StartTime=now", "Duration=20", "Users=daemon")
    eventually(lambda: "RESERVED" in cluster.slurm("scontrol", "show", "node", "big1"))
    check = ("check", "--queue-timeout=20", "--", "--nodes=3")
    assert "needs some of big1" in cluster.grescheck(*check, "--gpus=3").expect(10).output
    assert "must be refused" in cluster.grescheck(*check, "--gpus=30").expect(0).output


def test_a_payload_is_never_dropped(cluster):
    assert "--payload is empty" in cluster.grescheck("run", "--payload= ").expect(4).output
    assert "0 of 8 GPUs" in cluster.grescheck("run", *SMALL, "--payload=false", "--out=first").expect(1).output
    assert (
        "3 lost coverage"
        in cluster.grescheck("run", "-k", f"({SMALL[1]}) or sweep", "--baseline=first").expect(1).output
    )


def test_the_vendors_tool_is_compared(cluster):
    tool = cluster.folder / "nvidia-smi"
    tool.write_text('#!/bin/sh\nfor n in 0 1 2; do echo "GPU $n: NVIDIA H200 (UUID: GPU-$n)"; done\n')
    tool.chmod(stat.S_IRWXU)
    path = f"{cluster.folder}:{cluster.client.environment['PATH']}"
    done = cluster.grescheck("run", "-m", "sweep", env={"PATH": path}).expect(1)
    assert [node.name for node in done.run.coverage if not node.is_complete] == ["big1"]


def test_personal_default_options_are_noticed(cluster, monkeypatch):
    file = cluster.folder / ".slurm/defaults"
    file.parent.mkdir()
    file.write_text("qos=urgent\n")
    monkeypatch.setattr(pwd, "getpwnam", lambda _: SimpleNamespace(pw_dir=cluster.folder))
    assert personal_defaults(cluster.client) is None
    cluster.reconfigure("CliFilterPlugins=user_defaults")
    assert personal_defaults(cluster.client) == file
    file.write_text("# qos=urgent\n\n")
    assert personal_defaults(cluster.client) is None
