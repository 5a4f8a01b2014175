"""Reproducers that set up again what other jobs held. That is only ever done in a sandbox."""

from __future__ import annotations

import shlex

from grescheck.model import hostlist
from grescheck.model.job import Job
from grescheck.model.occupancy import spelt
from grescheck.model.request import Request
from grescheck.sandbox.debian import SUITES
from grescheck.slurm.json_observers import path_to_paste
from grescheck.slurm.reproducer import reproducer

_TWIN_FILE = "grescheck-twin.toml"


def on_the_target(job: Job, command_prefix: str) -> str:
    """On a real cluster, which has no prefix, this is the job alone."""
    if command_prefix and job.surroundings and not job.surroundings.is_the_layouts:
        words = [word for word in shlex.split(command_prefix)[:-1] if not word.startswith("--occupancy=")]
        command_prefix = f"{shlex.join(words)} --occupancy={shlex.quote(spelt(job.surroundings.held))} -- "
    if command_prefix and (job.submission.through_rest or path_to_paste(str(job.submission.observe))):
        command_prefix = f"{command_prefix.removesuffix('-- ')}--slurmrestd -- "
    return command_prefix + reproducer(job.submission, job.evidence.api)


def in_a_twin(job: Job) -> str:
    """For a job on a real cluster. It sends that cluster nothing but the queries of `inventory`."""
    around = job.surroundings
    if not around or all(holder.holds_nothing for holder in around.held):
        return ""

    def for_the_twin(request: Request) -> Request:
        excluded = around.closed.union(hostlist.expand(request.exclude or "")) & around.nodes
        return request.but(
            account=None, qos=None, reservation=None, neutral=(), exclude=hostlist.fold(excluded) or None
        )

    release = str(job.cluster.release)
    options = [f"--slurm={release}"] if release in SUITES else []
    options += [f"--layout={_TWIN_FILE}", f"--occupancy={shlex.quote(spelt(around.held))}"]
    command = reproducer(job.submission.but(components=tuple(map(for_the_twin, job.submission.components))))
    return f"grescheck inventory > {_TWIN_FILE} && grescheck sandbox {' '.join(options)} -- {command}"
