"""Sends the job that stands for a script, and tells the script's mistakes from the cluster's."""

from __future__ import annotations

import contextlib
import dataclasses
import re
from collections.abc import Iterator
from concurrent.futures import Future

from msgspec.structs import replace

from grescheck.defects.hazards import hazard
from grescheck.errors import Cause, NoEvidence, TurnedAway
from grescheck.jobs.pool import Pool
from grescheck.jobs.work import Work
from grescheck.model import hostlist
from grescheck.model.batchscript import Mistake
from grescheck.model.job import Job
from grescheck.model.request import GPU_COUNT_OPTIONS, Request
from grescheck.model.scope import SeveralPartitions
from grescheck.model.stand_ins import NAME_FEATURES
from grescheck.rules.outcome import errors_in
from grescheck.slurm import sbatch_opinion
from grescheck.target.base import Target
from grescheck.workflows.script_plan import ScriptPlan

# The controller's words for a name or value that it does not know, and the options that can have given it.
_UNKNOWN_TO_SLURM = {
    "invalid partition": ("partition",),
    "invalid account": ("account",),
    "invalid qos": ("qos",),
    "reservation is invalid": ("reservation",),
    "invalid feature|invalid prefer|invalid batch|--batch": NAME_FEATURES,
    "invalid node name": ("exclude", "nodelist", "nodefile"),
    "invalid license": ("licenses",),
    "invalid job array": ("array",),
    "invalid time-min": ("time-min",),
    "invalid wckey": ("wckey",),
}
_COUNTS_GRES = {"gres", "tres-per-task", *(name.replace("_", "-") for name in GPU_COUNT_OPTIONS)}


class ScriptJob:
    """Making one raises a Mistake, or NoEvidence where the target cannot stand for the script's site."""

    def __init__(self, plan: ScriptPlan, target: Target) -> None:
        self.plan = plan
        self.refusal_as_written = ""  # by `sbatch --test-only`, which also sees the time limit and the array
        requests = tuple(self._on_known_nodes(each, target) for each in plan.submission.components)
        if target.is_shared or any(each.array for each in requests):
            requests = self._as_forecast(requests, target)
        # An array's elements are all alike.
        plan.withheld += [f"--array={each.array}" for each in requests if each.array]
        self.submission = plan.submission.but(components=tuple(each.but(array=None) for each in requests))

    def in_its_partition(self, target: Target) -> contextlib.AbstractContextManager[Target]:
        """On a real cluster, the guards against preemption must look at the partition that the job goes to."""
        name = self.submission.requests[0].partition
        if target.is_shared and name and name != target.scope.partition.name and target.scope.cluster.partition(name):
            return _in_partition(target, name)
        return contextlib.nullcontext(target)

    def send(self, pool: Pool) -> Future[Work]:
        confined = pool.scope.confine(self.submission, as_typed=True)
        if not pool.target.is_shared:  # a script without a partition gets Slurm's choice, and not the run's
            pairs = zip(confined.components, self.submission.components)
            confined = confined.but(components=tuple(sent.but(partition=own.partition) for sent, own in pairs))
        return pool.job(confined)

    def settled(self, work: Work) -> Work:
        """Raises a Mistake if Slurm refused what the script names. Equal scripts share `work`, so this makes a copy."""
        refused = [job for job in (*work.jobs, *work.set_aside) if job.refused]
        if refused or isinstance(work.error, TurnedAway):
            self._require_known_names(refused[0].evidence.messages if refused else getattr(work.error, "said", ""))
            for option in (option for each in self.submission.components for option in each.unmodelled):
                if (name := option[2:].partition("=")[0]) in _COUNTS_GRES:
                    raise Mistake(self.plan.lines[name], f"Slurm refuses {option}, which is no count of GPUs")
        return dataclasses.replace(work, jobs=list(map(_where_it_went, work.jobs)))

    def _on_known_nodes(self, request: Request, target: Target) -> Request:
        cluster = target.scope.cluster
        left_out = set(hostlist.expand(target.layout.left_out_nodes if target.layout else ""))
        named, barred = (set(hostlist.expand(each or "")) for each in (request.nodelist, request.exclude))
        for name, nodes in (("nodelist", named), ("exclude", barred)):
            unknown = nodes - left_out - cluster.nodes_by_name.keys()
            # A real cluster may hide nodes from us, and a plugin may take the option out.
            if unknown and not (target.is_shared or cluster.settings.job_submit_plugins):
                raise Mistake(self.plan.lines[name], f"--{name}: the cluster has no node {hostlist.fold(unknown)}")
        if absent := named & left_out:
            raise NoEvidence(f"it names {hostlist.fold(absent)}, which the twin leaves out", Cause.NODES_UNAVAILABLE)
        return request.but(exclude=hostlist.fold(barred - left_out) or None) if barred & left_out else request

    def _as_forecast(self, requests: tuple[Request, ...], target: Target) -> tuple[Request, ...]:
        """On a real cluster each job names its partition, which must be the one that the script would get."""
        scope, site = target.scope, target.options.site
        if any(hazard(each, scope.cluster) for each in requests):
            return requests
        submit = scope.submit
        usual = Request(account=submit.account or None, qos=submit.qos or None, reservation=submit.reservation or None)
        usual = usual.but(partition=site.submit.partition or None) if site and target.is_shared else usual
        requests = tuple(each.over(usual) for each in requests)
        words = [word for each in requests for word in (":", *each.over(scope.policy.required()).options())][1:]
        told = target.connection.patiently(lambda: sbatch_opinion.forecast(target.client, words))
        if not told.partition:
            self._require_known_names(told.said)
            self.refusal_as_written = errors_in(told.said)
        if not target.is_shared:
            return requests
        default = scope.cluster.partition(None)
        if told.partition and len(requests) == 1:
            if (asked := requests[0].partition) and told.partition not in asked.split(","):
                self.plan.notes.append(f"the site moves it from partition {asked} to {told.partition}")
            return (requests[0].but(partition=told.partition),)
        return tuple(each.but(partition=each.partition or (default and default.name)) for each in requests)

    def _require_known_names(self, said: str) -> None:
        for words, names in _UNKNOWN_TO_SLURM.items():
            given = [name for name in names if name in self.plan.lines]
            if given and re.search(words, said, re.IGNORECASE):
                options = " or ".join(f"--{name}" for name in given)
                raise Mistake(self.plan.lines[given[0]], f"Slurm refuses its {options}: {errors_in(said)}")


@contextlib.contextmanager
def opened_for_scripts(target: Target, named: str = "") -> Iterator[Target]:
    """A script names its own partition, so the user need not choose among several. `named` are a request's."""
    with contextlib.ExitStack() as stack:
        try:
            opened = stack.enter_context(target)
        except SeveralPartitions as several:
            name = next((each for each in named.split(",") if each in several.names), several.names[0])
            opened = stack.enter_context(_in_partition(target, name))
        yield opened


def _in_partition(target: Target, name: str) -> Target:
    return type(target)(dataclasses.replace(target.options, submit=replace(target.options.submit, partition=name)))


def _where_it_went(job: Job) -> Job:
    """The site's plugin may choose the partition, and the rules must then count on that one."""
    if len(job.parts) != len(job.requests):
        return job
    requests = tuple(part.request.but(partition=part.allocation.partition) for part in job.parts)
    return dataclasses.replace(job, requests=requests)
