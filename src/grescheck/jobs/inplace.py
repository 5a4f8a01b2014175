"""Upgrades a sandbox in place with GPU jobs running and pending, and checks that they come through."""

from __future__ import annotations

import re
import shlex
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Callable

from grescheck.errors import NoEvidence, NotApplicable
from grescheck.jobs.target import Target
from grescheck.model.evidence import Allocation
from grescheck.model.release import Release
from grescheck.model.request import Request
from grescheck.model.submission import Submission
from grescheck.rules.registry import Claim, exactly, listed
from grescheck.sandbox.installation import Installation
from grescheck.slurm.client import Client
from grescheck.slurm.discovery import discover_nodes
from grescheck.slurm.jobrecord import parse_jobs

PROMISE = "Running and pending jobs keep their GPUs and memory through an upgrade, finish, and give them back."
KNOWN_LOSS = (
    "Running jobs that named no GPU type lose their GPUs from their records and new steps, and the node does not get "
    "those GPUs back when they end. Workaround: let such jobs finish before the upgrade."
)
_FOLLOWS_FROM_THE_LOSS = re.compile(r"ends PENDING$|^the job that waited gets None|in service: \(\d+, 0, True\)")
_PATIENCE = 20
# Releases came every nine months until 23.11, and have come every six since.
_NINE_MONTHLY = tuple(map(Release.parse, ("19.05", "20.02", "20.11", "21.08", "22.05", "23.02", "23.11")))


def check_jump(old: Release, new: Release) -> None:
    """Slurm reads the state of the two releases before it; from 24.11, of three (its Upgrade Guide)."""
    behind = _position(new) - _position(old)
    most = 3 if new >= Release(24, 11) else 2
    if behind < 0:
        raise NotApplicable(f"Slurm cannot go back in place from {old} to {new}")
    if behind > most:
        raise NotApplicable(
            f"Slurm does not allow this jump in place: {old} is {behind} releases before {new}, which reads at most "
            f"{most} back. Go through a release in between, or drain the queue first."
        )


def _position(release: Release) -> int:
    last = _NINE_MONTHLY[-1]
    if release <= last:
        return sum(each <= release for each in _NINE_MONTHLY)
    return len(_NINE_MONTHLY) + ((release.year - last.year) * 12 + release.month - last.month) // 6


def upgrade_in_place(
    target: Target, new: Installation, typed: bool = True, while_stopped: Callable[[Path], None] = lambda _: None
) -> Iterator[Claim]:
    """`target` is an open sandbox of the old release. `while_stopped` is given the state folder."""
    assert target.sandbox
    if target.scope.cluster.settings.constrain_devices or target.scope.cluster.settings.constrain_ram_space:
        raise NotApplicable("the sandbox cannot restart nodes inside their cgroups; leave out `enforce` to try this")
    client, scope, node = target.client, target.scope, target.scope.widest
    release_file = target.sandbox.folder / "may-finish"
    hold = f"until [ -e {shlex.quote(str(release_file))} ]; do sleep 0.2; done"
    size = Request(nodelist=node.name, mem_per_gpu=max(100, scope.policy.minimum.mem_per_gpu))
    counts = [*filter(None, (1, node.gpu_count - 1)), 1]  # the last must wait for the others
    kind = f"{node.gpu_types[0]}:" if typed and len(node.gpu_types) == 1 else ""
    ids = []
    for at, count in enumerate(counts):
        options = scope.confine(Submission((size.but(gres=f"gpu:{kind}{count}"),))).components[0].options()
        sbatch = ("sbatch", "--parsable", "--no-requeue", "--output=/dev/null", "--chdir=/", "--time=10")
        ids.append(int(client.output(*sbatch, *options, f"--wrap=touch {release_file}.{at}; {hold}").split(";")[0]))
        started = Path(f"{release_file}.{at}")
        if at < len(counts) - 1 and not _eventually(started.exists):
            raise NoEvidence(f"job {ids[-1]} did not start before the upgrade")
    before = _jobs(client)
    target.sandbox.upgrade(new, while_stopped)
    after = _jobs(client)
    for job_id in ids:
        yield exactly(_described(before[job_id]), _described(after.get(job_id)), f"job {job_id} is {{}}", node.name)
    release_file.touch()
    waiter, seen = ids[-1], dict[int, Allocation]()

    def all_ended() -> bool:
        seen.update(_jobs(client))
        return all(job.state not in ("PENDING", "RUNNING", "COMPLETING") for job in seen.values())

    _eventually(all_ended)
    for job_id in ids:
        yield exactly(
            "COMPLETED", seen[job_id].state if job_id in seen else "lost", f"job {job_id} ends {{}}", node.name
        )
    if (
        waiter in seen
        and scope.cluster.tracks_memory(scope.partition)
        and scope.partition.over_subscribe != "exclusive"
    ):
        yield exactly(before[ids[0]].memory, seen[waiter].memory, "the job that waited gets {}M", node.name)
    now = discover_nodes(client, node.name)[0]
    yield exactly(
        (node.gpu_count, 0, True),
        (now.free_gpus, now.used_memory, now.in_service),
        "free GPUs, used memory, in service: {}",
        node.name,
    )


def is_known_loss(old: Release, typed: bool, broken: Sequence[Claim]) -> bool:
    """Slurm 20.11 does not record the type of a GPU that was asked for without one, and later releases need it."""
    lost = [claim for claim in broken if claim.actual == re.sub(r"GPU \S+", "GPU none", claim.expected)]
    others = [claim for claim in broken if claim not in lost and not _FOLLOWS_FROM_THE_LOSS.search(claim.actual)]
    return old < Release(21, 8) and not typed and bool(lost) and not others


def _jobs(client: Client) -> dict[int, Allocation]:
    text = client.output("scontrol", "--details", "show", "jobs")
    return {} if text.startswith("No jobs") else {job.job_id: job for job in parse_jobs(text)}


def _described(job: Allocation | None) -> str:
    if job is None:
        return "lost"
    held = (f" on {node.name} with GPU {listed(node.gpu_indexes)} and {node.memory}M" for node in job.nodes)
    return job.state + "".join(held)


def _eventually(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + _PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.2)
    return True
