"""What the tests of `audit` and `explain` share."""

import re
import shlex
import shutil

import pytest
from support import RELEASES, ROOT, eventually

WITH_ACCOUNTING = '[settings]\naccounting = true\naccounting_storage_tres = "gres/gpu"'


def on_releases(*in_ci):
    marked = [pytest.param(each, marks=() if each in in_ci else pytest.mark.exhaustive) for each in RELEASES]
    return pytest.mark.parametrize("release", marked)


def layout(name, accounting=False):
    text = (ROOT / f"fixtures/clusters/{name}.toml").read_text()
    return text.replace("[settings]", WITH_ACCOUNTING) if accounting else text


def allocate(cluster, options):
    """A running job that starts no process."""
    done = cluster.client.run("salloc", "--no-shell", "--immediate=5", *shlex.split(options))
    return re.search(r"Granted job allocation (\d+)", done.stderr)[1]


def submit(cluster, options):
    return cluster.slurm(
        "sbatch", "--parsable", "-o/dev/null", "-D/", "--wrap=sleep 600", *shlex.split(options)
    ).strip()


def end_all(cluster):
    cluster.slurm("scancel", *cluster.jobs())
    eventually(lambda: not cluster.jobs())


def through(cluster, edit=""):
    """Variables under which Slurm's commands are logged to calls.log, and sed spoils what the real ones print."""
    folder, path = cluster.folder / "spoiling", cluster.client.environment["PATH"]
    folder.mkdir(exist_ok=True)
    (cluster.folder / "calls.log").write_text("")
    for name in ("scontrol", "squeue", "sacct", "sacctmgr", "sbatch", "srun", "salloc", "scancel"):
        real, log = shutil.which(name, path=path), cluster.folder / "calls.log"
        script = f'set -o pipefail; echo {name} "$@" >>{log}; {real} "$@" | sed -E {shlex.quote(edit)}'
        (folder / name).write_text(f"#!/bin/bash\n{script}\n")
        (folder / name).chmod(0o755)
    return {"PATH": f"{folder}:{path}"}


def audit(cluster, *arguments, edit=None):
    return cluster.grescheck("audit", "--out=out", *arguments, env=None if edit is None else through(cluster, edit))


def with_verdict(done, verdict):
    """The rules, or other checks, that came to it."""
    return {name.rpartition("[")[2].rstrip("]") for name, each in done.verdicts().items() if each == verdict}
