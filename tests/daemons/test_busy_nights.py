"""Night after night on a cluster that other people's jobs fill."""

import json
import time

import pytest
from support import ELSEWHERE, SMALL, eventually, finished, grescheck, job_submit, running_cluster

from grescheck.results.record import Verdict, swept_node
from grescheck.sandbox.cluster import Daemon

NIGHTLY = ("run", "-m", "sweep", "--proven-within=7d")


def fill(cluster):
    return [cluster.occupy(f"-w{node}", f"--gpus={n}") for node, n in (("gpu-a07", 3), ("gpu-a08", 3), ("big1", 2))]


def cancel(cluster, *job_ids):
    cluster.slurm("scancel", *job_ids)
    eventually(lambda: not cluster.jobs().keys() & set(job_ids))


def as_released(done):
    """Without the keys that the first release did not write."""
    run = json.loads((done.out / "run.json").read_text())
    for node in run["coverage"]:
        del node["details"]
    for job in (job for result in run["results"] for job in result.get("jobs", ())):
        job.pop("granted", None)
    (done.out.parent / "released.json").write_text(json.dumps({**run, "grescheck": "0.1.0"}))
    return "released.json"


def test_a_full_cluster_is_inconclusive_against_a_baseline_and_a_drained_node_is_worse(cluster):
    checks = ("run", "-k", f"({SMALL[1]}) or sweep", "--queue-timeout=2", "--max-jobs=2")
    released = as_released(cluster.grescheck(*checks[:3]).expect(0))
    (cluster.folder / "out").rename(cluster.folder / "golden")
    jobs = fill(cluster)
    done = cluster.grescheck(*checks, "--baseline=golden").expect(10)
    assert "coverage was lost only to occupancy" in done.output
    for baseline in ("golden", released):
        assert "0 lost coverage, 6 lost to occupancy" in cluster.grescheck("compare", baseline, "out").expect(10).output
    cluster.grescheck("run", "-m", "sweep", "--baseline=golden").expect(1)  # a narrower selection
    cancel(cluster, jobs[2])
    cluster.slurm("scontrol", "update", "nodename=gpu-a07", "state=drain", "reason=fan")
    assert (
        "1 lost coverage, 1 lost to occupancy" in cluster.grescheck(*checks[:3], "--baseline=golden").expect(1).output
    )


def test_a_job_that_waits_for_any_other_reason_is_lost_coverage(tmp_path):
    late = f'if io.open("{tmp_path}/late") then job.begin_time = os.time() + 600 end'
    with running_cluster(tmp_path, job_submit=job_submit(late)) as cluster:
        one = ("run", "-k", f"{SMALL[1]} and sbatch")
        cluster.grescheck(*one, "--out=golden").expect(0)
        cluster.occupy("--gpus=1")
        (tmp_path / "late").touch()
        assert "1 lost coverage" in cluster.grescheck(*one, "--baseline=golden", "--queue-timeout=2").expect(1).output


def test_proofs_add_up_over_nights_and_a_failure_withdraws_one(cluster):
    whole, part = cluster.occupy("-wgpu-a08", "--gpus=3"), cluster.occupy("-wgpu-a07", "--gpus=1")
    first = cluster.grescheck(*NIGHTLY).expect(10)
    assert "4 of 8 GPUs" in first.output
    assert "GPU 0,1,2 not proven within 7d" in first.output
    cancel(cluster, whole, part)
    held = cluster.occupy("-wbig1", "--gpus=1")
    second = cluster.grescheck(*NIGHTLY, "--max-jobs=1").expect(0)
    assert "7 seen, 1 proven by earlier runs" in second.output
    swept = sorted((each.jobs[0].job_ids, swept_node(each.id)) for each in second.run.results if each.jobs)
    assert [node for _, node in swept] == ["gpu-a07", "gpu-a08", "big1"]  # the one that is proven comes last
    assert "proven earlier" in (second.out / "gpus.csv").read_text()
    (cluster.folder / "golden.json").write_bytes((second.out / "run.json").read_bytes())
    cancel(cluster, held)
    jobs = fill(cluster)
    full = cluster.grescheck(*NIGHTLY, "--baseline=golden.json").expect(0)
    assert not any(result.jobs or result.verdict is Verdict.INCONCLUSIVE for result in full.run.results)
    assert 'state="proven_earlier",target="cluster"} 8.0' in (full.out / "metrics.prom").read_text()
    assert "0 of 8 GPUs" in cluster.grescheck(*NIGHTLY, "--payload=true").expect(10).output
    cancel(cluster, jobs[2])
    cluster.grescheck(*NIGHTLY, '--payload=[ "$CUDA_VISIBLE_DEVICES" = 0 ]').expect(1)
    cluster.occupy("-wbig1", "--gpus=2")
    assert "GPU 1 failed on" in cluster.grescheck(*NIGHTLY).expect(10).output
    assert "FAILING since" in cluster.grescheck("trend", "out").expect(0).output


