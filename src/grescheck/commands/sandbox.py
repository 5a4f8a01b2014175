"""`grescheck sandbox`: a shell, or one command, on a sandbox."""

from __future__ import annotations

import argparse
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile

from grescheck.errors import UsageError
from grescheck.jobs.target import Target, TargetOptions


def main(options: argparse.Namespace) -> int:
    command = options.rest or [os.environ.get("SHELL") or "/bin/sh"]
    with contextlib.closing(Target(TargetOptions("sandbox", options.slurm, options.layout))) as target:
        target.connect()
        client = target.client
        if not shutil.which(command[0], path=client.environment["PATH"]):
            raise UsageError(f"{command[0]}: no such command")
        for line in (*target.notes, *[f"{target.label}; `exit` stops it"] * (not options.rest)):
            print(f"grescheck: {line}", file=sys.stderr)
        # The user's own variables, such as SBATCH_GPUS, are theirs to try; an enclosing job's are not.
        inherited = {} if "SLURM_JOB_ID" in os.environ else os.environ
        variables = {**inherited, **client.environment, "TMPDIR": tempfile.gettempdir()}  # their files outlast it
        with subprocess.Popen(client.command(command), env=variables) as process:
            # The terminal sends Ctrl-C to the command as well. The sandbox lasts until that has ended.
            signal.signal(signal.SIGINT, lambda *_: None if sys.stdin.isatty() else process.send_signal(signal.SIGINT))
            for number in (signal.SIGTERM, signal.SIGHUP):
                signal.signal(
                    number, lambda received, _: process.send_signal(received if options.rest else signal.SIGHUP)
                )
            status = process.wait()
    return status if status >= 0 else 128 - status
