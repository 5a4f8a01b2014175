"""Turns jobs and a check's outcome into a result: rules first, then known defects and waivers."""

from __future__ import annotations

import datetime
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from grescheck.errors import NoEvidence, NotApplicable
from grescheck.model.job import Job
from grescheck.model.site import Waiver
from grescheck.results.behaviour import behaviour_of
from grescheck.results.record import Excuse, Finding, JobRecord, Result, Verdict
from grescheck.rules.defects import Defect, explaining
from grescheck.rules.judge import judge
from grescheck.rules.registry import OWN_ASSERTION, Claim, listed
from grescheck.slurm.reproducer import reproducer


class BrokenClaims(AssertionError):
    """Several failures of one check, each with its node."""

    def __init__(self, claims: Sequence[Claim], untested: str = "") -> None:
        super().__init__("\n".join(f"{claim.node}: expected {claim.expected}, but {claim.actual}" for claim in claims))
        self.claims = claims
        self.untested = untested  # what the check could not try, which no waiver makes up for


@dataclass
class Assessor:
    defects: Sequence[Defect]
    waivers: Sequence[Waiver] = ()
    strict: bool = False
    sandbox_command: str = ""  # what goes before a reproducer
    excuses: dict[str, Excuse] = field(default_factory=dict)  # those used so far

    def assess(self, blank: Result, jobs: Sequence[Job], error: BaseException | None = None) -> Result:
        """`blank` names the check; `error` is what it raised."""
        try:
            findings = [finding for job in jobs for finding in self._broken_rules(blank.id, job)]
        except NoEvidence as unjudged:
            findings, error, jobs = [], unjudged, ()
        if isinstance(error, AssertionError):
            findings += self._own_findings(blank, jobs, error, findings)
            error = NoEvidence(error.untested) if isinstance(error, BrokenClaims) and error.untested else error
        verdict, reason = Verdict.PASS, ""
        if any(self.strict or not finding.excused_by for finding in findings):
            verdict = Verdict.FAIL
        elif isinstance(error, NoEvidence):
            verdict, reason = Verdict.INCONCLUSIVE, str(error)
        elif error and not isinstance(error, (AssertionError, NotApplicable)):
            verdict, reason = Verdict.INCONCLUSIVE, f"{type(error).__name__}: {error}"
            blank = replace(blank, is_our_error=True)
        elif findings:
            verdict = Verdict.KNOWN
            reason = "; ".join(dict.fromkeys(self.excuses[finding.excused_by].title for finding in findings))
        elif error:
            verdict, reason = Verdict.NOT_APPLICABLE, str(error)
        elif unmodelled := [option for job in jobs for request in job.requests for option in request.unmodelled]:
            silent = dict.fromkeys(rule.id for job in jobs for rule in judge(job).unjudged)
            reason = f"not judged by {', '.join(silent)}, since we do not model {' '.join(unmodelled)}"
        records = tuple(self._record(job, with_raw=verdict is not Verdict.PASS) for job in jobs)
        return replace(blank, verdict=verdict, reason=reason, findings=tuple(dict.fromkeys(findings)), jobs=records)

    def _broken_rules(self, check_id: str, job: Job) -> Iterable[Finding]:
        for violation in judge(job).violations:
            rule, claim = violation.rule, violation.claim
            part = violation.part or next(iter(job.parts), None)
            on_one_node = part and len(part.allocation.node_list) == 1 and len(job.parts) == 1
            finding = Finding(
                rule=rule.id,
                promise=rule.promise,
                source=rule.source,
                expected=claim.expected,
                actual=claim.actual,
                node=claim.node or (part.allocation.node_list[0] if part and on_one_node else ""),
                job_id=part.allocation.job_id if part else 0,
            )
            defect = explaining(self.defects, violation)
            yield replace(finding, excused_by=self._known(defect) if defect else self._waived(check_id, finding))

    def _own_findings(
        self, blank: Result, jobs: Sequence[Job], error: AssertionError, broken: list[Finding]
    ) -> list[Finding]:
        claims = error.claims if isinstance(error, BrokenClaims) else [Claim(False, "its assertion holds", str(error))]
        record = jobs[-1].allocation if jobs and jobs[-1].parts else None
        only_node = record.node_list[0] if record and len(record.node_list) == len(jobs[-1].parts) == 1 else ""
        # A defect that broke a rule also excuses the assertion, if its entry names the check.
        function = blank.id.rpartition("::")[2].partition("[")[0]
        naming = {defect.id for defect in self.defects if function in defect.checks}
        inherited = next((each.excused_by for each in broken if each.excused_by in naming), "")
        findings = []
        for claim in claims:
            finding = Finding(
                rule=OWN_ASSERTION,
                promise=blank.promise,
                source=blank.source,
                expected=claim.expected,
                actual=claim.actual,
                node=claim.node or only_node,
                job_id=record.job_id if record else 0,
            )
            findings.append(replace(finding, excused_by=inherited or self._waived(blank.id, finding)))
        return findings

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
        return JobRecord(
            request=str(job.submission),
            reproducer=self.sandbox_command + reproducer(job.submission),
            behaviour=behaviour_of(job),
            job_ids=tuple(each.job_id for each in job.evidence.allocations),
            payload=bool(job.submission.payload),
            raw=raw_evidence(job) if with_raw else "",
        )


def in_doubt(failure: Result, cause: str) -> Result:
    """A failure that something other than the arithmetic may have caused."""
    seen = "; ".join(
        f"expected {each.expected}, got {each.actual}" + f" on {each.node}" * bool(each.node)
        for each in failure.findings
    )
    reason = f"{cause}, which can explain this; run it again: {seen}"
    return replace(failure, verdict=Verdict.INCONCLUSIVE, reason=reason, findings=())


def raw_evidence(job: Job) -> str:
    lines = [allocation.raw for allocation in job.evidence.allocations]
    steps = [("", step) for step in job.evidence.own_steps] + [
        (f"step {at}, ", step) for at, step in enumerate(job.steps, 1)
    ]
    for name, step in steps:
        lines += [f"{name}task {task.rank} on {task.node} sees {listed(task.devices)}" for task in step.tasks[:64]]
    return "\n".join(filter(None, [*lines, job.evidence.messages[-4000:]]))
