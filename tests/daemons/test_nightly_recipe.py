"""The recipe in docs/nightly.md, as it is written there."""

import re
import shlex
import subprocess

import pytest
from support import GRESCHECK, ROOT


@pytest.mark.parametrize(
    ("codes", "worst"), [("0 0 0 0 0", 0), ("0 0 10 0 0", 10), ("0 4 10 0 0", 4), ("0 10 4 0 0", 4), ("4 1 4 10 0", 1)]
)
def test_a_busy_night_hides_no_error(codes, worst, tmp_path):
    _, night = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/nightly.md").read_text(), re.DOTALL)
    (tmp_path / "checks").mkdir()
    parts = f"codes='{codes}'; grescheck() {{ set -- $codes; first=$1; shift; codes=$*; return $first; }}"
    assert subprocess.run(["/bin/sh", "-c", f"{parts}\n{night}"], env={"HOME": str(tmp_path)}).returncode == worst


@pytest.mark.exhaustive
def test_the_recipe(cluster):
    setup, night = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/nightly.md").read_text(), re.DOTALL)
    checks = cluster.folder / "checks"
    program = checks / "venv/bin/grescheck"
    program.parent.mkdir(parents=True)
    program.write_text(f'#!/bin/sh\nexec {shlex.join(GRESCHECK)} "$@"\n')
    program.chmod(0o755)

    def shell(script, code):
        variables = {**cluster.client.environment, "HOME": str(cluster.folder), "XDG_STATE_HOME": str(checks / "state")}
        done = subprocess.run(
            [*cluster.client.prefix, "sh", "-c", script], env=variables, capture_output=True, text=True
        )
        assert done.returncode == code, done.stdout[-6000:] + done.stderr
        return done.stdout

    def exit_codes():
        metrics = (checks / "grescheck-results/metrics.prom").read_text()
        return dict(re.findall(r'exit_code\{kind="(\w+)".* (\d+)\.0', metrics))

    shell(f"set -e\n{setup}", 0)
    cluster.occupy("--gpus=1", "--mem=100", "-wbig1")
    said = shell(night, 10)
    assert "7 of 8 GPUs" in said
    assert exit_codes() == {"audit": "0", "sweep": "10", "checks": "0"}
    assert ": 3 runs" in (checks / "grescheck-results/trend.html").read_text()
    (checks / "site.toml").write_text("no longer a site file")
    shell(night, 4)
    assert exit_codes() == {"audit": "4", "sweep": "4", "checks": "4"}
