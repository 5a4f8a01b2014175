"""Turns a check's work and outcome into a result: rules first, then known defects and waivers."""

from __future__ import annotations

import datetime
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Callable

from msgspec.structs import replace

from grescheck.defects.entries import Defect, explaining
from grescheck.defects.facts import job_of
from grescheck.defects.shipped import known_defects
from grescheck.errors import Cause, HeldByOthers, NoEvidence, NotApplicable
from grescheck.jobs.work import Work
from grescheck.model import hostlist
from grescheck.model.job import Job
from grescheck.model.site import Waiver
from grescheck.results.behaviour import behaviour_of
from grescheck.results.granted import granted_to
from grescheck.results.record import Excuse, Finding, JobRecord, Result, Verdict
from grescheck.results.replay import in_a_twin, on_the_target
from grescheck.rules.claims import BrokenClaims, Claim, Code
from grescheck.rules.judge import Violation, judge
from grescheck.rules.registry import OWN_ASSERTION
from grescheck.rules.wording import actual_in_words, expected_in_words, listed


@dataclass
class Assessor:
    waivers: Sequence[Waiver] = ()
    strict: bool = False
    command_prefix: str = ""  # what goes before a reproducer
    defects: Callable[[], Sequence[Defect]] = known_defects  # most short runs never need to read them
    excuses: dict[str, Excuse] = field(default_factory=dict)  # those used so far

    def assess(self, blank: Result, work: Work) -> Result:
        """`blank` names the check. Every command gets its verdicts here."""
        result = self._as_it_seems(blank, work)
        if result.verdict is Verdict.FAIL and (doubt := work.doubt()):
            return _in_doubt(result, doubt)
        return result

    def _as_it_seems(self, blank: Result, work: Work) -> Result:
        jobs, error = work.jobs, work.error
        try:
            violations = [
                *(each for job in jobs if not work.is_judged for each in judge(job).violations),
                *work.violations,
            ]
            findings = [self._finding(blank.id, violation) for violation in violations]
        except NoEvidence as unjudged:
            violations, findings, error, jobs = [], [], unjudged, []
        if isinstance(error, AssertionError):
            findings += self._own_findings(blank, work, error, violations)
            error = NoEvidence(error.untested) if isinstance(error, BrokenClaims) and error.untested else error
        if error and _unpacked_too_many_nodes(error, jobs):
            error = NotApplicable("the check counts on the nodes of --nodelist, and Slurm may add more without --nodes")
        verdict, reason = Verdict.PASS, ""
        if any(self.strict or not finding.excused_by for finding in findings):
            verdict = Verdict.FAIL
        elif isinstance(error, NoEvidence):
            verdict, reason = Verdict.INCONCLUSIVE, str(error)
            blank = replace(blank, cause=(Cause.OTHER_JOBS if work.kept_out else error.cause).value)
        elif error and not isinstance(error, (AssertionError, NotApplicable)):
            verdict, reason = Verdict.INCONCLUSIVE, f"{type(error).__name__}: {error}"
            blank = replace(blank, is_our_error=True)
        elif findings:
            verdict = Verdict.KNOWN
            reason = "; ".join(dict.fromkeys(self.excuses[finding.excused_by].title for finding in findings))
        elif error:
            verdict, reason = Verdict.NOT_APPLICABLE, str(error)
            blank = replace(blank, cause=Cause.OTHER_JOBS.value if isinstance(error, HeldByOthers) else "")
        elif unmodelled := [option for job in jobs for request in job.requests for option in request.unmodelled]:
            silent = dict.fromkeys(rule.id for job in jobs for rule in judge(job).unjudged)
            reason = f"not judged by {', '.join(silent)}, since we do not model {' '.join(unmodelled)}"
        records = tuple(self._record(job, with_raw=verdict is not Verdict.PASS) for job in jobs)
        return replace(
            blank,
            verdict=verdict,
            reason=reason,
            findings=tuple(dict.fromkeys(findings)),
            jobs=records,
            script=work.script,
        )

    def _finding(self, check_id: str, violation: Violation) -> Finding:
        rule = violation.rule
        finding = _finding_of(violation.claim, rule.id, rule.promise, rule.source)
        if (job := job_of(violation)) and job.parts:
            record = (violation.part or job.parts[0]).allocation
            finding = replace(finding, node=finding.node or _only_node(job), job_id=record.job_id)
        defect = explaining(self.defects(), violation)
        return replace(finding, excused_by=self._known(defect) if defect else self._waived(check_id, finding))

    def _own_findings(
        self, blank: Result, work: Work, error: AssertionError, violations: list[Violation]
    ) -> list[Finding]:
        claims = error.claims if isinstance(error, BrokenClaims) else [Claim(False, "its assertion holds", str(error))]
        jobs, inherited, findings = work.jobs, self._defect_behind_the_assertion(work, violations), []
        for claim in claims:
            finding = _finding_of(claim, OWN_ASSERTION, blank.promise, blank.source)
            if jobs and jobs[-1].parts:
                finding = replace(finding, node=claim.node or _only_node(jobs[-1]), job_id=jobs[-1].allocation.job_id)
            known = self._defect_of_the_assertion(claim, work.version) or inherited
            findings.append(replace(finding, excused_by=known or self._waived(blank.id, finding)))
        return findings

    def _defect_of_the_assertion(self, claim: Claim, version: str) -> str:
        defects = self.defects() if version and claim.code is Code.STATED_VALUE else ()
        return next((self._known(each) for each in defects if each.explains_assertion(claim, version)), "")

    def _defect_behind_the_assertion(self, work: Work, violations: list[Violation]) -> str:
        """A known defect covers a check's own assertion if the check would pass without that defect."""
        known = [(each, defect) for each in violations if (defect := explaining(self.defects(), each))]
        return known[0][1].id if known and work.passes_without([each for each, _ in known]) else ""

    def _known(self, defect: Defect) -> str:
        self.excuses[defect.id] = Excuse(
            id=defect.id, title=defect.title, workaround=defect.workaround, reproducer=defect.reproducer
        )
        return defect.id

    def _waived(self, check_id: str, finding: Finding) -> str:
        for number, waiver in enumerate(self.waivers, 1):
            if waiver.expires >= datetime.date.today() and waiver.covers(check_id, finding.rule, finding.node):
                name = f"waiver-{number}"
                self.excuses[name] = Excuse(id=name, title=f"waived until {waiver.expires}: {waiver.reason}")
                return name
        return ""

    def _record(self, job: Job, with_raw: bool) -> JobRecord:
        held = job.surroundings.held if job.surroundings and with_raw else ()
        return JobRecord(
            request=str(job.submission),
            reproducer=on_the_target(job, self.command_prefix),
            behaviour=behaviour_of(job),
            granted=tuple(granted_to(part) for part in job.parts if part.nodes),
            job_ids=tuple(each.job_id for each in job.evidence.allocations),
            payload=bool(job.submission.payload),
            raw=raw_evidence(job) if with_raw else "",
            others=tuple(holder for holder in held if not holder.holds_nothing),
            twin_reproducer=in_a_twin(job) if with_raw and not self.command_prefix else "",
        )


