"""`grescheck check`: runs one request or script with the probe in place of a program, and shows each rule's verdict."""

from __future__ import annotations

import argparse
import contextlib
import sys
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Callable

from msgspec.structs import replace

from grescheck import output
from grescheck.errors import Cause, ExitCode, NoEvidence, UsageError
from grescheck.jobs.pool import Pool
from grescheck.jobs.work import Work
from grescheck.model import hostlist
from grescheck.model.batchscript import Mistake
from grescheck.model.job import Job
from grescheck.model.option_names import Getopt
from grescheck.model.options import parse_components
from grescheck.model.plural import joined
from grescheck.model.request import Request
from grescheck.model.scope import Scope
from grescheck.model.states import Launcher
from grescheck.model.submission import SLURMRESTD, Submission
from grescheck.plugin.console import wait_showing
from grescheck.results import account, text
from grescheck.results.account import labelled
from grescheck.results.record import Result, Verdict
from grescheck.results.step_view import StepView, own_step_views, views_of_a_script
from grescheck.results.verdicts import Assessor
from grescheck.rules.admission import Decision, admit
from grescheck.rules.shortage import needs_more_nodes
from grescheck.signals import uninterrupted
from grescheck.slurm import messages
from grescheck.target.base import Target
from grescheck.target.choice import target_from
from grescheck.target.sandbox import SandboxTarget
from grescheck.workflows.script_files import Script, read_script
from grescheck.workflows.script_job import ScriptJob, opened_for_scripts
from grescheck.workflows.script_plan import Planner

_KEPT = "the cluster kept its promises"


def main(options: argparse.Namespace) -> int:
    if bool(options.script) == bool(options.rest):
        raise UsageError("give either a batch script, or Slurm's options after --, as in: grescheck check -- --gpus=2")
    if options.rest:
        return _check_options(options)
    if options.launcher == SLURMRESTD:
        raise UsageError("slurmrestd takes no options from a script; give them after --")
    script = read_script(Path(options.script))
    try:
        return _check_script(script, options)
    except Mistake as mistake:
        raise UsageError(text.printable(f"{script.path}: {mistake}")) from mistake


def _check_options(options: argparse.Namespace) -> int:
    through_rest = options.launcher == SLURMRESTD
    launcher = Launcher.SBATCH if through_rest else Launcher(options.launcher or Launcher.SRUN)
    components, withheld = parse_components(options.rest, Getopt(launcher))
    if job_id := next((each.partition("=")[2] for each in withheld if each.startswith("--jobid=")), None):
        raise UsageError(f"`check` sends a new job. For one that exists, use: grescheck explain {job_id}")
    # An array's elements are all alike.
    withheld += [f"--array={each.array}" for each in components if each.array]
    submission = Submission(tuple(each.but(array=None) for each in components), launcher, through_rest=through_rest)
    chosen, named = _large_enough(target_from(options), submission), [each.partition or "" for each in components]
    with opened_for_scripts(chosen, named[0]) if all(named) else chosen as target:
        _introduce(target, submission, withheld)
        submission = _on_known_nodes(submission, target)
        work, pool = _run(target, submission, lambda pool: pool.job(target.scope.confine(submission, as_typed=True)))
        steps = [view for job in work.jobs if job.ran for view in own_step_views(job)]
        verdict, code = _report(work, steps, pool)
    return _conclude(target, verdict + _pointer_to(steps), code)


