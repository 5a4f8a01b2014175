"""The options that `pytest` and the `grescheck` command share. Light to import, so that --help is quick."""

from __future__ import annotations

import argparse
import math
from typing import Any, Callable

from grescheck.files import COMPARISON_FORMS
from grescheck.model.duration import parse_duration

Add = Callable[..., Any]


def whole_number(least: int, most: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not (text.isascii() and text.isdigit() and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} to {most}")
        return int(text)

    return convert


def seconds(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")
    return value


def duration(text: str) -> str:
    """Stays as it was typed, for the record and for messages."""
    try:
        parse_duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error
    return text.strip()


def add_slurm_option(add: Add) -> None:
    add(
        "--slurm",
        metavar="RELEASE|FOLDER",
        help="the sandbox's Slurm: 20.11, 22.05, 24.11, 26.05, your own build, or a folder of your .deb or .rpm files",
    )


def add_rehearsal_options(add: Add) -> None:
    add(
        "--scripts",
        nargs="+",
        action="extend",
        default=[],
        metavar="PATH",
        help="batch scripts, or folders of them, to try on both sides; their bodies never run",
    )
    add("--out", metavar="DIR", help="where both runs and their comparison go")
    add("--format", choices=list(COMPARISON_FORMS), default="text", help="default: text")


def add_sandbox_options(add: Add) -> None:
    add_slurm_option(add)
    add(
        "--layout",
        metavar="NAME|FILE",
        help="the sandbox's nodes: a shipped layout (default: mixed), a site file, or a slurm.conf or its folder",
    )
    add(
        "--occupancy",
        metavar="NAME|JOBS",
        help="what other jobs hold in the sandbox: uneven, lopsided, nearly_full, holes, cores, memory, none, "
        "or such as 'n1 gpus=2 cores=4; n2 memory=8G'",
    )


def add_target_options(add: Add, default: str = "auto") -> None:
    add(
        "--target",
        choices=("auto", "cluster", "sandbox"),
        default=default,
        help=f"auto takes the cluster if one is configured (default: {default})",
    )
    add_sandbox_options(add)
    add("--partition", help="submit to this partition (default: the one with GPUs)")
    add("--account", help="submit under this account")
    add("--qos", help="submit under this QOS")
    add("--reservation", help="submit into this reservation")
    add("--nodelist", metavar="NODES", help="use only these nodes")


def add_job_options(add: Add) -> None:
    add("--site", metavar="FILE", help="what the cluster should be, and how to submit to it")
    add("--max-jobs", type=whole_number(1, 256), metavar="N", help="most jobs at once (default: 8; 12 in the sandbox)")
    add(
        "--queue-timeout",
        type=seconds,
        metavar="SECONDS",
        help="give up on a job that waits this long (default: 300; 30 in the sandbox)",
    )
    add(
        "--whole-cluster",
        action="store_true",
        help="also run what needs whole nodes, other partitions or an idle cluster",
    )
    add("--allow-preemption", action="store_true", help="run even where our jobs could preempt others")


def add_run_options(add: Add) -> None:
    add_target_options(add)
    add_job_options(add)
    add("--out", metavar="DIR", help="where run.json, junit.xml and report.html go (default: in grescheck-results/)")
    add(
        "--checks",
        action="append",
        metavar="PATH|PACKAGE",
        help="also run your own checks: a file, a folder or an installed package; may be repeated",
    )
    add("--plan", action="store_true", help="list the jobs and their most GPU-minutes; submit nothing")
    add("--baseline", metavar="RUN", help="compare with this earlier run at the end")
    add(
        "--repeat",
        type=whole_number(1, 1000),
        default=1,
        metavar="N",
        help="run N times; a check whose verdict varies fails as flaky",
    )
    add("--payload", metavar="COMMAND", help="run this shell command once on each GPU; implies the sweep")
    add(
        "--proven-within",
        type=duration,
        metavar="DURATION",
        help="such as 7d: sweep the free GPUs, and count the others if a run in the results folder has proven them",
    )
    add(
        "--payload-timeout",
        type=whole_number(1, 10**6),
        default=600,
        metavar="SECONDS",
        help="the payload's time limit (default: 600)",
    )
