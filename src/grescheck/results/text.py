"""Results as text for a terminal or a log."""

from __future__ import annotations

import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from msgspec import UNSET

from grescheck.errors import Cause, ExitCode
from grescheck.model import hostlist
from grescheck.model.gpu import Proof
from grescheck.model.occupancy import spelt
from grescheck.model.plural import counted
from grescheck.results import gpu_changes
from grescheck.results.record import AFTERMATH_ID, Finding, JobRecord, Result, Run, Verdict, swept_node
from grescheck.rules.registry import OWN_ASSERTION

_HEADLINES = {
    ExitCode.OK: "PASSED",
    ExitCode.FAILED: "FAILED",
    ExitCode.INTERRUPTED: "INTERRUPTED",
    ExitCode.INTERNAL_ERROR: "ERROR",
    ExitCode.USAGE: "NOT RUN",
    ExitCode.NOTHING_SELECTED: "NOTHING SELECTED",
    ExitCode.INCONCLUSIVE: "INCONCLUSIVE",
}
_MOST_FINDINGS = 12
_MOST_BUSY_NODES = 12
FAILED_EARLIER = "and not proven since"
_NOT_REACHED = "not reached"
PARTIAL_SWEEP = "the sweep is partial"
NOT_SAVED = "RESULTS NOT SAVED"


@dataclass(frozen=True)
class FailureGroup:
    """The failures of one rule, or of one check's own assertions."""

    name: str
    promise: str
    source: str
    nodes: str
    results: list[Result]