def _check_script(script: Script, options: argparse.Namespace) -> int:
    chosen = target_from(options)
    with contextlib.ExitStack() as stack:
        first = stack.enter_context(opened_for_scripts(chosen))
        plan = Planner(first, chosen.options.submit).plan(script.text)
        if (larger := _large_enough(chosen, plan.submission)) is not chosen:
            stack.close()
            first = stack.enter_context(opened_for_scripts(larger))
        job = ScriptJob(plan, first)
        job.submission = job.submission.but(launcher=Launcher(options.launcher or Launcher.SBATCH))
        with job.in_its_partition(first) as target:
            _introduce(target, job.submission, job.plan.withheld)
            _show(labelled("note", filter(None, (script.flaw, *job.plan.notes))))
            work, pool = _run(target, job.submission, job.send)
            work = job.settled(work)
            steps = [view for each in work.jobs for view in views_of_a_script(each, job.plan)]
            unjudged = labelled("unjudged", (f"line {line}: {why}" for line, why in job.plan.unjudged.items()))
            verdict, code = _report(work, steps, pool, unjudged)
    if code is ExitCode.OK and job.refusal_as_written and not work.jobs[0].refused:
        verdict = f"no evidence: the probe ran, but sbatch refuses the script as written: {job.refusal_as_written}"
        code = ExitCode.INCONCLUSIVE
    unexplained = [step for step in steps if step.line and not (step.tasks or step.waits or step.why_not)]
    for step in unexplained if code is ExitCode.OK else ():
        if not messages.STEP_IS_REFUSED.search("\n".join(step.said)):
            raise Mistake(step.line, f"srun fails: {'; '.join(step.said)}")
        verdict, code = "no evidence: Slurm refuses a step, and we cannot tell whether rightly", ExitCode.INCONCLUSIVE
    flaw = "; sbatch refuses the file as it is saved" if script.flaw else ""
    return _conclude(target, verdict + _pointer_to(steps) + flaw, code)


def _large_enough(target: Target, submission: Submission) -> Target:
    """A shrunk twin grows by the nodes that the job needs."""
    if not isinstance(target, SandboxTarget):
        return target
    ours = Request(partition=target.options.submit.partition or None)
    further = target.room.further_nodes([each.over(ours) for each in submission.requests])
    return target.with_nodes(further) if further else target


def _pointer_to(steps: list[StepView]) -> str:
    """For a reader of the last line alone."""
    lines = [str(step.line) for step in steps if step.needs_attention and step.line]
    if lines:
        return f"; see the srun on {'line' if len(lines) == 1 else 'lines'} {joined(lines)}"
    return "; see what its step shows" if any(step.needs_attention for step in steps) else ""


def _introduce(target: Target, submission: Submission, withheld: list[str]) -> None:
    print(f"grescheck: checking {target.label}")
    if target.is_shared:
        confined = target.scope.confine(submission, as_typed=True).requests
        withheld += [f"--time={own.time}" for own, sent in zip(submission.requests, confined) if own.time != sent.time]
    _show([*labelled("note", target.notes), *labelled("withheld", [" ".join(withheld)] if withheld else [])])


def _run(target: Target, submission: Submission, send: Callable[[Pool], Future[Work]]) -> tuple[Work, Pool]:
    _require_its_nodes(submission, target.scope.confine(submission, as_typed=True), target.scope)
    output.stop_if_lost()
    pool = Pool(target)
    try:
        return wait_showing(send(pool), pool.progress, lambda line: print(line, file=sys.stderr)), pool
    finally:
        with uninterrupted():
            pool.close()


