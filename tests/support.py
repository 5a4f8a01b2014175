"""What the tests share: running grescheck, and a real cluster that it did not start."""

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from grescheck.jobs.pool import Pool
from grescheck.model.options import parse_components
from grescheck.model.submission import Submission, with_steps
from grescheck.polling import poll
from grescheck.results import record
from grescheck.sandbox.cluster import Daemon
from grescheck.sandbox.daemons import Sandbox
from grescheck.sandbox.installation import find_installation
from grescheck.sandbox.layouts import load_layout
from grescheck.sandbox.patterns import chosen_occupancy
from grescheck.target.choice import CONFIGURATION_FOLDERS
from grescheck.target.options import TargetOptions
from grescheck.target.sandbox import SandboxTarget

ROOT = Path(__file__).resolve().parent.parent
GRESCHECK = (sys.executable, "-m", "grescheck")
RELEASES = ("20.11", "22.05", "24.11", "26.05")
DEFAULT_RELEASE = "22.05"  # of Debian's, so that no test depends on what the host has
RELEASED = ROOT / "fixtures/released/c43f5cb"
RELEASES_RUN = sorted(path.name for path in (ROOT / "fixtures/captured").iterdir())  # own builds too
CAN_ENFORCE = os.geteuid() == 0 and Path("/sys/fs/cgroup/devices").is_dir()  # v2 needs a scope from systemd
LAYOUTS = ("mixed", "untyped", "threads", "multi_type")

# Other names, sizes and types than any shipped layout has.
ELSEWHERE = """
name = "elsewhere"
[settings]
def_mem_per_cpu = "200M"
[[nodes]]
name = "gpu-a[07-08]"
sockets = 2
cores_per_socket = 6
memory = "30000M"
gres = "gpu:h200:3"
[[nodes]]
name = "big1"
cores_per_socket = 16
memory = "40G"
gres = "gpu:l40s:2"
[[partitions]]
name = "accel"
default = true
"""
SMALL = ("-k", "test_with_one_gpu and not per_node and not per_task and 123M")  # a job for each launcher
COMPARISONS = ("test_no_uuid_appears_twice", "test_one_type_is_one_model", "test_like_nodes_have_like_cores")
URGENT_PREEMPTS = (
    "PreemptType=preempt/partition_prio\nPreemptMode=cancel\nPartitionName=urgent Nodes=ALL PriorityTier=9"
)
WITH_A_DATABASE = ELSEWHERE.replace(
    "[settings]", '[settings]\naccounting = true\naccounting_storage_enforce = "limits,qos"'
)


@dataclass
class Done:
    code: int
    output: str
    out: Path

    @property
    def run(self):
        return record.load(self.out)

    def verdicts(self):
        return {result.id.rpartition("::")[2]: result.verdict.value for result in self.run.results}

    def verdicts_of_jobs(self):
        """Without the comparisons of swept nodes, which fake GPUs give nothing to compare."""
        return {name: verdict for name, verdict in self.verdicts().items() if name not in COMPARISONS}

    def expect(self, code):
        assert self.code == code, self.output[-6000:]
        return self


def grescheck(*arguments, cwd, **options):
    """`cwd` is a scratch folder; a run's results go to out/ in it."""
    with started(*arguments, cwd=cwd, **options) as process:
        return finished(process, cwd)


