"""An audit's summary, for a terminal or a log."""

from __future__ import annotations

import textwrap
from collections import defaultdict

from grescheck.model.plural import counted
from grescheck.results.audit_record import AUDIT_FILE, FINDINGS_FILE, AuditRecord, Group
from grescheck.results.record import Run, Verdict
from grescheck.results.text import by_reason, causes, printable, short_id

_MOST_JOB_IDS = 12


def extent(audit: AuditRecord) -> str:
    ended = f", {counted(audit.ended_jobs, 'ended job')}" if audit.ended_jobs else ""
    return f"judged {counted(audit.running_jobs, 'running job')}{ended} and {counted(audit.nodes, 'node')}"


def summary(run: Run, audit: AuditRecord) -> list[str]:
    lines = [f"note: {note}" for note in run.notes]
    for group in audit.causes:
        lines += _cause(group, run)
    for other in causes(each for each in run.results if not each.id.startswith(AUDIT_FILE)):
        lines.append(f"fail: {other.name}{other.nodes and f' on {other.nodes}'}: {other.promise}")
    for reason, members in by_reason(run.results, Verdict.INCONCLUSIVE).items():
        lines.append(f"inconclusive: {len(members)} x {reason[:400]}")
    by_cause = defaultdict(list)
    for check_id, count in audit.counts.items():
        for reason, number in count.not_judged.items():
            by_cause[reason].append(f"{number:,} x {short_id(check_id).partition('[')[2].rstrip(']')}")
    lines += [f"not judged, since {reason}: {', '.join(rules)}" for reason, rules in by_cause.items()]
    return list(map(printable, lines))


def _cause(group: Group, run: Run) -> list[str]:
    excuse = next((each for each in run.excuses if each.id == group.excused_by), None)
    advice = f"; workaround: {excuse.workaround}" if excuse and excuse.workaround else ""
    lines = [f"{'known' if excuse and '--strict' not in run.selection else 'fail'}: {group.summary}{advice}"]
    lines += [f"  {excuse.id}: {excuse.title}"] if excuse else []
    if group.job_ids:
        rest = group.job_count - _MOST_JOB_IDS
        more = f" and {rest:,} more, in {FINDINGS_FILE}" if rest > 0 else ""
        lines.append(f"  jobs: {', '.join(map(str, group.job_ids[:_MOST_JOB_IDS]))}{more}")
    lines.append(f"  nodes: {group.nodes[:400]}{'...' if group.nodes[400:] else ''}")
    return [
        *lines,
        textwrap.shorten(f"{', '.join(group.rules)}; for example, {group.example}", 400, initial_indent="  "),
    ]
