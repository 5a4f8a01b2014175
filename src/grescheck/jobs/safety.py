"""May this job be sent? The pool asks here before every job of every command."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import math
import shlex

from msgspec.structs import replace

from grescheck.defects.hazards import hazard
from grescheck.errors import Cause, NoEvidence, NotApplicable, UsageError
from grescheck.model.cluster import Partition
from grescheck.model.policy import ANY_GPU_TYPE
from grescheck.model.request import Request
from grescheck.model.scope import Scope
from grescheck.model.small_memory import small_memory
from grescheck.model.states import Launcher
from grescheck.model.submission import Submission
from grescheck.rules.admission import Decision, admit
from grescheck.slurm.client import Client
from grescheck.slurm.discovery import personal_defaults, read_config
from grescheck.slurm.preemption import harmless_places, partition_it_would_get, preemption_risk, preempts_anywhere
from grescheck.target.base import Target

JOB_MINUTES = 5
_MOST_PLACES_TRIED = 8


def minutes_of(submission: Submission, scope: Scope) -> int:
    """The job's time limit."""
    partition = scope.cluster.partition(submission.requests[0].partition)
    wanted = JOB_MINUTES + math.ceil(submission.payload_timeout / 60)
    return min(wanted, partition.max_minutes or wanted) if partition else wanted


def plain_job(scope: Scope, launcher: Launcher, partition: str | None = None) -> Submission:
    """The smallest GPU job, which any working site accepts."""
    memory = small_memory(scope.cluster, scope.cluster.partition(partition or scope.partition.name) or scope.partition)
    plain = Request(gres=f"gpu:{scope.policy.min_gpus or 1}", mem=memory, partition=partition)
    return scope.confine(Submission((plain,), launcher))


def gpu_type_advice(scope: Scope, client: Client, launcher: Launcher, partition: str | None = None) -> str:
    """For a plain job that was refused: a further sentence, if Slurm would take it with a GPU type."""
    if scope.gpu_types and not scope.policy.gpu_type:
        demanding = dataclasses.replace(scope, policy=replace(scope.policy, gpu_type=ANY_GPU_TYPE))
        with contextlib.suppress(NoEvidence, NotApplicable):
            typed = plain_job(demanding, launcher, partition)
            partition_it_would_get(client, launcher, typed.requests[0], minutes_of(typed, scope))
            setting = f'gpu_type = "{ANY_GPU_TYPE}"'
            return (
                f". Slurm accepts --gres={typed.requests[0].gres}, so set {setting} under [policy] in the --site file"
            )
    return ""


def may_generate(scope: Scope, submission: Submission) -> bool:
    """Odd requests have crashed controllers, so a search sends a real cluster only what the manual says must run."""
    try:
        requests = scope.confine(submission).requests
    except NotApplicable:  # it cannot carry the GPU type that the site demands
        return False
    return scope.sandbox or admit(requests, scope.cluster).decision is Decision.MUST_RUN


def require_room_beside(active_jobs: int, target: Target) -> None:
    """For a scenario's next job. The pool's threads keep all other jobs within --max-jobs."""
    if active_jobs >= target.most_jobs_in_a_scenario:
        raise NotApplicable(f"it needs more jobs at once than --max-jobs={target.most_jobs_in_a_scenario}")