def _report(work: Work, steps: list[StepView], pool: Pool, unjudged: Sequence[str] = ()) -> tuple[str, ExitCode]:
    """Prints all but the last line."""
    assessor = Assessor(command_prefix=pool.target.command_prefix)
    result = assessor.assess(Result(id="check", verdict=Verdict.PASS), work)
    doubt = next(filter(None, (_why_a_refusal_proves_nothing(job, pool.target) for job in work.jobs)), "")
    if doubt:
        result = replace(result, findings=())
    lines = []
    for job in (*work.jobs, *work.set_aside):
        lines += [*account.job_lines(job), *account.warning_lines(job)]
    lines += [*(line for step in steps for line in account.step_lines(step)), *unjudged, ""]
    lines += [line for job in work.jobs if not doubt for line in account.rule_lines(job, result)]
    lines += [
        f"known defect {each.id}: {each.title}\n  workaround: {each.workaround}" for each in assessor.excuses.values()
    ]
    lines += [line for job in result.jobs if result.findings for line in text.reproducer_lines(job)]
    _show([*lines, *labelled("note", sorted(pool.notes))])
    if result.findings:
        how = " in a known way" if result.verdict is Verdict.KNOWN else ""
        return f"the cluster broke a promise{how}", ExitCode.FAILED
    if pool.left_behind or doubt:
        return f"no evidence: {pool.left_behind or doubt}", ExitCode.INCONCLUSIVE
    if result.verdict is not Verdict.PASS:
        code = ExitCode.INTERNAL_ERROR if result.is_our_error else ExitCode.INCONCLUSIVE
        return f"no evidence: {result.reason}", code
    return _KEPT if work.jobs[0].ran else f"{_KEPT}, and the job does not run", ExitCode.OK


def _why_a_refusal_proves_nothing(job: Job, target: Target) -> str:
    if not job.refused:
        return ""
    must_be_refused = admit(job.requests, job.cluster).decision is Decision.MUST_BE_REFUSED
    if target.layout and target.layout.left_out_nodes and needs_more_nodes(job.requests, job.cluster):
        return f"it may fit the site, since the twin leaves out {target.layout.left_out_nodes}"
    if must_be_refused:
        return ""
    if unmodelled := [option for request in job.requests for option in request.unmodelled]:
        return f"it was refused, perhaps for an option that we do not model: {' '.join(unmodelled)}"
    neutral = [option for request in job.requests for option in request.neutral]
    if neutral and job.evidence.messages and not messages.FROM_THE_CONTROLLER.search(job.evidence.messages):
        return f"{job.launcher} itself refused it, perhaps for {' '.join(neutral)}"
    if (
        job.submission.is_script
        and job.cluster.settings.job_submit_plugins
        and not messages.FOR_ITS_SIZE.search(job.evidence.messages)
    ):
        return "it was refused, perhaps by the site's job_submit plugin"
    return ""


def _on_known_nodes(submission: Submission, target: Target) -> Submission:
    """A node that a twin leaves out needs no excluding, and its Slurm would refuse the name."""
    if left_out := hostlist.members(target.layout.left_out_nodes if target.layout else ""):
        barred = (hostlist.members(each.exclude or "") - left_out for each in submission.components)
        pairs = zip(submission.components, barred)
        submission = submission.but(components=tuple(own.but(exclude=hostlist.fold(to) or None) for own, to in pairs))
    named = {name for each in submission.requests for name in hostlist.expand(each.exclude or "")}
    if unknown := named - target.scope.cluster.nodes_by_name.keys() - target.scope.cluster.hidden_nodes:
        raise UsageError(f"--exclude: the {target.kind} has no node {hostlist.fold(unknown)}")
    return submission


def _require_its_nodes(typed: Submission, confined: Submission, scope: Scope) -> None:
    """A refusal that our own --exclude brings about says nothing about the request as it was typed."""
    requests = scope.effective_requests(confined)
    on_any_node = [sent.but(exclude=each.exclude) for sent, each in zip(requests, typed.requests)]
    with_ours, without = (admit(each, scope.cluster).decision for each in (requests, on_any_node))
    if with_ours is Decision.MUST_BE_REFUSED and without is not with_ours:
        nodes = ",".join(dict.fromkeys(filter(None, (each.exclude for each in requests))))
        raise NoEvidence(
            f"no evidence: it needs some of {nodes}, which are reserved or outside the run's options",
            Cause.NODES_UNAVAILABLE,
        )


def _conclude(target: Target, verdict: str, code: ExitCode) -> int:
    _show([f"grescheck: on {target.label}, {verdict}"])
    return code


def _show(lines: list[str]) -> None:
    if lines:
        print(text.printable("\n".join(lines)), flush=True)
