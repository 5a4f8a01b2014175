"""`grescheck audit`: pytest on the checks that judge the jobs which a cluster already has."""

from __future__ import annotations

import argparse
import datetime
import time

from grescheck.commands.run import run_pytest
from grescheck.errors import UsageError
from grescheck.model.duration import parse_duration


def main(options: argparse.Namespace) -> int:
    since = [] if options.since is None else [f"--since={parse_since(options.since, time.time())}"]
    # Without pytest's cache, an audit leaves alone what `grescheck run --lf` owes.
    return run_pytest(options, ["--audit", "-pno:cacheprovider", *since])


def parse_since(text: str, now: float) -> int:
    """In seconds since 1970. A time without a zone is local."""
    text = text.strip()
    midnight = datetime.datetime.fromtimestamp(now).replace(hour=0, minute=0, second=0, microsecond=0)
    days = {"today": midnight, "midnight": midnight, "yesterday": midnight - datetime.timedelta(days=1)}
    try:
        if text.lower() in days:
            since = days[text.lower()].timestamp()
        elif text[:4].isdecimal() and text[4:5] == "-":
            since = datetime.datetime.fromisoformat(text.upper().replace("Z", "+00:00")).timestamp()
        else:
            since = now - parse_duration(text.lower().removeprefix("now-"))  # sacct takes now-2days
    except (ValueError, OverflowError) as error:
        raise UsageError(f"--since {text!r} is not a time, such as 24h, 7d, 2026-12-01 or 2026-12-01T08:00") from error
    if since > now:
        raise UsageError(f"--since {text} is in the future")
    return max(int(since), 1)  # sacct takes 0 for no time at all
