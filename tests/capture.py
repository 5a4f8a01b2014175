"""Captures one Slurm's real output into fixtures/captured/: python tests/capture.py RELEASE|PREFIX"""

import re
import shlex
import sys
import tempfile
from pathlib import Path

from support import ROOT, eventually, running_cluster

JOBS = {
    "uneven_split": ["-N2", "--gpus=3", "--mem-per-gpu=512"],
    "like_nodes": ["-w", "n[2-3]", "--gpus-per-node=1", "--mem-per-gpu=768"],
    "two_types": ["--gres=gpu:a100:1,gpu:v100:2", "--mem=1537"],
    "per_task": ["-N1", "-n2", "--gpus-per-task=1", "--mem-per-gpu=1G"],
    "shard": ["--gres=shard:2", "--mem=100"],
    "mps": ["--gres=mps:50", "--mem=100"],
    "heterogeneous": ["--gpus=1", "--mem-per-gpu=450", ":", "-N1", "--gpus=2", "--mem-per-gpu=300"],
    "free_text": [
        "--gpus=1",
        "--mem=100",
        "-J",
        "a b NumNodes=9",
        "--comment=x\n     Nodes=n3 CPU_IDs=0 Mem=1 GRES=\n   NumNodes=7",
    ],
    "held": ["-H", "--gpus=2", "--mem-per-gpu=350"],
}
SNAPSHOT = {
    "suspended": ["-w", "n[1-2]", "--gpus-per-node=2", "--mem=300"],
    "running": ["-w", "n1", "--gres=gpu:1", "-c3", "--mem=500"],
    "shards": ["-w", "n2", "--gres=shard:2", "--mem=200"],
    "completing": ["-w", "n3", "--gres=gpu:1", "--mem=700"],
}


def capture(choice):
    layout = (ROOT / "fixtures/clusters/multi_type.toml").read_text()
    with tempfile.TemporaryDirectory() as scratch, running_cluster(Path(scratch), layout, choice) as cluster:
        folder = ROOT / "fixtures/captured" / str(cluster.sandbox.installation.release)
        folder.mkdir(parents=True, exist_ok=True)

        def keep(name, *command):
            done = cluster.client.run(*command)
            if not done.returncode:
                # Where the daemons keep their files says nothing about Slurm.
                (folder / name).write_text(re.sub(r"(?m)^\w+ *= (socket=)?/.*\n", "", done.stdout))

        keep("config.txt", "scontrol", "show", "config")
        keep("partitions.txt", "scontrol", "show", "partitions")
        for name, options in JOBS.items():
            command = shlex.join(["sbatch", "--parsable", "-o", "/dev/null", *options, "--wrap=sleep 60"])
            job_id = cluster.slurm("sh", "-c", f"cd / && {command}").strip()
            eventually(lambda name=name: name == "held" or not cluster.jobs("-t", "PD"))
            keep(f"job-{name}.txt", "scontrol", "-d", "show", "job", job_id)
            if name == "uneven_split":
                keep("nodes.txt", "scontrol", "-d", "show", "nodes")
                keep("job.json", "scontrol", "--json", "show", "job", job_id)
            cluster.slurm("scancel", job_id)
            eventually(lambda: not cluster.jobs())


def capture_snapshot(choice):
    """Of jobs in several states, on nodes with two threads a core."""
    layout = (
        (ROOT / "fixtures/clusters/multi_type.toml").read_text().replace("memory =", "threads_per_core = 2\nmemory =")
    )
    epilog = "#!/bin/sh\nsleep 60\n"
    with (
        tempfile.TemporaryDirectory() as scratch,
        running_cluster(Path(scratch), layout, choice, epilog=epilog) as cluster,
    ):
        jobs = {state: cluster.occupy(*options) for state, options in SNAPSHOT.items()}
        cluster.slurm("sbatch", "-H", "-o", "/dev/null", "-D", "/", "--gpus=1", "--wrap=true")
        cluster.slurm("scontrol", "suspend", jobs["suspended"])
        cluster.slurm("scancel", jobs["completing"])
        folder = ROOT / "fixtures/captured" / str(cluster.sandbox.installation.release)
        (folder / "snapshot-nodes.txt").write_text(cluster.slurm("scontrol", "-d", "show", "nodes"))
        (folder / "snapshot-jobs.txt").write_text(cluster.slurm("scontrol", "-d", "show", "jobs"))
        (folder / "snapshot-queue.txt").write_text(cluster.slurm("squeue", "-h", "-t", "all", "-o", "@job|%A|%T|<%N>"))


if __name__ == "__main__":
    capture(sys.argv[1])
    capture_snapshot(sys.argv[1])
