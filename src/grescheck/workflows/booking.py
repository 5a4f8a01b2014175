"""Gets a node's free GPUs for the sweep: with one job, or with several where the site allows only smaller ones."""

from __future__ import annotations

from dataclasses import dataclass

from grescheck.errors import Cause, NoEvidence, TurnedAway
from grescheck.jobs.scenario import Scenario
from grescheck.jobs.together import run_together
from grescheck.model.job import Job
from grescheck.model.node import Node
from grescheck.model.plural import counted
from grescheck.model.submission import Submission
from grescheck.model.units import divide_up
from grescheck.slurm import messages
from grescheck.workflows.hurry import Wait
from grescheck.workflows.sweep_jobs import Sweep, free_gpus, job_for


@dataclass(frozen=True)
class Booked:
    jobs: list[Job]  # each ran, and they held their GPUs at the same time
    obstacle: str = ""  # why they do not have all that were free
    waited_for: str = ""  # Slurm's reason, if one stayed pending


class _TooLarge(NoEvidence):
    """A smaller job might run."""

    at_once = False  # the limit is on all of the user's jobs together


def book(scenario: Scenario, node: Node, sweep: Sweep, submissions: list[Submission]) -> Booked:
    """Tries each partition with the whole node before it tries any with less."""
    too_large: list[tuple[Submission, _TooLarge]] = []
    turned_away: NoEvidence | None = None
    for submission in submissions:
        try:
            return _run(scenario, [submission], node, sweep)
        except _TooLarge as error:
            too_large.append((submission, error))
        except TurnedAway as error:  # such as from a partition for its owners only
            turned_away = error
    for submission, refusal in too_large:
        partition = submission.requests[0].partition
        if booked := _in_smaller_jobs(scenario, node, sweep, partition, refusal):
            return booked
    raise too_large[0][1] if too_large else turned_away or NoEvidence("no job was sent")


def _in_smaller_jobs(
    scenario: Scenario, node: Node, sweep: Sweep, partition: str | None, refusal: _TooLarge
) -> Booked | None:
    scope, gpus = scenario.scope, free_gpus(scenario.scope, node)
    size, refused = len(gpus), len(scenario.work.jobs)
    while size > max(scope.policy.min_gpus, 1):
        size = scope.gpu_limit if scope.gpu_limit and scope.gpu_limit < size else divide_up(size, 2)
        pieces = [gpus[at : at + size] for at in range(0, len(gpus), size)]
        most = 1 if refusal.at_once else scenario.target.most_jobs_in_a_scenario
        try:
            jobs = [job_for(scope, node, partition, sweep, each) for each in pieces[:most]]
            booked = _run(scenario, jobs, node, sweep)
        except _TooLarge as error:
            refusal, refused = error, len(scenario.work.jobs)
            continue
        limit = f"Slurm took only jobs of {counted(size, 'GPU')}"
        if not booked.obstacle:
            del scenario.work.jobs[:refused]  # the other checks judge which requests a site may refuse
        if len(pieces) <= most and not booked.obstacle:
            scenario.work.remarks.append(f"swept with several jobs, since {limit}")
            return booked
        if refusal.at_once:
            return Booked(booked.jobs, f"{refusal.said} allows {size} at once, and a job cannot choose which it gets")
        obstacle = booked.obstacle or f"that needs --max-jobs={len(pieces)}"
        return Booked(booked.jobs, f"{limit}, and {obstacle}", booked.waited_for if len(pieces) <= most else "")
    return None


def _run(scenario: Scenario, submissions: list[Submission], node: Node, sweep: Sweep) -> Booked:
    wait = Wait(sweep.hurry, scenario, node) if sweep.hurry else None
    try:
        together = run_together(scenario, submissions, node.name, first_must_run=True, gives_up=wait)
    except TurnedAway as error:
        if messages.GPU_LIMIT.search(error.said) or messages.OVER_A_LIMIT.search(error.said):
            raise _TooLarge(str(error), error.cause, error.said) from error
        raise
    ran = [job for job in together.jobs if job.ran and job.tasks and job.allocation.nodes]
    failed = next((job for job in together.jobs if job not in ran), None)
    said = failed.evidence.messages or (failed.allocation.reason if failed.parts else "") if failed else together.reason
    if ran:
        return Booked(ran, f"one did not run: {said}" if len(ran) < len(submissions) else "", together.reason)
    if wait and wait.gave_up:
        raise NoEvidence(f"other jobs are ahead of its job, which pended with {said}", Cause.OTHER_JOBS, said)
    problem = f"its job did not run in {submissions[0].requests[0].partition or scenario.scope.partition.name}: {said}"
    if failed and not failed.refused:
        raise NoEvidence(problem, Cause.UNDECIDABLE, said)
    refusal = _TooLarge(problem, Cause.UNDECIDABLE if failed else Cause.POLICY, said)
    refusal.at_once = not (failed or messages.OVER_A_LIMIT.search(said))
    raise refusal
