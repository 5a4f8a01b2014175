"""Every command that changes something, apart from the launchers that submit our checks' jobs."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

from grescheck.slurm.client import Client, failure, user_name

# On any cluster. These act only on the user's own jobs, and the caller passes only this run's.


def cancel(client: Client, job_ids: Iterable[int], cluster_name: str = "") -> subprocess.CompletedProcess[str]:
    elsewhere = [f"--clusters={cluster_name}"] if cluster_name else []
    return client.run("scancel", "--quiet", *elsewhere, f"--user={user_name()}", *map(str, job_ids))


def cancel_by_name(client: Client, name: str) -> None:
    client.run("scancel", f"--user={user_name()}", f"--name={name}")


def signal_batch_script(client: Client, job_id: int, signal_name: str) -> None:
    client.output("scancel", "--batch", f"--signal={signal_name}", str(job_id))


def shrink(client: Client, job_id: int, nodes: str, scratch: Path) -> None:
    """scontrol leaves scripts for the job's variables in its working directory, so it runs in `scratch`."""
    update = ("scontrol", "update", f"JobId={job_id}", f"NodeList={nodes}")
    client.output("sh", "-c", 'cd "$0" && exec "$@"', str(scratch), *update)


# Only in a sandbox.


def submit_script(client: Client, options: Iterable[str], script: str) -> int:
    sbatch = ("sbatch", "--parsable", "--no-requeue", "--output=/dev/null", "--chdir=/")
    return int(client.output(*sbatch, *options, f"--wrap={script}").split(";")[0])


def allocate(client: Client, options: Iterable[str]) -> int:
    """Starts a job that runs nothing, at once or not at all."""
    done = client.run("salloc", "--no-shell", "--immediate", *options)
    granted = re.search(r"Granted job allocation (\d+)", done.stderr)
    if done.returncode or not granted:
        raise failure("salloc failed", done.stderr)
    return int(granted[1])


def lift_time_limit(client: Client, job_ids: Iterable[int], limit: str = "UNLIMITED") -> None:
    client.output("scontrol", "update", f"JobId={','.join(map(str, job_ids))}", f"TimeLimit={limit}")


def suspend(client: Client, job_id: int) -> None:
    client.output("scontrol", "suspend", str(job_id))


def set_min_nodes(client: Client, partition: str, count: int) -> None:
    client.output("scontrol", "update", f"PartitionName={partition}", f"MinNodes={count}")


def take_out_of_service(client: Client, node: str, state: str, reason: str) -> None:
    client.output("scontrol", "update", f"NodeName={node}", f"State={state}", f"Reason={reason}")


def reconfigure(client: Client) -> None:
    client.output("scontrol", "reconfigure")


def change_accounting(client: Client, *arguments: str) -> None:
    client.output("sacctmgr", "--immediate", *arguments)
