"""Restarting, reconfiguring, resetting and upgrading one copy of a sandbox leaves the others alone."""

import dataclasses
import signal

import pytest
from support import RELEASES, WITH_A_DATABASE, RunningCluster, eventually, processes_naming, running_cluster

from grescheck.errors import UsageError
from grescheck.sandbox.cluster import Daemon
from grescheck.sandbox.daemons import Sandbox
from grescheck.sandbox.installation import find_installation
from grescheck.sandbox.layouts import load_layout
from grescheck.slurm.discovery import discover_nodes, read_config


def pids(copy):
    return {
        str(file.relative_to(copy.admin.folder)): file.read_text() for file in copy.admin.folder.rglob("slurm*.pid")
    }


def runs_a_step(copy, job_id):
    return (
        copy.slurm("srun", f"--jobid={job_id}", "--overlap", "--chdir=/", "printenv", "CUDA_VISIBLE_DEVICES") == "0\n"
    )


@pytest.mark.parametrize(("release", "multiple_slurmd"), [*((each, True) for each in RELEASES), ("22.05", False)])
def test_restart_reconfigure_and_reset(tmp_path, release, multiple_slurmd):
    installation = dataclasses.replace(find_installation(release), multiple_slurmd=multiple_slurmd)
    with Sandbox(load_layout("mixed"), installation) as sandbox:
        other, copy = RunningCluster(sandbox, tmp_path), RunningCluster(sandbox, tmp_path)
        theirs, untouched = other.occupy("--gpus=1"), pids(other)
        job_id, before = copy.occupy("--nodelist=n2", "--gres=gpu:a100:1"), pids(copy)

        copy.admin.restart(Daemon.SLURMCTLD)
        copy.admin.restart(Daemon.SLURMD, ["n2"])
        assert {name for name, pid in pids(copy).items() if pid != before[name]} == {
            "slurmctld.pid",
            "nodes/n2/slurmd.pid",
        }
        assert runs_a_step(copy, job_id)

        copy.admin.reconfigure({"slurm.conf": copy.admin.read("slurm.conf") + "MaxArraySize=77\n", "more.conf": ""})
        assert read_config(copy.client)["MaxArraySize"] == "77"
        assert job_id in copy.jobs("-t", "R")

        copy.slurm("scontrol", "update", "NodeName=n3", "State=drain", "Reason=fan")
        copy.admin.reset()
        assert (copy.jobs("-t", "all"), read_config(copy.client)["MaxArraySize"]) == ({}, "1001")
        assert {(node.state, node.used_gres) for node in discover_nodes(copy.client)} == {("idle", "")}
        assert not (copy.admin.folder / "more.conf").exists()
        copy.occupy("-N3", "--gpus=10")
        assert (other.jobs("-t", "R"), pids(other)) == ({theirs: "theirs"}, untouched)


def test_a_reset_ends_the_jobs_of_a_dead_controller(cluster):
    mark = f"MARK={cluster.folder}"
    cluster.occupy("--gpus=1", f"--export={mark}")
    eventually(lambda: processes_naming(mark))
    cluster.admin.send_signal(signal.SIGKILL, Daemon.SLURMCTLD)
    cluster.admin.reset()
    eventually(lambda: not processes_naming(mark))
    cluster.occupy("-N3", "--gpus=8")


def test_a_slow_start_is_not_given_up_for_an_earlier_death_or_one_in_another_copy(tmp_path):
    with Sandbox(load_layout("mixed"), find_installation("24.11")) as sandbox:
        other, copy = RunningCluster(sandbox, tmp_path), RunningCluster(sandbox, tmp_path)
        for each in (other, copy):
            with (each.admin.folder / "nodes/n1/slurmd.log").open("a") as log:
                log.write("fatal: an earlier slurmd\n")
        copy.admin.shut_down()
        start = copy.admin._isolation.start_daemons
        copy.admin._isolation.start_daemons = lambda script, env: start(f"(sleep 2; {script}\n) &", env)
        copy.admin.start_afresh(load_layout("mixed"))
        assert copy.occupy("--gpus=1") in copy.jobs("-t", "R")


def test_one_copy_is_upgraded_under_its_job(tmp_path):
    with Sandbox(load_layout("mixed"), find_installation("24.11")) as sandbox:
        other, copy = RunningCluster(sandbox, tmp_path), RunningCluster(sandbox, tmp_path)
        job_id = copy.occupy("--gres=gpu:a100:1")
        copy.admin.stop_all()
        copy.admin.install(find_installation("26.05"))
        copy.admin.start_all()
        assert [read_config(each.client)["SLURM_VERSION"][:5] for each in (other, copy)] == ["24.11", "26.05"]
        assert job_id in copy.jobs("-t", "R")


def test_what_the_sandbox_does_not_have_is_refused(cluster):
    with pytest.raises(UsageError, match="not the name of a file"):
        cluster.admin.reconfigure({"../munge.key": ""})
    with pytest.raises(UsageError, match="no node 'n9'"):
        cluster.admin.restart(Daemon.SLURMD, ["n9"])
    with pytest.raises(ValueError, match="slurmdb"):
        cluster.admin.restart("slurmdb")


def test_a_slurmdbd_that_dies_starts_again(tmp_path):
    with running_cluster(tmp_path, WITH_A_DATABASE, "24.11") as cluster:
        pid_file = cluster.admin.folder / "../accounting/slurmdbd.pid"
        earlier = pid_file.read_text()
        cluster.sandbox.isolation.send_signal(signal.SIGBUS, [pid_file])
        eventually(lambda: pid_file.read_text() != earlier)
        eventually(lambda: cluster.client.run("sacctmgr", "-nP", "show", "cluster").stdout.startswith("elsewhere|"))
