"""Rules on whether a job runs, and whether it can then do anything."""

from __future__ import annotations

import re

from grescheck.model.evidence import Outcome
from grescheck.model.job import Job
from grescheck.rules.admission import COMPONENTS_MAY_NEVER_START, Decision, admit
from grescheck.rules.claims import Claim, Claims, Code
from grescheck.rules.registry import rule_on
from grescheck.rules.wording import outcome_in_words

_UNDECIDED = (Outcome.WAITING, Outcome.STUCK, Outcome.CRASHED)


def what_happened(job: Job) -> str:
    return outcome_in_words(*_outcome(job))


def _outcome(job: Job) -> tuple[Outcome, str]:
    """With Slurm's words for why the job did not run."""
    evidence = job.evidence
    if evidence.outcome in (Outcome.RAN, Outcome.KILLED):
        return Outcome.RAN, ""
    if evidence.outcome is Outcome.REFUSED:
        return Outcome.REFUSED, errors_in(evidence.messages)
    return evidence.outcome, evidence.allocations[0].reason if evidence.allocations else ""


def on_outcome(code: Code, held: bool, expected: object, job: Job, **about: object) -> Claim:
    actual, said = _outcome(job)
    return Claim(held, expected, actual, code=code, about=about, said=said)


@rule_on(Job, "admission.runs", "srun(1) --nodes", needs_every_option=True)
def runs(job: Job) -> Claims:
    """A request that fits an idle cluster is not turned away."""
    admission = admit(job.requests, job.cluster)
    if admission.decision is Decision.MUST_RUN and job.evidence.outcome not in _UNDECIDED:
        yield on_outcome(Code.RUNS, not job.refused, Outcome.RAN, job, reason=admission.reason)


@rule_on(Job, "admission.refuses", "srun(1) --mem-per-cpu, --nodes; each option's own entry")
def refuses(job: Job) -> Claims:
    """A request that can never fit, or that contradicts itself, does not run."""
    admission = admit(job.requests, job.cluster)
    if admission.decision is Decision.MUST_BE_REFUSED and job.evidence.outcome not in _UNDECIDED:
        yield on_outcome(Code.IS_REFUSED, job.refused, Outcome.REFUSED, job, reason=admission.reason)


@rule_on(Job, "admission.decides", "squeue(1) JOB REASON CODES")
def decides(job: Job) -> Claims:
    """On an idle cluster a job runs, is refused, or is held with the reason: it does not wait for resources."""
    may_wait = job.evidence.outcome is Outcome.STUCK and admit(job.requests, job.cluster) == COMPONENTS_MAY_NEVER_START
    if job.evidence.outcome not in (Outcome.WAITING, Outcome.CRASHED) and not may_wait:
        decided = (Outcome.RAN, Outcome.REFUSED, Outcome.HELD)
        yield on_outcome(Code.IS_DECIDED, job.evidence.outcome is not Outcome.STUCK, decided, job)


@rule_on(Job, "controller.survives", "slurmctld(8) DESCRIPTION")
def survives(job: Job) -> Claims:
    """No request ends the controller."""
    yield on_outcome(Code.CONTROLLER_SURVIVES, job.evidence.outcome is not Outcome.CRASHED, None, job)


@rule_on(Job, "steps.own", "srun(1) DESCRIPTION", needs_every_option=True)
def own_step(job: Job) -> Claims:
    """A job that was granted its resources can start a step on them."""
    for step in (part.step for part in job.parts if part.step and not part.has_more_nodes_than_tasks):
        culprit = re.search(r"error: (\S+): tasks? ", step.messages)
        node, said = culprit[1] if culprit else "", errors_in(step.messages)
        if step.uncreated_after:
            yield Claim(False, 0, step.uncreated_after, node, Code.STEP_IS_CREATED, said=said)
        else:
            yield Claim(step.ran, 0, step.status, node, Code.STEP_STARTS, said=said)


def errors_in(messages: str) -> str:
    lines = [line.strip() for line in messages.splitlines() if line.strip()]
    return "; ".join(dict.fromkeys([line for line in lines if "error" in line or "fatal" in line] or lines))[:600]
