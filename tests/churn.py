"""A busy cluster: several users send varied jobs, and an administrator changes them, while an audit reads."""

import contextlib
import dataclasses
import functools
import os
import pwd
import random
import re
import threading
from collections import Counter, namedtuple

from support import finished, running_cluster, started

from grescheck.sandbox.cluster import Daemon

USERS, AUDITOR = ("daemon", "bin", "sys"), "nobody"
IS_ROOT = os.geteuid() == 0  # only root's daemons serve other users
LAYOUT = """
name = "busy"
[settings]
def_mem_per_cpu = "100M"
[[nodes]]
name = "a[1-6]"
sockets = 2
cores_per_socket = 16
threads_per_core = 2
memory = "64000M"
gres = "gpu:a100:8(S:0-1)"
[[nodes]]
name = "b[1-4]"
sockets = 2
cores_per_socket = 16
memory = "48000M"
gres = "gpu:8"
[[nodes]]
name = "c[1-2]"
sockets = 2
cores_per_socket = 24
memory = "32000M"
gres = "gpu:a100:8,gpu:v100:8"
[[nodes]]
name = "s1"
cores_per_socket = 32
memory = "32000M"
gres = "gpu:a100:4,shard:32"
[[nodes]]
name = "h[1-2]"
cores_per_socket = 16
memory = "32000M"
gres = "gpu:a100:8"
# A heterogeneous job starts only in a backfill pass, and until then its whole partition waits.
[[partitions]]
name = "het"
nodes = "h[1-2]"
""" + "".join(
    f'[[partitions]]\nname = "{name}"\nnodes = "a[1-6],b[1-4],c[1-2],s1"\n{setting}\n'
    for name, setting in {
        "gpu": "default = true",
        "def_mem": "def_mem_per_gpu = 1000",
        "def_cpu": "def_cpu_per_gpu = 2",
        "max_mem_cpu": "max_mem_per_cpu = 1000",
    }.items()
)


def as_user(client, name):
    """Slurm knows only the user id. The capability lets that user read this Python and checkout."""
    if not IS_ROOT:
        return client
    user = pwd.getpwnam(name)
    switch = f"setpriv --reuid={user.pw_uid} --regid={user.pw_gid} --clear-groups"
    caps = "--securebits=+no_setuid_fixup --inh-caps=+dac_override --ambient-caps=+dac_override"
    return dataclasses.replace(client, prefix=(*client.prefix, *switch.split(), *caps.split()))


def by_an_ordinary_user(cluster, *arguments, env=None):
    cluster.sandbox.folder.chmod(0o755)
    client = as_user(cluster.client, AUDITOR)
    variables = {**client.environment, "PYTHONDONTWRITEBYTECODE": "1", **(env or {})}
    with started(*arguments, cwd=cluster.folder, prefix=client.prefix, env=variables, release=None) as process:
        return finished(process, cluster.folder)


@contextlib.contextmanager
def stock_cluster(folder, release):
    """Without the sandbox's SchedulerParameters."""
    with running_cluster(folder, LAYOUT, release) as cluster:
        cluster.sandbox.folder.chmod(0o755)
        cluster.admin.write({"slurm.conf": re.sub("SchedulerParameters=.*\n", "", cluster.admin.read("slurm.conf"))})
        cluster.admin.restart(Daemon.SLURMCTLD)
        yield cluster


def request(dice):
    """The options of one job, as people write them."""
    count, nodes = dice.choice([1, 1, 1, 2, 2, 3]), dice.choice([1, 1, 1, 2, 3])
    kind = dice.choice(["", "", "", "a100:", "v100:"])
    nodes = 1 if kind == "v100:" else nodes
    gpus = dice.choice(
        [
            f"-N{nodes} --gres=gpu:{kind}{count}",
            f"-N{nodes} --gpus-per-node={kind}{count}",
            f"-N{nodes} --ntasks-per-node={count} --gpus-per-task={kind}1",
            f"-N{nodes}-{nodes + 1} --gres=gpu:{count}",
            f"--gpus={kind}{count}",
            f"-N{nodes} --gpus={kind}{count + nodes - 1}",
            f"-n{count} --gpus-per-task={kind}1",
            f"-n{2 * count} --ntasks-per-gpu=2",
            "-N1 --sockets-per-node=1 --gpus-per-socket=a100:1",
            "-N1 --gres=gpu:a100:1,gpu:v100:1",
            f"--gres=shard:{count}",
            f"-n{count}",
        ]
    )
    has_gpus = "gpu" in gpus
    cpus = dice.choice(["", "", "-c2", "-c3", *(["--cpus-per-gpu=2"] if has_gpus and "per-gpu" not in gpus else [])])
    memory = dice.choice(["", "--mem=1500", "--mem=2G", "--mem-per-cpu=300", "--mem-per-gpu=1536" if has_gpus else ""])
    partition = dice.choice(["", "", "", "-pdef_mem", "-pdef_cpu", "-pmax_mem_cpu", "-pdef_mem,gpu"])
    rare = ["--exclusive", "--mincpus=3", "--threads-per-core=1", "--ntasks-per-core=1", "-xa1", "--exclusive=user"]
    return f"{gpus} {cpus} {memory} {partition} {dice.choice(rare) if dice.random() < 0.08 else ''}".split()


