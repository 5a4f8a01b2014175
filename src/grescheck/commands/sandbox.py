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

from grescheck.errors import NotApplicable, UsageError
from grescheck.sandbox.remote import offer_sandboxctl
from grescheck.target.options import options_from
from grescheck.target.sandbox import SandboxTarget


def main(options: argparse.Namespace) -> int:
    command = options.rest or [os.environ.get("SHELL") or "/bin/sh"]
    with contextlib.closing(SandboxTarget(options_from(options))) as target:
        target.connect()
        client = target.client
        offer_sandboxctl(target.first_copy)
        if not shutil.which(command[0], path=client.environment["PATH"]):
            raise UsageError(f"{command[0]}: no such command")
        for note in target.notes:
            print(f"grescheck: {note}", file=sys.stderr)
        if not options.rest:
            print(f"grescheck: {target.label}; `exit` stops it", file=sys.stderr)
        # The user's own variables, such as SBATCH_GPUS, are theirs to try; an enclosing job's are not.
        inherited = {} if "SLURM_JOB_ID" in os.environ else os.environ
        variables = {**inherited, **client.environment, "TMPDIR": tempfile.gettempdir()}  # which outlasts the sandbox
        if options.slurmrestd:
            try:
                api = target.connection.rest()
            except NotApplicable as reason:
                raise UsageError(f"--slurmrestd: {reason}") from reason
            variables.update(GRESCHECK_REST_SOCKET=str(api.socket), GRESCHECK_REST_VERSION=api.version)
        with subprocess.Popen(client.command(command), env=variables) as process:
            # The terminal sends Ctrl-C to the command as well. The sandbox lasts until that has ended.
            signal.signal(signal.SIGINT, lambda *_: None if sys.stdin.isatty() else process.send_signal(signal.SIGINT))
            for number in (signal.SIGTERM, signal.SIGHUP):
                signal.signal(
                    number, lambda received, _: process.send_signal(received if options.rest else signal.SIGHUP)
                )
            status = process.wait()
    return status if status >= 0 else 128 - status
