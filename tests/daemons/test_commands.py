"""check, explore and sandbox, and the command line itself."""

import os
import pwd
import re
import subprocess
import sys

import pytest
from broken_sites import broken_layout
from support import ROOT, finished, grescheck, started


@pytest.mark.parametrize(
    ("arguments", "code", "says"),
    [
        (["--", "-N2", "--gpus=3", "--mem-per-gpu=1G"], 0, "pass      memory.per_gpu"),
        (["--launcher=salloc", "--", "--gpus=1", ":", "--gpus=2"], 0, "pass      components.count"),
        (["--", "--gres=gpu:9"], 0, "pass      admission.refuses"),
        (["--", "--gpus=1", "--mincpus=3"], 0, "unjudged  cpus.no_surplus"),
        (["--slurm=24.11", "--", "--gpus=5", "--cpus-per-gpu=2"], 1, "known defect surplus-cpus"),
        (["--", "--gpus=1", "--partition=nowhere"], 10, "no evidence"),
        (["--", "--gpus=1", "--mem-per-gpuu=1G"], 10, "an option that we do not model"),
        (["--", "--gpus=1", "hostname"], 4, "no program"),
        (["--gpus=1"], 4, "go after --"),
    ],
)
def test_check(tmp_path, arguments, code, says):
    assert says in grescheck("check", *arguments, cwd=tmp_path).expect(code).output


def test_check_reads_a_script_and_never_runs_it(tmp_path):
    (tmp_path / "precious.log").write_text("results")
    lines = [
        "#!/bin/sh",
        "#SBATCH --gpus=2 -N1",
        f"#SBATCH -o {tmp_path}/precious.log",
        f"#SBATCH --comment='$(touch {tmp_path}/ran)'",
        f"touch {tmp_path}/ran",
    ]
    (tmp_path / "job.sbatch").write_text("\r\n".join(lines))
    output = grescheck("check", "job.sbatch", cwd=tmp_path).expect(0).output
    assert "task 0 sees 0,1" in output
    assert ((tmp_path / "precious.log").read_text(), (tmp_path / "ran").exists()) == ("results", False)


def test_explore_finds_and_shrinks_a_fault(tmp_path):
    layout = broken_layout("memory_halved", tmp_path)
    done = grescheck(
        "explore", "--slurm=22.05", "--layout", layout, "--seed=3", "--max-examples=60", cwd=tmp_path
    ).expect(1)
    reports = [path.read_text() for path in done.out.glob("new-*.md")]
    smallest = min(reports, key=lambda report: report.count(" --"))
    assert re.search(r"srun \S+ --mem-per-gpu=100 sh -c", smallest)
    for part in ("Slurm 22.05", "NodeName=n[1-2]", "srun(1)", "expected "):
        assert part in smallest


def test_explore_takes_the_sandbox_even_where_a_cluster_is_configured(tmp_path):
    done = grescheck(
        "explore", "--seed=1", "--max-examples=20", cwd=tmp_path, env={"SLURM_CONF": "/nowhere"}, release=None
    )
    assert "20 of 20 requests on sandbox" in done.output


def test_two_sandboxes_at_once(tmp_path):
    command = (
        "sandbox",
        "--",
        "sh",
        "-c",
        "srun --gpus=2 -N1 printenv SLURM_JOB_ID CUDA_VISIBLE_DEVICES; sleep 1; exit 7",
    )
    with started(*command, cwd=tmp_path) as first, started(*command, cwd=tmp_path) as second:
        assert [finished(each, tmp_path).expect(7).output for each in (first, second)] == ["1\n0,1\n"] * 2


def test_a_sandbox_is_closed_to_others(cluster):
    assert cluster.sandbox.folder.stat().st_mode & 0o077 == 0
    # Its ports exist only in its own network.
    assert os.readlink("/proc/self/ns/net") != cluster.slurm("readlink", "/proc/self/ns/net").strip()
    if not os.geteuid():
        nobody = subprocess.run(
            [*cluster.client.prefix, "true"], user=pwd.getpwnam("nobody").pw_uid, capture_output=True
        )
        assert b"Permission denied" in nobody.stderr


@pytest.mark.parametrize(
    ("arguments", "code", "says"),
    [
        (["-n", "4"], 4, "--max-jobs"),
        (["--slurm=19.05"], 4, "choose 20.11, 22.05"),
        (["--layout=mixd"], 4, "did you mean 'mixed'"),
        (["--target=cluster", "--layout=mixed"], 4, "cannot go with"),
        (["--checks=no_such_package"], 4, "neither a file, a folder nor a package"),
        (["--checks=."], 4, "has no checks"),
        (["--max-jobs=0"], 4, "whole number"),
        (["--site=absent.toml"], 4, "absent.toml: No such file"),
        (["-k", "nothing_has_this_name"], 5, "NOTHING SELECTED"),
    ],
)
def test_usage(tmp_path, arguments, code, says):
    assert says in grescheck("run", *arguments, cwd=tmp_path).expect(code).output


def test_a_bare_pytest_collects_only_the_checks_and_starts_nothing(tmp_path):
    environment = {**os.environ, "GRESCHECK_CACHE": str(tmp_path / "cache")}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "--collect-only", "-q"],
        cwd=ROOT,
        env=environment,
        capture_output=True,
        text=True,
    )
    ids = [line for line in done.stdout.splitlines() if "::" in line]
    assert (done.returncode, list(tmp_path.iterdir())) == (0, [])
    assert len(ids) > 600
    assert all(each.startswith("slurm_tests/") for each in ids)
