"""Rules on whether a job runs, and whether it can then do anything."""

from __future__ import annotations

import re

from grescheck.model.evidence import Outcome
from grescheck.model.job import Job
from grescheck.rules.admission import Decision, admit
from grescheck.rules.registry import Claim, Claims, job_rule

_UNDECIDED = (Outcome.WAITING, Outcome.STUCK, Outcome.CRASHED)


def what_happened(job: Job) -> str:
    evidence = job.evidence
    if evidence.outcome in (Outcome.RAN, Outcome.KILLED):
        return "it ran"
    if evidence.outcome is Outcome.CRASHED:
        return "slurmctld died"
    if evidence.outcome is Outcome.REFUSED:
        return f"refused: {_errors(evidence.messages)}"
    reason = evidence.allocations[0].reason if evidence.allocations else "no reason"
    return f"it pends with {reason}" + (" on an idle cluster" if evidence.outcome is Outcome.STUCK else "")


@job_rule("admission.runs", "srun(1) --nodes", needs_every_option=True)
def runs(job: Job) -> Claims:
    """A request that fits an idle cluster is not turned away."""
    admission = admit(job.requests, job.cluster)
    if admission.decision is Decision.MUST_RUN and job.evidence.outcome not in _UNDECIDED:
        yield Claim(not job.refused, f"it runs: {admission.reason}", what_happened(job))


@job_rule("admission.refuses", "srun(1) --mem-per-cpu, --nodes; each option's own entry")
def refuses(job: Job) -> Claims:
    """A request that can never fit, or that contradicts itself, does not run."""
    admission = admit(job.requests, job.cluster)
    if admission.decision is Decision.MUST_BE_REFUSED and job.evidence.outcome not in _UNDECIDED:
        yield Claim(job.refused, f"it is refused: {admission.reason}", what_happened(job))


@job_rule("admission.decides", "squeue(1) JOB REASON CODES")
def decides(job: Job) -> Claims:
    """On an idle cluster a job runs, is refused, or is held with the reason: it does not wait for resources."""
    if job.evidence.outcome not in (Outcome.WAITING, Outcome.CRASHED):
        yield Claim(job.evidence.outcome is not Outcome.STUCK, "it runs, or is refused", what_happened(job))


@job_rule("controller.survives", "slurmctld(8) DESCRIPTION")
def survives(job: Job) -> Claims:
    """No request ends the controller."""
    yield Claim(job.evidence.outcome is not Outcome.CRASHED, "slurmctld keeps running", what_happened(job))


@job_rule("steps.own", "srun(1) DESCRIPTION", needs_every_option=True)
def own_step(job: Job) -> Claims:
    """A job that was granted its resources can start a step on them."""
    for step in (part.step for part in job.parts if part.step and not part.has_more_nodes_than_tasks):
        happened = "it starts" if step.ran else f"exit status {step.status}: {_errors(step.messages)}"
        culprit = re.search(r"error: (\S+): tasks? ", step.messages)
        yield Claim(step.ran, "the job's own step starts", happened, culprit[1] if culprit else "")


def _errors(messages: str) -> str:
    lines = [line.strip() for line in messages.splitlines() if line.strip()]
    return "; ".join(dict.fromkeys([line for line in lines if "error" in line or "fatal" in line] or lines))[:600]