class Safety:
    """Making one raises a UsageError where no job at all may be sent."""

    def __init__(self, target: Target) -> None:
        self._target, self._scope = target, target.scope
        self._must_not_preempt = target.is_shared and not target.options.allow_preemption
        self._risks: dict[tuple[str | None, str], str | None] = {}
        self._moved_to: list[str] = []  # partitions to which the site has moved a job of ours
        self._advice: dict[tuple[str | None, str], str] = {}
        if risk := self._why_not(self._scope.partition.name):
            raise UsageError(risk)
        self._barred_launchers = self._foresee_moves()
        if target.is_shared and (file := personal_defaults(target.client)):
            raise UsageError(f"no job was sent, because {file} would add options to each. Move it aside for the run.")

    def require_harmless(self, submission: Submission) -> None:
        if why := self._barred_launchers.get(submission.launcher):
            raise NoEvidence(why, Cause.NOT_SENT)
        for request in submission.requests:
            if self._target.is_shared and (danger := hazard(request, self._scope.cluster)):
                raise NoEvidence(f"not sent, because {danger}; try it with --target sandbox", Cause.NOT_SENT)
            if self._target.is_shared and (why := self._why_it_could_do_harm(request)):
                raise NoEvidence(f"not sent, because {why}; try it on a twin", Cause.NOT_SENT)
            expected = self._scope.policy.partitions_for(submission.launcher, request.partition or "")
            for partition in dict.fromkeys(expected + self._moved_to):
                if risk := self._why_not(partition or None, request.qos):
                    raise NoEvidence(risk, Cause.NOT_SENT)

    def note_move(self, partitions: list[str]) -> None:
        self._moved_to += partitions

    def _why_it_could_do_harm(self, request: Request) -> str:
        """For options that only users' own requests have."""
        if request.time or request.time_min:
            admission = admit([request], self._scope.cluster)
            if admission.decision is not Decision.MUST_BE_REFUSED:
                return f"it could start with its long time limit: {admission.reason}"
        if request.constraint or any(each.startswith(("--constraint", "--prefer")) for each in request.unmodelled):
            config = self._target.connection.patiently(lambda: read_config(self._target.client))
            if config.get("NodeFeaturesPlugins", "").strip("()") not in ("", "null"):
                return "with NodeFeaturesPlugins, asking for a feature can reboot a node"
        return ""

    def _preemption_risk(self, partition_name: str | None, qos: str | None = None) -> str | None:
        key = (partition_name, qos or self._scope.submit.qos)
        partition = self._scope.cluster.partition(partition_name)
        if key not in self._risks and partition and self._must_not_preempt:
            self._risks[key] = preemption_risk(self._target.client, self._scope.cluster, partition, key[1])
        return self._risks.get(key)

    def _why_not(self, partition_name: str | None, qos: str | None = None) -> str | None:
        """Why no job may be sent to that partition, and where else it could go."""
        risk, partition = self._preemption_risk(partition_name, qos), self._scope.cluster.partition(partition_name)
        if not (risk and partition):
            return None
        key = (partition_name, qos or self._scope.submit.qos)
        if key not in self._advice:
            self._advice[key] = self._other_place(partition, key[1])
        advice = f"{self._advice[key]}, or pass --allow-preemption if no such job is running"
        return f"no job was sent, because {risk}. {advice}."

    def _other_place(self, partition: Partition, qos: str) -> str:
        """Slurm itself says, without taking a job, whether this user may go there and whether the job would stay."""
        scope, client = self._scope, self._target.client
        launcher = Launcher(scope.policy.launchers[0])
        ours = {node.name for node in scope.cluster.nodes_of(partition) if node.gpu_count and scope.includes(node.name)}
        places = harmless_places(client, scope, partition, qos)
        for other, other_qos in itertools.islice(places, _MOST_PLACES_TRIED):
            try:
                plain = plain_job(scope, launcher, other.name)
                request = plain.requests[0].but(qos=other_qos or None)
                if partition_it_would_get(client, launcher, request, minutes_of(plain, scope)) != other.name:
                    continue
            except (NoEvidence, NotApplicable):
                continue
            options = [f"--partition={other.name}"] if other.name != scope.partition.name else []
            options += [f"--qos={other_qos}"] if other_qos != scope.submit.qos else []
            shared = len(ours.intersection(node.name for node in scope.cluster.nodes_of(other)))
            nodes = "the same nodes" if shared == len(ours) else f"{shared} of the same {len(ours)} GPU nodes"
            if options:
                return f"With {shlex.join(options)}, jobs run on {nodes} and preempt nobody. Use that"
        return "Choose a --partition or --qos that preempts nobody (we found none for you on these nodes)"

    def _foresee_moves(self) -> dict[Launcher, str]:
        """Asks where the site's plugin would put a job. Returns the launchers for which Slurm does not say, and why."""
        scope, connection = self._scope, self._target.connection
        if not (
            self._must_not_preempt and scope.cluster.settings.job_submit_plugins and preempts_anywhere(scope.cluster)
        ):
            return {}
        unknown = {}
        for launcher in map(Launcher, scope.policy.launchers):
            plain = plain_job(scope, launcher)
            ask = functools.partial(
                partition_it_would_get, connection.client, launcher, plain.requests[0], minutes_of(plain, scope)
            )
            try:
                moved_to = connection.patiently(ask)
            except NoEvidence as error:
                if any(self._preemption_risk(each.name) for each in scope.cluster.partitions):
                    unknown[launcher] = f"not sent without --allow-preemption, since a plugin could move it; {error}"
                    if error.cause is Cause.COMMAND_FAILED:
                        unknown[launcher] += gpu_type_advice(scope, connection.client, launcher)
                continue
            if risk := self._why_not(moved_to):
                move = f"the site moves GPU jobs from partition {scope.partition.name} to {moved_to}"
                raise UsageError(f"{move}, so {risk}")
        return unknown
