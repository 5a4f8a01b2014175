"""slurmrestd as a launcher, and the observers in JSON."""

import dataclasses
import os
import shlex
import struct
import subprocess
from pathlib import Path
from socket import AF_UNIX, SO_PEERCRED, SOL_SOCKET
from socket import socket as Socket

import pytest
from support import GRESCHECK, eventually, grescheck, job_submit, processes_naming, running_cluster, started

from grescheck.errors import NotApplicable
from grescheck.model.request import Request
from grescheck.model.submission import Submission
from grescheck.results.compare import Kind, compare
from grescheck.sandbox.installation import find_installation, find_slurmrestd
from grescheck.slurm.rest import ONLY_IN_THE_SANDBOX, newest_version
from grescheck.slurm.rest_body import body_of

# Of the two, only sbatch sets that variable. No rule but the comparison forbids the other type.
OTHER_GPUS_FOR_REST = 'if not job.environment.SLURM_SUBMIT_DIR then job.req_nodes = "n3" else job.req_nodes = "n1" end'
SITE = """format = 1
[[nodes]]
name = "n1"
cores_per_socket = 2
memory = "4G"
gres = "gpu:a100:2"
[[nodes]]
name = "n3"
cores_per_socket = 2
memory = "4G"
gres = "gpu:v100:2"
[[partitions]]
name = "gpu"
default = true
[scripts]
job_submit = "job_submit.lua"
"""


def test_a_difference_from_sbatch_fails_and_its_reproducer_shows_it(tmp_path):
    (tmp_path / "job_submit.lua").write_text(job_submit(OTHER_GPUS_FOR_REST))
    (tmp_path / "site.toml").write_text(SITE)
    done = grescheck("run", "--layout=site.toml", "-k", "slurmrestd-as_gres", cwd=tmp_path, release="24.11").expect(1)
    [failed] = (result for result in done.run.results if result.findings)
    assert {finding.rule for finding in failed.findings} == {"rest.same_as_sbatch"}

    pasted = f'grescheck() {{ {shlex.join(GRESCHECK)} "$@"; }}; {failed.jobs[0].reproducer}'
    shown = subprocess.run(["sh", "-c", pasted], cwd=tmp_path, capture_output=True, text=True, timeout=60).stdout
    assert "GRES=gpu:v100:2(IDX:0-1)" in shown
    assert "0: 0,1" in shown


def test_it_starts_on_demand_has_no_port_and_ends_with_a_killed_sandbox(tmp_path):
    assert "slurmrestd" not in grescheck("sandbox", "--", "sh", "-c", 'ls "${SLURM_CONF%/*}"', cwd=tmp_path).output

    script = 'echo "socket $GRESCHECK_REST_SOCKET"; sleep 3'
    with started("sandbox", "--slurmrestd", "--", "sh", "-c", script, cwd=tmp_path) as sandbox:
        socket = next(line for line in sandbox.stdout if line.startswith("socket ")).split()[1]
        with Socket(AF_UNIX) as peer:
            peer.connect(socket)
            daemon, _, _ = struct.unpack("3i", peer.getsockopt(SOL_SOCKET, SO_PEERCRED, 12))
        assert processes_naming(f"unix:{socket}")
        held = {os.readlink(each) for each in Path(f"/proc/{daemon}/fd").iterdir()}
        on_ports = [line.split()[9] for line in Path(f"/proc/{daemon}/net/tcp").read_text().splitlines()[1:]]
        assert on_ports
        assert held.isdisjoint(f"socket:[{inode}]" for inode in on_ports)
        assert Path(socket).parents[1].stat().st_mode & 0o077 == 0
        sandbox.kill()
    eventually(lambda: not processes_naming(socket) and not Path(socket).exists())


def test_on_a_busy_cluster_json_is_read_and_no_slurmrestd_is_contacted(tmp_path):
    with running_cluster(tmp_path, release="24.11") as cluster:
        cluster.occupy("--gpus=1")
        done = cluster.grescheck("run", "-k", "test_json or slurmrestd-as_gres").expect(0)
    reasons = {each.id.rpartition("::")[2]: each.reason for each in done.run.results if "slurmrestd" in each.id}
    assert list(reasons.values()) == [ONLY_IN_THE_SANDBOX] * 3
    passed = {name for name, verdict in done.verdicts().items() if verdict == "pass"}
    assert {f"test_a_job_in_json[sbatch-{each}]" for each in ("scontrol", "squeue")} <= passed
    assert {f"test_its_nodes_in_json[sbatch-{each}]" for each in ("scontrol", "sinfo")} <= passed


def test_a_slurmrestd_that_refuses_the_sandbox_does_not_fail_an_upgrade(tmp_path):
    runs = []
    for release in ("24.11", "26.05"):
        (tmp_path / release).mkdir()
        selected = "slurmrestd-as_gres or (test_a_job_in_json and squeue)"
        runs.append(grescheck("run", "-k", selected, cwd=tmp_path / release, release=release).expect(0).run)
    compared = compare(*runs)
    assert [change.kind for change in compared.changes if "as_gres" in change.id] == [Kind.DOCUMENTED_CHANGE]
    assert not compared.exit_code


def test_without_the_daemon_the_reason_is_given(tmp_path, monkeypatch):
    debians = find_installation("22.05")
    programs = {name: path for name, path in debians.programs.items() if name != "slurmrestd"}
    with pytest.raises(NotApplicable, match=r"this build of Slurm 22\.05\S* has no slurmrestd"):
        find_slurmrestd(dataclasses.replace(debians, programs=programs, is_debians=False))

    monkeypatch.setenv("GRESCHECK_CACHE", str(tmp_path))
    monkeypatch.setenv("GRESCHECK_DEBIAN_MIRROR", f"file:{tmp_path}/offline")
    with pytest.raises(NotApplicable, match="the cache has no slurmrestd, and it cannot be fetched"):
        find_slurmrestd(dataclasses.replace(debians, programs=programs))


def test_the_newest_version_that_takes_jobs_is_chosen():
    paths = ("/slurm/v0.0.9/job/submit", "/slurm/v0.0.41/job/submit", "/slurmdb/v0.0.42/jobs", "/slurm/v0.0.43/ping")
    assert newest_version('{"paths": {' + ", ".join(f'"{path}": {{}}' for path in paths) + "}}") == "v0.0.41"


@pytest.mark.parametrize(
    ("version", "fields"),
    [
        ("v0.0.38", {"gpus": "a100:2", "memory_per_gpu": 100}),
        ("v0.0.39", {"tres_per_job": "gres:gpu:a100:2", "memory_per_tres": "gres:gpu:100"}),
        ("v0.0.42", {"tres_per_job": "gres/gpu:a100:2", "memory_per_tres": "gres/gpu:100"}),
    ],
)
def test_each_version_gets_its_own_fields_and_no_option_is_dropped(version, fields):
    request = Request(gpus="a100:2", mem_per_gpu=100)
    job = body_of(Submission((request,)), version, "", {})["job"]
    assert job == {**fields, "environment": job["environment"]}
    with pytest.raises(NotApplicable, match=f"{version} has no field for --gpu-freq=low"):
        body_of(Submission((request.but(gpu_freq="low"),)), version, "", {})