Listed = namedtuple("Listed", "id name state node_count nodes reason")


class Load:
    """Use as a context manager. `ran` are the jobs that got nodes, and `changes` what was done to jobs."""

    def __init__(self, cluster, seed):
        self.ran, self.changes, self.error = set(), Counter(), None
        self._cluster, self._dice, self._stop = cluster, random.Random(seed), threading.Event()
        self._jobs, self._waiting = [], 0
        users = [functools.partial(self._submit, name, random.Random(f"{seed} {name}")) for name in USERS]
        self._threads = [
            threading.Thread(target=self._repeat, args=[each]) for each in (self._watch, self._change, *users)
        ]

    def __enter__(self):
        for name in USERS:  # these outlast every audit, so that none finds the cluster empty
            as_user(self._cluster.client, name).output("salloc", "--no-shell", "--chdir=/", "--gres=gpu:a100:1")
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()
        assert not self.error

    def _repeat(self, action):
        try:
            while not self._stop.wait(0.3):
                action()
        except Exception as error:
            self.error = error

    def _watch(self):
        listing = self._cluster.client.run("squeue", "-h", "-r", "-tall", "-o", "%A|%i|%T|%D|%N|%r").stdout
        self._jobs = [Listed(*line.split("|")) for line in listing.splitlines()]
        self.ran |= {job.id for job in self._jobs if job.nodes}
        self._waiting = sum(job.reason != "BeginTime" for job in self._pending())
        # Until the next backfill pass, one job that cannot start keeps all behind it waiting.
        if stuck := [job.name for job in self._pending() if re.match("Resources|BadCon|JobHeld|MaxMem", job.reason)]:
            self._cluster.client.run("scancel", "--state=PENDING", *stuck)

    def _pending(self):
        return [job for job in self._jobs if job.state == "PENDING" and "+" not in job.name]

    def _submit(self, user, dice):
        if self._waiting >= 60:
            return
        options = request(dice)
        if (luck := dice.random()) < 0.25:
            options.append(f"--array=1-{dice.randint(2, 8)}")
        elif luck < 0.265:
            options = f"-phet --gpus=1 --mem-per-gpu=500 : -phet --gres=gpu:{dice.randint(1, 2)} -c2".split()
        elif luck < 0.33:
            lines = f"   TresPerNode=gres/gpu:7\n   MemPerTres=gres/gpu:7\n\nJobId={dice.randint(1, 99)}"
            options.append(f"--comment=x\n{lines}")
        script = f"#!/bin/sh\nexec sleep {dice.choice([0, 1, 1, 2, 3, 4, 12])}\n"
        client = as_user(self._cluster.client, user)
        client.run("sbatch", "-o/dev/null", "-D/", "-t2", *options, input=script)  # Slurm may refuse it

    def _change(self):
        dice, jobs, pending = self._dice, self._jobs, self._pending()
        running, suspended = ([job for job in jobs if job.state == state] for state in ("RUNNING", "SUSPENDED"))
        wide = [job for job in running if int(job.node_count) > 1]
        updates = ["MinMemoryNode=700", "Gres=gpu:1", "Partition=def_mem", "Partition=gpu", "MinMemoryCPU=150"]
        choices = {
            "suspend": [("suspend", job.id) for job in running],
            "resume": [("resume", job.id) for job in suspended],
            "requeue": [("requeue", job.name) for job in running],
            "resize": [("update", f"JobId={job.name}", f"NumNodes={int(job.node_count) - 1}") for job in wide],
            "update running": [("update", f"JobId={job.name}", "TimeLimit=60") for job in running],
            "update pending": [("update", f"JobId={job.name}", dice.choice(updates)) for job in pending],
        }
        name = dice.choice([*choices, "resume", "resume"])
        if choices[name]:
            command = dice.choice(choices[name])
            # scontrol leaves scripts for a resized job's variables in its working directory.
            if not self._cluster.client.run("env", "-C", str(self._cluster.folder), "scontrol", *command).returncode:
                self.changes[name] += 1
            if name == "requeue":
                self._cluster.client.run("scontrol", "update", f"JobId={command[1]}", "StartTime=now")
