"""`grescheck explain`: says what one job asked for, what it got or waits for, and why. It only reads."""

from __future__ import annotations

import argparse
import re

from grescheck.errors import ExitCode, UsageError
from grescheck.model.policy import Policy
from grescheck.results.explanation import explanation
from grescheck.results.text import printable
from grescheck.results.verdicts import Assessor
from grescheck.target.choice import target_from
from grescheck.workflows.explain import explained

_MOST_SHOWN = 8  # of an array's elements


def main(options: argparse.Namespace) -> int:
    name = job_name(options.job)
    options.read_only = True
    with target_from(options) as target:
        site, cluster, label = target.options.site, target.scope.cluster, target.label
        parts = explained(target, name)
    assessor = Assessor(site.waivers if site else ())
    broken = [each for each in parts if each.verdicts.violations]
    # Of an array, what is broken or waits says the most.
    shown = sorted(parts, key=lambda each: (not each.verdicts.violations, not each.is_waiting))[:_MOST_SHOWN]
    chosen = (each for each in parts if any(each is other for other in shown))
    lines = [
        line
        for each in chosen
        for line in (*explanation(each, cluster, site.policy if site else Policy(), assessor), "")
    ]
    if rest := len(parts) - len(shown):
        lines.append(f"... and {rest:,} more, of which {max(0, len(broken) - len(shown)):,} broke a promise")
    for excuse in assessor.excuses.values():
        lines += [
            f"known as {excuse.id}: {excuse.title}",
            *([f"  workaround: {excuse.workaround}"] if excuse.workaround else []),
        ]
    verdict, code = "no promise is broken", ExitCode.OK
    if broken:
        verdict, code = "a promise is broken", ExitCode.FAILED
    elif any(each.verdicts.not_judged and not each.verdicts.kept for each in parts):
        verdict, code = "its record decides nothing", ExitCode.INCONCLUSIVE
    print(printable("\n".join([*lines, f"grescheck: for job {name} on {label}, {verdict}"])))
    return code


def job_name(typed: str) -> str:
    """A step stands for its job."""
    match = re.fullmatch(r"(\d{1,10})([_+]\d{1,10})?(\.\w+)?", typed.strip(), re.ASCII)
    if not match or not 0 < int(match[1]) < 2**32 - 2:
        raise UsageError(f"{typed[:40]!r} is not a job id, such as 123, 123_4 or 123+1")
    return f"{int(match[1])}{match[2] or ''}"
