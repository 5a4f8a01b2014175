"""Sends one request through sbatch and then through slurmrestd, on a cluster that nothing else changes."""

from __future__ import annotations

from dataclasses import replace

from grescheck.jobs.cleanup import wait_until_gone
from grescheck.jobs.scenario import Scenario
from grescheck.model.submission import Submission
from grescheck.slurm.rest_body import body_of


def run_after_sbatch(scenario: Scenario, submission: Submission) -> None:
    """Only the job of slurmrestd is kept for the rules. What sbatch got becomes part of its evidence."""
    version = scenario.connection.rest().version
    body_of(submission, version, "", {})  # sends nothing if the API cannot express the request
    earlier = scenario.run(submission.but(through_rest=False))
    wait_until_gone(scenario.connection, lambda name: name == scenario.trackers[-1].ticket.name)
    job = scenario.run(submission)
    granted = earlier.evidence.allocations if earlier.ran else ()
    scenario.work.jobs[-2:] = [replace(job, evidence=replace(job.evidence, api=version, by_sbatch=granted))]