def _finding_of(claim: Claim, rule_id: str, promise: str, source: str) -> Finding:
    return Finding(
        rule=rule_id,
        promise=promise,
        source=source,
        expected=expected_in_words(claim),
        actual=actual_in_words(claim),
        node=claim.node,
        code=claim.code.value,
        subject=str(claim.about.get("subject", "")),
        said=claim.said,
    )


def _unpacked_too_many_nodes(error: BaseException, jobs: Sequence[Job]) -> bool:
    """Users' copies of a released check have `[node] = job.allocation.nodes` for such a job."""
    parts = [part for job in jobs for part in job.parts if not part.request.nodes]
    got_more = any(0 < len(hostlist.expand(each.request.nodelist or "")) < len(each.nodes) for each in parts)
    return got_more and isinstance(error.__cause__, ValueError) and "too many values" in str(error.__cause__)


def _only_node(job: Job) -> str:
    return job.allocation.node_list[0] if len(job.parts) == len(job.allocation.node_list) == 1 else ""


def _in_doubt(failure: Result, doubt: NoEvidence) -> Result:
    """A failure that something other than the arithmetic may have caused."""
    seen = "; ".join(
        f"expected {each.expected}, got {each.actual}" + (f" on {each.node}" if each.node else "")
        for each in failure.findings
    )
    reason = f"{doubt}, which can explain this; run it again: {seen}"
    return replace(failure, verdict=Verdict.INCONCLUSIVE, reason=reason, cause=doubt.cause.value, findings=())


def raw_evidence(job: Job) -> str:
    lines = [allocation.raw for allocation in job.evidence.allocations]
    steps = [("", step) for step in job.evidence.own_steps] + [
        (f"step {at}, ", step) for at, step in enumerate(job.steps, 1)
    ]
    for name, step in steps:
        lines += [f"{name}task {task.rank} on {task.node} sees {listed(task.devices)}" for task in step.tasks[:64]]
    return "\n".join(filter(None, [*lines, job.evidence.messages[-4000:]]))