def started(command, *arguments, cwd, prefix=(), env=None, release=DEFAULT_RELEASE):
    """In a sandbox of `release`, unless that is None or the arguments name another."""
    words = [str(each) for each in arguments]
    if command in ("run", "explore", "upgrade", "matrix") and not any("--out" in word for word in words):
        words.insert(0, "--out=out")
    if release and command in ("run", "explore", "check", "sandbox", "inventory"):
        words.insert(0, f"--slurm={release}")
    variables = {**os.environ, "XDG_STATE_HOME": str(cwd / "state"), **(env or {})}
    if "history" not in words:  # as in `-m history`
        path = os.pathsep.join(filter(None, [str(ROOT / "tests/plugins"), variables.get("PYTHONPATH")]))
        variables.update(PYTEST_PLUGINS="without_histories", PYTHONPATH=path)
    return subprocess.Popen(
        [*prefix, *GRESCHECK, command, *words],
        cwd=cwd,
        env=variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def hiding_the_hosts_cluster():
    """What goes before a command that chooses its own target, so that it never takes a real cluster."""
    mounts = [f"mount -t tmpfs none {each} && " for each in CONFIGURATION_FOLDERS if Path(each, "slurm.conf").exists()]
    as_user = ("--map-current-user", "--keep-caps") if os.geteuid() else ()
    prefix = ("unshare", *as_user, "--mount", "sh", "-c", f'{"".join(mounts)}exec "$@"', "sh") if mounts else ()
    ask = "from grescheck.target.choice import cluster_is_configured as found; print(found())"
    if subprocess.check_output([*prefix, sys.executable, "-c", ask], text=True) != "False\n":
        pytest.skip("this host finds its cluster in a way that we cannot hide, and the test would send jobs there")
    return prefix


def released_checks(folder):
    """The option that adds a user's copies of the released check files to a run."""
    copies = folder / "released_checks"
    copies.mkdir()
    with tarfile.open(RELEASED / "checks.tar.gz") as archive:
        for member in (member for member in archive if member.isfile()):
            (copies / Path(member.name).name).write_bytes(archive.extractfile(member).read())
    return f"--checks={copies}"


def released_record(name, folder):
    """The record that the release wrote of a broken site."""
    with tarfile.open(RELEASED / "failures.tar.gz") as archive:
        (folder / "released.json").write_bytes(archive.extractfile(f"{name}.json").read())
    return record.load(folder / "released.json")


def finished(process, cwd):
    output, _ = process.communicate()
    return Done(process.returncode, output, cwd / "out")


def eventually(condition, seconds=30):
    result = poll(condition, seconds, longest_pause=0.1)
    assert result, "it never happened"
    return result


class RunningCluster:
    """Real daemons, which grescheck reaches as it would a site's: through PATH and SLURM_CONF."""

    def __init__(self, sandbox, folder):
        self.sandbox, self.folder = sandbox, folder
        self.admin = sandbox.start_copy()
        self.client = self.admin.client

    def grescheck(self, *arguments, env=None):
        with self.started(*arguments, env=env) as process:
            return finished(process, self.folder)

    def started(self, *arguments, env=None):
        variables = {**self.client.environment, **(env or {})}
        return started(*arguments, cwd=self.folder, prefix=self.client.prefix, env=variables, release=None)

    def slurm(self, *arguments):
        return self.client.output(*arguments)

    def jobs(self, *filters):
        """The names of the jobs in the queue, by id."""
        return dict(line.split(maxsplit=1) for line in self.slurm("squeue", "-h", "-o", "%A %j", *filters).splitlines())

    def occupy(self, *options):
        """Starts a job that is not grescheck's."""
        job_id = self.slurm(
            "sbatch", "--parsable", "-o", "/dev/null", "-D", "/", "-J", "theirs", *options, "--wrap=sleep 600"
        ).strip()
        eventually(lambda: job_id in self.jobs("-t", "R"))
        return job_id

    def hold(self, occupancy):
        """Starts holder jobs in place of any earlier ones. It takes what --occupancy does, such as "uneven"."""
        self.admin.occupy(chosen_occupancy(occupancy, self.sandbox.layout))

    def with_slow_srun(self, option):
        """Variables under which the real srun starts 2 s late if it has that option, as on a loaded login node."""
        folder, path = self.folder / "slow", self.client.environment["PATH"]
        folder.mkdir()
        delay = f'case " $* " in *" {option} "*) sleep 2;; esac'
        (folder / "srun").write_text(f'#!/bin/sh\n{delay}\nexec {shutil.which("srun", path=path)} "$@"\n')
        (folder / "srun").chmod(0o755)
        return {"PATH": f"{folder}:{path}"}

    def restart_controller(self, after=0):
        """Returns before the nodes have registered."""
        self.admin.stop(Daemon.SLURMCTLD)
        time.sleep(after)
        self.admin.start(Daemon.SLURMCTLD)

    def restart_with(self, lines):
        """Adds to slurm.conf what no layout can say."""
        self.admin.write({"slurm.conf": f"{self.admin.read('slurm.conf').replace('PreemptMode=off', '')}{lines}\n"})
        self.admin.restart(Daemon.SLURMCTLD)


@contextlib.contextmanager
def running_cluster(folder, layout=ELSEWHERE, release=DEFAULT_RELEASE, **scripts):
    """Each of `scripts` is the text of a job_submit, prolog, epilog or task_prolog."""
    for name, text in scripts.items():
        (folder / name).write_text(text)
    entries = "".join(f'{name} = "{name}"\n' for name in scripts)
    (folder / "layout.toml").write_text(f"{layout}\n[scripts]\n{entries}")
    with Sandbox(load_layout(str(folder / "layout.toml")), find_installation(release)) as sandbox:
        yield RunningCluster(sandbox, folder)


def job_submit(body):
    return (
        f"function slurm_job_submit(job)\n{body}\nreturn slurm.SUCCESS\nend\nfunction slurm_job_modify() return "
        "slurm.SUCCESS end\n"
    )


def processes_naming(text):
    """The command lines of processes whose environment or command line holds the text."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            command = (folder / "cmdline").read_bytes()
            if text.encode() in command + (folder / "environ").read_bytes():
                found.append(command.replace(b"\0", b" ").decode(errors="replace"))
    return found


def judged_jobs(submissions, release=DEFAULT_RELEASE, layout=None, occupancy=None):
    """Runs each submission on a sandbox of its own, and returns the jobs under the same keys."""
    with SandboxTarget(TargetOptions(slurm=release, layout=layout, occupancy=occupancy)) as target:
        pool = Pool(target)
        try:
            futures = {key: pool.job(target.scope.confine(each, as_typed=True)) for key, each in submissions.items()}
            works = {key: future.result() for key, future in futures.items()}
        finally:
            pool.close()
    errors = [(key, work.error) for key, work in works.items() if work.error]
    assert not errors, errors
    return {key: work.jobs[0] for key, work in works.items()}


def submission(command):
    """From a command line such as `sbatch -H --gpus=2`. Steps may follow, each after a `; `."""
    command, *steps = command.split("; ")
    if steps:
        return with_steps(submission(command), *(submission(step).requests[0] for step in steps))
    if command.startswith(prefix := "grescheck check --launcher=slurmrestd --"):
        return submission(command.replace(prefix, "sbatch")).but(through_rest=True)
    launcher, *words = shlex.split(command)
    components, withheld = parse_components(words)
    return Submission(tuple(each.but(hold="--hold" in withheld) for each in components), launcher)
