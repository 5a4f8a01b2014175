"""The lines in which `grescheck check` tells what became of a job."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from grescheck.model.job import Job
from grescheck.model.plural import counted
from grescheck.results import text
from grescheck.results.record import Result
from grescheck.results.step_view import StepView
from grescheck.rules.admission import Decision, admit
from grescheck.rules.judge import judge
from grescheck.rules.outcome import what_happened
from grescheck.rules.shortage import shortage
from grescheck.rules.wording import listed


def labelled(label: str, values: Iterable[object]) -> list[str]:
    return [f"{label + ':':10} {value}" for value in values]


def job_lines(job: Job) -> Iterator[str]:
    admission = admit(job.requests, job.cluster)
    yield f"asked:     {job.submission.but(steps=())}"
    is_short = not job.ran or admission.decision is Decision.MUST_BE_REFUSED
    why = shortage(job.requests, job.cluster) if is_short else ""
    yield f"promised:  it {admission.decision.value}: {admission.reason}"
    yield f"outcome:   {what_happened(job)}"
    if why and why not in admission.reason:
        may_be_routed = job.cluster.settings.job_submit_plugins and not all(each.partition for each in job.requests)
        where = " (in the default partition; the site's plugin may have chosen another)" if may_be_routed else ""
        yield f"why:       {why}{where}"
    for part in job.parts if job.ran else ():
        record = part.allocation
        totals = ", ".join(f"{name}={value}" for name, value in record.tres.items())
        limit = f", for {record.time_limit}" if job.submission.is_script and job.request.time else ""
        yield f"granted:   job {record.job_id} in partition {record.partition}{limit}: {totals}"
        for node in part.nodes:
            held = [
                f"{item} at index {listed(item.indexes)}" if item.indexes else str(item)
                for item in node.gres
                if item.count
            ]
            yield f"  {node.name}: {counted(node.cpus, 'CPU')}, {node.memory}M, {', '.join(held) or 'no GRES'}"


def warning_lines(job: Job) -> list[str]:
    """What Slurm and the site's plugins printed, but for what the outcome or a step already shows."""
    shown = {step.messages for step in (*job.evidence.own_steps, *job.steps)} | {what_happened(job)}
    lines = dict.fromkeys(filter(None, map(str.strip, job.evidence.messages.splitlines())))
    return labelled("slurm", (line for line in lines if not any(line in each for each in shown)))


def step_lines(step: StepView) -> Iterator[str]:
    where = f"line {step.line}: " if step.line else ""
    if step.tasks:
        yield f"step:      {where}{step.command}: {counted(len(step.tasks), 'task')}"
    else:
        yield f"step:      {where}{step.command} {'waits for the steps before it' if step.waits else 'cannot start'}"
    for task in step.tasks:
        yield f"    task {task.rank} sees {listed(task.gpus)} on {task.node}, and {task.cpus_in_words}"
    yield from (f"    slurm: {line}" for line in step.said)
    if step.why_not:
        yield f"    why: {step.why_not}"
    yield from (f"    note: {line}" for line in step.surprises)


def rule_lines(job: Job, result: Result) -> Iterator[str]:
    judgement = judge(job)
    yield from (f"pass      {rule.id:26} {rule.promise}" for rule in judgement.kept)
    unmodelled = " ".join(option for request in job.requests for option in request.unmodelled)
    yield from (f"unjudged  {rule.id:26} because we do not model {unmodelled}" for rule in judgement.unjudged)
    for finding in result.findings:
        yield f"{'KNOWN' if finding.excused_by else 'FAIL':9} {finding.rule:26} {finding.promise}  [{finding.source}]"
        yield from (f"        {line}" for line in text.finding_lines(finding))
