"""A finding, written so that it could be sent to Slurm's maintainers."""

from __future__ import annotations

import re
import textwrap

from grescheck.model.cluster import Cluster
from grescheck.model.submission import Submission
from grescheck.results.record import Result
from grescheck.results.text import printable
from grescheck.sandbox.configuration import allocation_lines


def bug_report(cluster: Cluster, rule: str, submission: Submission, result: Result, is_sandbox: bool) -> str:
    findings = [finding for finding in result.findings if finding.rule == rule]
    first, job = findings[0], result.jobs[0]
    command = re.sub(r"^grescheck sandbox.*? -- ", "", job.reproducer)
    happened = [
        f"expected {each.expected}; got {each.actual}" + (f" on {each.node}" if each.node else "")
        for each in findings[:8]
    ]
    sections = {
        "Release": f"Slurm {cluster.version}" + ", idle, with GPUs that are links to /dev/null" * is_sandbox,
        "Configuration": "\n".join(allocation_lines(cluster, submission.requests[0].partition)),
        "Command": command,
        "What the manual promises": f"{first.source}: {first.promise}",
        "What happened": "\n".join([*happened, "", job.raw]),
    }
    # Indented, so that nothing from the cluster is read as markup.
    body = (f"## {title}\n\n{textwrap.indent(text, '    ')}\n" for title, text in sections.items())
    return printable("\n".join([f"# Slurm {cluster.version} breaks the promise `{rule}`\n", *body]))
