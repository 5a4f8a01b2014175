"""Runs a check's history to its end, in a sandbox or on a real cluster, and says what the evidence is worth."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Callable

from grescheck.defects.hazards import hazard_of
from grescheck.errors import Cause, NoEvidence, NotApplicable, TurnedAway
from grescheck.histories import replay
from grescheck.histories.player import Outcome, Player
from grescheck.histories.script import script
from grescheck.histories.stages import Stages
from grescheck.histories.watch import Pace, Watch
from grescheck.jobs.pool import Pool
from grescheck.jobs.safety import require_room_beside
from grescheck.jobs.scenario import Scenario
from grescheck.jobs.work import Work
from grescheck.model import hostlist
from grescheck.model import operations as op
from grescheck.model.history import Event
from grescheck.model.job import Job
from grescheck.model.scope import Scope
from grescheck.model.states import JobState
from grescheck.rules.claims import Code
from grescheck.rules.preconditions import is_possible
from grescheck.sandbox.features import SITE

_SECONDS_TO_SHRINK = 20
_SHRUNK_AT_A_TIME = 3
_DISTURBS_ITS_JOB = (op.Resume, op.Shrink)
_A_LIMIT = re.compile("QOS|Assoc|Limit")


def in_the_sandbox(stages: Stages, stage: str, history: Sequence[op.Operation], strict: bool, work: Work) -> None:
    with stages.administrator(stage) as player:
        try:
            _play(player, history, is_the_sites=stage == SITE)
        finally:
            _keep(player.outcome, work)
    signatures = [replay.signature_of(each) for each in player.outcome.violations]
    if signatures:
        signature = min(signatures, key=lambda each: bool(each[2]))
        failing = replay.until(player.outcome, signature) or ()
        if strict or not signature[2]:
            failing = replay.shortest(stages, stage, failing, signature, _SECONDS_TO_SHRINK, _SHRUNK_AT_A_TIME)
        work.script = script(failing, player.scope, stages.command_prefix(stage))


def on_a_cluster(pool: Pool, history: Sequence[op.OwnOperation], scenario: Scenario) -> None:
    target, connection, scope = scenario.target, scenario.connection, scenario.scope
    require_room_beside(sum(isinstance(each, op.Submit) for each in history) - 1, target)
    pace = Pace(2, for_the_scheduler=5, for_a_start=target.queue_timeout, for_a_change=connection.time_to_leave)
    watch = Watch(scope, connection, pace, target.sees_all_jobs, is_plain=False)
    named = [hostlist.expand(op.request_of(each).nodelist or "") for each in history if isinstance(each, op.Submit)]
    watch.nodes.update(*named if all(named) else [(node.name for node in scope.nodes)])
    player = Player(scope, connection, watch, pool.ticket_for)
    try:
        _play(player, history, is_the_sites=True, inspect=pool.interference.require_unmoved)  # type: ignore[arg-type]
    finally:
        player.close()
        pool.nodes_used.update(used := {name for job in player.outcome.jobs for name in job.allocation.node_list})
        pool.interference.require_no_other_jobs(used or watch.nodes, player.first.snapshot, connection)
    _require_no_outside_cause(player.outcome, watch.scheduler_passed)
    _keep(player.outcome, scenario.work)
    if player.outcome.violations:
        prefix = "grescheck inventory >site.toml && grescheck sandbox --layout=site.toml -- "
        scenario.work.script = script(player.outcome.operations, scope, prefix)


def own_operations(history: Sequence[op.Operation], scope: Scope) -> list[op.OwnOperation]:
    """The history, if a real cluster may be given it."""
    own: list[op.OwnOperation] = [each for each in history if isinstance(each, op.OwnOperation)]
    if len(own) < len(history):
        raise NotApplicable("it runs only in the sandbox, since it needs an administrator")
    if danger := next(filter(None, (hazard_of(each, scope.cluster) for each in own)), None):
        raise NotApplicable(f"it runs only in the sandbox, since {danger}")
    if not scope.whole_cluster:
        raise NotApplicable("it needs whole nodes or an idle cluster; pass --whole-cluster")
    return own


def _play(
    player: Player, history: Sequence[op.Operation], is_the_sites: bool, inspect: Callable[[Job], None] = lambda _: None
) -> None:
    """`inspect` is shown each job that has started, and may end the history."""
    for operation, then in _in_full(player, history, is_the_sites):
        event = player.perform(operation, then)
        for started in player.outcome.jobs:
            inspect(started)
        if event and is_the_sites:
            _require_the_sites_consent(event, player)
        if player.outcome.is_spoilt:
            return
        if not event:  # no rule said that it must be possible, and the check would pass without having tried it
            job = player.now.jobs.get(op.job_of(operation))
            why = (
                f"job {op.job_of(operation)} is {job.state} ({job.allocation.reason})"
                if job
                else "of an earlier refusal"
            )
            if is_the_sites:
                raise NotApplicable(f"the history cannot go on to `{operation}` on this cluster, because {why}")
            raise NoEvidence(f"the history cannot go on to `{operation}`, because {why}", Cause.UNDECIDABLE)


def _in_full(
    player: Player, history: Sequence[op.Operation], is_the_sites: bool
) -> Iterator[tuple[op.Operation, op.Operation | None]]:
    """With a new step in each job that an operation may have disturbed. Each comes with the history's next one."""
    for operation, then in zip_longest(history, history[1:]):
        yield operation, then
        for label in player.now.jobs:
            is_its_own = isinstance(operation, _DISTURBS_ITS_JOB) and operation.job == label
            if is_possible(op.Step(label), player.now) and (
                is_its_own or isinstance(operation, (*op.RELOADS, op.Wake))
            ):
                yield op.Step(label), None
    yield from ((operation, None) for operation in _giving_back(player, is_the_sites))