def test_the_nightly_sweep_does_not_wait_for_what_is_taken(tmp_path):
    """One node has no CPU left, and one too little memory. A third is taken while the sweep is busy with big1."""
    pause = f"#!/bin/sh\nuntil [ -e {tmp_path}/go ]; do sleep 0.1; done\n"
    with running_cluster(tmp_path, ELSEWHERE.replace("07-08", "07-09"), task_prolog=pause) as cluster:
        cluster.occupy("-wgpu-a07", "-n12", "--mem=100")
        cluster.occupy("-wgpu-a08", "--mem=29990")
        began = time.monotonic()
        with cluster.started(*NIGHTLY, "--max-jobs=1") as process:
            eventually(lambda: cluster.jobs("-wbig1"))
            cluster.occupy("-wgpu-a09", "--gpus=3")
            (tmp_path / "go").touch()
            done = finished(process, tmp_path).expect(10)
        assert time.monotonic() - began < 60  # --queue-timeout is 300
        assert [node.note.partition(";")[0] for node in done.run.coverage] == [
            "",
            "other jobs hold the CPUs or memory that its free GPUs need",
            "other jobs are ahead of its job, which pended with Resources",
            "other jobs hold all of its GPUs",
        ]
        assert list(cluster.jobs().values()) == ["theirs"] * 3


def test_metrics_keep_their_place_and_tell_of_a_controller_that_is_down(cluster):
    cluster.grescheck("run", "-m", "sweep").expect(0)
    cluster.restart_with("MessageTimeout=1")
    cluster.admin.stop(Daemon.SLURMCTLD)
    text = (cluster.grescheck(*NIGHTLY, "--queue-timeout=1").expect(10).out / "metrics.prom").read_text()
    labels = '{kind="sweep",slurm_cluster="elsewhere",target="cluster"}'
    assert f"grescheck_run_exit_code{labels} 10.0" in text
    assert f"grescheck_cluster_answered{labels} 0.0" in text
    text = (cluster.grescheck(*NIGHTLY, "--baseline=gone").expect(4).out / "metrics.prom").read_text()
    assert f"grescheck_run_exit_code{labels} 4.0" in text


@pytest.mark.exhaustive
def test_a_sandboxs_holders_are_occupancy_too(tmp_path):
    grescheck(*NIGHTLY, "--occupancy=n1 gpus=2", cwd=tmp_path).expect(10)
    grescheck(*NIGHTLY, "--occupancy=n2 gpus=2", cwd=tmp_path).expect(0)
    grescheck("run", "-m", "sweep", "--out=golden", cwd=tmp_path).expect(0)
    grescheck("run", "-m", "sweep", "--occupancy=n1 gpus=2", "--baseline=golden", cwd=tmp_path).expect(10)


@pytest.mark.exhaustive
def test_a_gpu_that_turns_up_elsewhere_is_not_proven_where_it_was(tmp_path):
    with running_cluster(tmp_path, f'{ELSEWHERE}[[sandbox.hardware]]\nnodes = "gpu-a[07-08]"\n') as cluster:
        done = cluster.grescheck(*NIGHTLY).expect(0)
        one, other = (node.details[0].uuid for node in done.run.coverage[1:])
        file = done.out / "run.json"
        file.write_text(file.read_text().replace(one, "@@").replace(other, one).replace("@@", other))
        cluster.occupy("-wgpu-a07", "--gpus=3")
        done = cluster.grescheck(*NIGHTLY).expect(10)
        assert "gpu-a07: other jobs hold GPUs of it, and one that was proven there has moved" in done.output
