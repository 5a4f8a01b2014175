"""The wheel, an install from git, and the README's commands from a fresh clone."""

import os
import pwd
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest
from support import ROOT, hiding_the_hosts_cluster

FEW = ["-k", "mem_per_gpu and three_on_two_nodes"]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, (done.stdout + done.stderr)[-4000:]
    return done.stdout


def clone(into):
    """Of the working tree, so that what is not yet committed is tested too."""
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (into / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, into / name)
    for words in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "test"],
    ):
        run("git", *words, cwd=into)
    return into


def test_the_wheel_and_an_install_from_git_run_outside_the_checkout(tmp_path):
    source = clone(tmp_path / "source")
    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, source)
    [wheel] = tmp_path.glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.partition("/")[0].partition("-")[0] for name in names} == {"grescheck"}
    for name in (
        "conftest.py",
        "slurm_tests/test_mem_per_gpu.py",
        "config/known-defects.toml",
        "fixtures/clusters/mixed.toml",
    ):
        assert f"grescheck/suite/{name}" in names
    assert b"pytest11" not in zipfile.ZipFile(wheel).read(
        next(name for name in names if name.endswith("entry_points.txt"))
    )

    venv, elsewhere = tmp_path / "an install", tmp_path / "some where"
    elsewhere.mkdir()
    run(sys.executable, "-m", "venv", venv)
    for requirement in ([wheel], ["--force-reinstall", "--no-deps", f"git+{source.as_uri()}"]):
        run(venv / "bin/python", "-m", "pip", "install", *requirement)
        assert "3 passed" in run(venv / "bin/grescheck", "run", "--slurm=22.05", *FEW, cwd=elsewhere)
    assert len(list(elsewhere.glob("grescheck-results/*/report.html"))) == 2
    assert not [
        path
        for path in venv.glob("lib/*/site-packages/grescheck/**/*")
        if path.name in (".pytest_cache", "grescheck-results")
    ]


@pytest.mark.xdist_group("second")
def test_the_readmes_commands_from_a_fresh_clone(tmp_path):
    checkout = clone(tmp_path / "checkout")
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    commands = [line for block in blocks for line in block.splitlines() if not line.startswith("scripts/test")]
    assert len(commands) > 4
    output = run(
        *hiding_the_hosts_cluster(),
        "sh",
        "-ec",
        "\n".join(commands),
        cwd=checkout,
        env={**os.environ, "GRESCHECK_VENV": ""},
    )
    assert output.count("grescheck: PASSED") >= 2


@pytest.mark.skipif(os.geteuid() != 0, reason="every other test is then run by an ordinary user")
@pytest.mark.xdist_group("first")
def test_an_ordinary_user_with_a_read_only_checkout_beside_another_users_sandbox(cluster):
    user = pwd.getpwnam("nobody")
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        checkout = clone(home / "checkout")
        os.chown(home, user.pw_uid, user.pw_gid)
        kept = {
            key: value
            for key, value in os.environ.items()
            if re.search("PIP_|proxy|CERT|GRESCHECK_DEBIAN", key, re.IGNORECASE)
        }
        environment = {**kept, "HOME": name, "PATH": "/usr/bin:/bin", "GRESCHECK_VENV": f"{name}/venv"}
        output = run(
            checkout / "scripts/run",
            "--target=sandbox",
            "-k",
            "mem_per_gpu",
            cwd=home,
            env=environment,
            user=user.pw_uid,
            group=user.pw_gid,
            extra_groups=[],
        )
        assert int(re.search(r"(\d+) passed", output)[1]) >= 60
    assert cluster.jobs("-t", "all") == {}
    cluster.occupy("--gpus=1")
