"""`grescheck explain` on running, pending and ended jobs."""

import pytest
from audited import allocate, end_all, layout, on_releases, submit, through
from support import eventually, running_cluster

from grescheck.commands.main import main
from grescheck.target import cluster as cluster_target


@pytest.fixture
def explain(monkeypatch, capsys):
    """In this process, which is quicker."""

    def says(cluster, job, code, *phrases):
        monkeypatch.setattr(cluster_target, "Client", lambda: cluster.client)
        status = main(["explain", "--target=cluster", job])
        output = "".join(capsys.readouterr())
        assert (status, [each for each in phrases if each not in output]) == (code, []), output
        return output

    return says


@on_releases("24.11")
def test_a_ticket_gets_its_answer(tmp_path, release, explain):
    with running_cluster(tmp_path, layout("untyped"), release) as cluster:
        overbooking = allocate(cluster, "-N2 --gpus=4 --mem-per-gpu=8000 -J'\x1b[2Jsecret'")
        said = ("--gpus=4 --mem-per-gpu=8000", "n1: 1 CPU, 24000M, gpu:3", "KNOWN     memory.exists", "workaround")
        assert "secret" not in explain(cluster, overbooking, 1, *said, "pass      gpus.total")
        allocate(cluster, "-wn3 --mem=12000")
        waiting = submit(cluster, "--gres=gpu:2 --mem-per-gpu=8000")
        eventually(lambda: "Resources" in cluster.slurm("squeue", "-j", waiting))
        short = "2 GPUs are free on n3, but only 4000M of the 16000M that it needs"
        explain(cluster, waiting, 0, "Resources: it is next in line", "it can run", short)
        explain(cluster, submit(cluster, "-H --gres=gpu:1 -pdef_mem --mem=300"), 0, "--mem=300", "nothing is short")
        explain(cluster, submit(cluster, "-pmax_mem_node --mem=5000"), 0, "it can never run", "MaxMemPerNode=4000")
        assert "never run" not in explain(cluster, submit(cluster, "-H --gpus=6"), 0)
        array = submit(cluster, "-H --array=1-5 --exclusive")
        explain(cluster, f"{array}_3", 0, "its owner holds it", "it needs whole nodes")

        end_all(cluster)
        explain(cluster, overbooking, 1, "CANCELLED", "n1: 1 CPU, 24000M, gpu:3", "memory-overbooked")
        explain(cluster, waiting, 0, "it never started")
        explain(cluster, "4711", 10, "cannot be seen")

        both = submit(cluster, "-pdef_mem --gpus=2 -wn1 : -pdef_cpu --gpus=1 -wn2")
        eventually(lambda: len(cluster.jobs("-tR")) == 2)
        explain(cluster, both, 0, f"job {both}+0", "DefMemPerGPU=1000 of partition def_mem", "DefCpuPerGPU=2")
        assert "+1" not in explain(cluster, f"{both}+0", 0, "pass      cluster.gres_adds_up")
        raised = allocate(cluster, "-pmax_mem_cpu --mem-per-cpu=2500")
        explain(cluster, raised, 0, "under MaxMemPerCPU=1000 of partition max_mem_cpu")

        spoilt = cluster.grescheck("explain", both, env=through(cluster, r"s/(TresPerJob=\S*):2/\1:1/")).expect(1)
        assert "FAIL      gpus.total" in spoilt.output
        assert all("squeue" in call or " show " in call for call in (tmp_path / "calls.log").read_text().splitlines())


@on_releases()
def test_a_job_that_only_the_database_knows(tmp_path, release, explain):
    with running_cluster(tmp_path, layout("multi_type", accounting=True), release) as cluster:
        plain = allocate(cluster, "-wn2 --gpus=2")
        overbooking = allocate(cluster, "-N1 --gres=gpu:a100:1,gpu:v100:1 --mem-per-gpu=16000")
        resized = allocate(cluster, "-N2 -wn[2-3] --gres=gpu:1 --mem=300")
        cluster.slurm("env", "-C", str(tmp_path), "scontrol", "update", f"JobId={resized}", "NodeList=n2")
        end_all(cluster)
        eventually(lambda: cluster.slurm("sacct", "-nXa", "-oState").count("CANCELLED") == 3)
        cluster.restart_with("MinJobAge=2")
        eventually(lambda: not cluster.jobs("-tall"), 150)
        explain(cluster, plain, 0, "only the accounting database", "gres/gpu=2", "DefMemPerCPU=100", "accounted.gpus")
        explain(cluster, resized, 0, "it was resized")
        explain(cluster, overbooking, 0, "unjudged  accounted.exists")  # the controller has restarted since
        explain(cluster, "4711", 10, "nor has the accounting database")