def printable(text: str) -> str:
    """A cluster's text must not steer a terminal, or break XML."""
    return re.sub("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)


def short_id(check_id: str) -> str:
    return check_id.rpartition("::")[2]


def headline(run: Run) -> str:
    if run.exit_code_if_saved is not UNSET:
        return f"{_HEADLINES[ExitCode(run.exit_code_if_saved)]} ({NOT_SAVED})"
    return _HEADLINES[ExitCode(run.exit_code)]


def where_saved(folder: Path, error: str) -> str:
    return f"grescheck: {NOT_SAVED}: {error}" if error else f"results: {folder}"


def tally(run: Run) -> str:
    """The numbers are pytest's. What pytest does not count is named apart."""
    checks = [result for result in run.results if result.id != AFTERMATH_ID]
    counts = Counter(_NOT_REACHED if each.cause == Cause.STOPPED else each.verdict.value for each in checks)
    verdicts = (Verdict.PASS, Verdict.FAIL, Verdict.KNOWN, Verdict.INCONCLUSIVE, Verdict.NOT_APPLICABLE)
    order = [*(verdict.value for verdict in verdicts), _NOT_REACHED]
    parts = [", ".join(f"{counts[name]:,} {name}" for name in order if counts[name]) or "no checks"]
    parts += [f"nodes left as they were: {each.verdict.value}" for each in run.results if each.id == AFTERMATH_ID]
    if run.still_owed:
        parts.append(f"{run.still_owed:,} still owed")
    return "; ".join(parts)


def decisive_findings(result: Result) -> list[Finding]:
    """Those for which a check failed: the ones that nothing excuses, or under --strict all."""
    if result.verdict is not Verdict.FAIL:
        return []
    return [finding for finding in result.findings if not finding.excused_by] or list(result.findings)


def is_node_name(name: str) -> bool:
    return bool(re.fullmatch(r"[\w.-]+", name))


def describe(result: Result) -> str:
    """The promise, expected and actual values, node, job, raw lines and reproducer."""
    lines = [result.reason] if result.reason else []
    shown = sorted(result.findings, key=lambda finding: bool(finding.excused_by))[:_MOST_FINDINGS]
    for at, finding in enumerate(shown):
        if not at or finding.rule != shown[at - 1].rule:
            lines.append(f"promise:   {finding.promise}  [{', '.join(filter(None, (finding.rule, finding.source)))}]")
        lines += finding_lines(finding)
    if len(result.findings) > len(shown):
        lines.append(f"... and {len(result.findings) - len(shown)} more, in run.json")
    if result.script:
        return printable("\n".join([*lines, "reproduce:", result.script]))
    for job in result.jobs:
        lines += [f"request:   {job.request}", textwrap.indent(job.raw, "  | "), *reproducer_lines(job)]
    return printable("\n".join(filter(None, lines)))


def reproducer_lines(job: JobRecord) -> list[str]:
    lines = [f"others:    {spelt(job.others)}"] if job.others else []
    lines.append(f"reproduce: {job.reproducer}")
    if job.twin_reproducer:
        lines.append(f"or in a sandbox, beside what the others held: {job.twin_reproducer}")
    return lines


def finding_lines(finding: Finding) -> list[str]:
    details = {"node": finding.node, "job": finding.job_id, "known as": finding.excused_by}
    where = [f"{name} {value}" for name, value in details.items() if value]
    actual = finding.actual.replace("\n", "\n" + " " * 12)
    return [f"  expected: {finding.expected}", f"  actual:   {actual}" + (f"  ({', '.join(where)})" if where else "")]


def causes(results: Iterable[Result]) -> list[FailureGroup]:
    """Each failed check under the first promise that it broke; the commonest cause first."""
    grouped: dict[tuple[str, str, str], list[Result]] = defaultdict(list)
    for result in (result for result in results if result.verdict is Verdict.FAIL):
        first = min(result.findings, key=lambda finding: bool(finding.excused_by), default=None)
        if first is None:
            grouped["flaky", "A check gives the same verdict every time.", ""].append(result)
        else:
            name = short_id(result.id).partition("[")[0] if first.rule == OWN_ASSERTION else first.rule
            grouped[name, first.promise, first.source].append(result)
    found = [
        FailureGroup(
            *key,
            hostlist.fold(
                {each.node for result in members for each in decisive_findings(result) if is_node_name(each.node)}
            ),
            members,
        )
        for key, members in grouped.items()
    ]
    return sorted(found, key=lambda cause: -len(cause.results))


def by_reason(results: Iterable[Result], verdict: Verdict) -> dict[str, list[Result]]:
    """The commonest first. Inconclusive checks of one cause go together if they differ only in numbers, such as ids."""
    grouped = defaultdict(list)
    for result in (result for result in results if result.verdict is verdict):
        grouped[result.cause, re.sub(r"\d[\d,]*", "", result.reason) if result.cause else result.reason].append(result)
    labelled = {}
    for members in sorted(grouped.values(), key=len, reverse=True):
        are_equal = len({member.reason for member in members}) == 1
        labelled[members[0].reason if are_equal else f"for example, {members[0].reason}"] = members
    return labelled


def coverage_line(run: Run) -> str:
    coverage = run.coverage
    proven, gpus = sum(node.proven_count for node in coverage), sum(node.gpus for node in coverage)
    nodes = f"{sum(node.is_complete for node in coverage):,} of {counted(len(coverage), 'node')}"
    line = f"{proven:,} of {counted(gpus, 'GPU')} on {nodes}"
    return f"{line} ({PARTIAL_SWEEP})" if run.sweep_is_partial else line


def coverage_with_levels(run: Run) -> str:
    """The levels are those of the proven GPUs, so they add up to the line's first number."""
    proven = Counter(gpu.proof for node in run.coverage for gpu in node.details if gpu.index in node.proven)
    undecided = sum(gpu.index not in (*node.proven, *node.failed) for node in run.coverage for gpu in node.details)
    levels = ", ".join(f"{proven[level]:,} {level}" for level in reversed(Proof) if proven[level])
    if earlier := sum(len(node.earlier) for node in run.coverage):
        levels = ", ".join(filter(None, (levels, f"{earlier:,} proven by earlier runs")))
    line = f"{coverage_line(run)}: {levels}" if levels else coverage_line(run)
    return f"{line}; {undecided:,} undecided" if undecided else line


def changed_gpus_line(run: Run) -> str:
    return f"GPUs against the baseline: {gpu_changes.tally(run.gpu_changes)}" if run.gpu_changes else ""


def crowd_of_busy_nodes(run: Run) -> set[str]:
    """The nodes on which only other jobs were in the way, if they are so many that they would hide a failure."""
    theirs = {swept_node(result.id) for result in run.results if result.cause == Cause.OTHER_JOBS}
    busy = {node.name for node in run.coverage if node.name in theirs and FAILED_EARLIER not in node.note}
    return busy if len(busy) > _MOST_BUSY_NODES else set()


def coverage_gaps(run: Run) -> dict[str, str]:
    """The nodes that are not fully proven, folded, by what is wrong. Failures come first."""
    grouped, busy = defaultdict(list), crowd_of_busy_nodes(run)
    gaps = [node for node in run.coverage if not node.is_complete and node.name not in busy]
    for node in sorted(gaps, key=lambda node: not node.failed):
        failed = f"GPU {','.join(map(str, node.failed))} failed" if node.failed else ""
        grouped["; ".join(filter(None, (failed, node.note)))].append(node.name)
    named = {why: hostlist.fold(names) for why, names in grouped.items()}
    if busy:
        unproven = counted(sum(node.gpus - node.proven_count for node in run.coverage if node.name in busy), "GPU")
        named[f"other jobs were in the way, and {unproven} remain unproven; gpus.csv lists them"] = (
            f"{len(busy):,} nodes"
        )
    return named


def summary(run: Run) -> list[str]:
    lines = [f"note: {note}" for note in run.notes]
    for cause in causes(run.results):
        where = f" on {cause.nodes}" if cause.nodes else ""
        lines.append(f"fail: {len(cause.results)} x {cause.name}{where}: {cause.promise}")
        for result in (result for result in cause.results[:1] if result.findings):
            finding = min(result.findings, key=lambda finding: bool(finding.excused_by))
            request = "".join(f"{job.request}: " for job in result.jobs[-1:] if not result.script)
            lines.append(f"  {request}expected {finding.expected}; got {finding.actual}"[:400])
    lines += [
        f"flaky: {short_id(each.id)}: {', '.join(v.value for v in each.flaky)}" for each in run.results if each.flaky
    ]
    for excuse in run.excuses:
        count = sum(any(finding.excused_by == excuse.id for finding in result.findings) for result in run.results)
        lines.append(f"known: {count} x {excuse.id}: {excuse.title}")
    for verdict, most in ((Verdict.INCONCLUSIVE, 10), (Verdict.NOT_APPLICABLE, 5)):
        reasons = by_reason(run.results, verdict)
        lines += [
            f"{verdict.value}: {len(members)} x {reason[:400]}" for reason, members in list(reasons.items())[:most]
        ]
        if len(reasons) > most:
            lines.append(f"{verdict.value}: {counted(len(reasons) - most, 'more reason')}, in report.html")
    if kept_out := sum(result.cause == Cause.OTHER_JOBS for result in run.results):
        lines.append(f"occupancy: other jobs were all that kept {counted(kept_out, 'check')} from being judged")
    if run.coverage:
        title = "sweep with the payload" if "--payload" in run.selection else "sweep"
        lines.append(f"{title}: {coverage_with_levels(run)}")
        lines += [f"  {nodes}: {why}" for why, nodes in coverage_gaps(run).items()]
    lines += filter(None, [changed_gpus_line(run)])
    return list(map(printable, lines))