def _giving_back(player: Player, is_the_sites: bool) -> Iterator[op.Operation]:
    for label in sorted(player.now.jobs, key=lambda label: player.now.jobs[label].state is JobState.RUNNING):
        if not player.now.jobs[label].state.is_over:
            yield op.Cancel(label)
    if not is_the_sites:  # Slurm keeps more books than it shows
        yield from map(op.EndReservation, player.now.reservations)
        used = {name for job in player.outcome.jobs for name in job.allocation.node_list}
        for at, node in enumerate(node for node in player.now.cluster.nodes if node.name in used and node.gpu_count):
            yield op.Submit(f"all_gpus_{at}", f"--gres=gpu:{node.gpu_count}", node.name, "salloc")


def _require_the_sites_consent(event: Event, player: Player) -> None:
    """A site may forbid what Slurm allows. Other checks find the plugin that refuses a job wrongly."""
    outcome, settings = player.outcome, player.scope.cluster.settings
    has_a_policy = not player.scope.sandbox or settings.job_submit_plugins or settings.accounting_storage_enforce
    for each in (each for each in outcome.violations if each.event is event and has_a_policy):
        is_refusal = each.claim.code is Code.IS_ACCEPTED and isinstance(event.operation, op.OwnOperation)
        if is_refusal or (each.claim.code is Code.STARTS and _A_LIMIT.search(each.claim.said)):
            outcome.violations.remove(each)
            problem = f"the site does not allow `{event.operation}`: {each.claim.said}"
            if isinstance(event.operation, op.Submit) and not event.past:
                raise TurnedAway(problem, each.claim.said)
            raise NotApplicable(problem)


def _require_no_outside_cause(outcome: Outcome, scheduler_passed: bool) -> None:
    """On a real cluster, an administrator may end a job or drain a node, and other users' jobs may come first."""
    for each in outcome.violations:
        claim, event = each.claim, each.event
        assert event
        is_its_own = claim.about.get("job") == op.job_of(event.operation)
        is_lost = claim.code is Code.JOB_STATE and claim.actual in _ENDED_BY_OTHERS
        if is_lost or (claim.code in (Code.JOB_STATE, Code.RESTARTS) and not is_its_own):
            raise NoEvidence(f"our job {claim.about['job']} was disturbed: it is {claim.actual}", Cause.JOB_LOST)
        if claim.code is Code.IN_SERVICE:
            raise NoEvidence(f"{claim.node} went out of service: {claim.said}", Cause.NODES_UNAVAILABLE)
        if claim.code is Code.STARTS and not (scheduler_passed and claim.said == "Resources"):
            raise NoEvidence(f"our job {claim.about['job']} still waits ({claim.said})", Cause.QUEUE_TIMEOUT)


_ENDED_BY_OTHERS = (JobState.CANCELLED, JobState.PREEMPTED, JobState.NODE_FAIL, JobState.SUSPENDED)


def _keep(outcome: Outcome, work: Work) -> None:
    """The jobs' order must not depend on the scheduler, since runs are compared."""
    work.jobs += sorted(outcome.jobs, key=lambda job: job.allocation.job_id)
    work.violations += outcome.violations
    work.is_judged = True
