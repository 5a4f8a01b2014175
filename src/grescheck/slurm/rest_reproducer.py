"""Commands to paste that reach the slurmrestd of `grescheck sandbox --slurmrestd`."""

from __future__ import annotations

import json
import shlex

from grescheck.model.submission import Submission
from grescheck.slurm.rest_body import body_of

CURL = 'curl -sS --unix-socket "$GRESCHECK_REST_SOCKET" -H Content-Type:application/json'
URL = "http://localhost/slurm/$GRESCHECK_REST_VERSION"
_NAME = "reproducer"


def posting(submission: Submission, version: str, lines: list[str]) -> str:
    """Posts a job of these lines, waits for its end, and prints its output."""
    # Only the shell in the sandbox knows these.
    late = {name: f"@{name}@" for name in ("PATH", "SLURM_CONF", "PWD")}
    fields = {"name": _NAME, "current_working_directory": late["PWD"], "standard_output": "grescheck.out"}
    body = body_of(submission, version, "\n".join(["#!/bin/sh", *lines]), late, **fields)
    fill_in = ";".join(f"s|{mark}|${name}|g" for name, mark in late.items())
    wait = f'while [ "$(squeue -h --name={_NAME})" ]; do sleep 1; done'
    post = f'printf %s "$0" | sed "{fill_in}" | {CURL} -d @- "{URL}/job/submit"; {wait}; cat grescheck.out'
    return shlex.join(["sh", "-c", post, json.dumps(body)])
