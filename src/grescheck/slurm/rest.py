"""Talks to a slurmrestd through its Unix socket."""

from __future__ import annotations

import contextlib
import http.client
import json
import re
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from grescheck.errors import Cause, NoEvidence, NotApplicable
from grescheck.slurm.fields import understanding

ONLY_IN_THE_SANDBOX = "grescheck contacts no slurmrestd but the one that its sandbox starts"
REFUSES_THE_SANDBOX = "this slurmrestd refuses to run as the sandbox's only user"
_TIMEOUT = 30  # seconds


@dataclass(frozen=True)
class RestApi:
    socket: Path
    version: str  # such as v0.0.42

    def call(self, path: str, body: object = None) -> str:
        """Gets `path` of the controller's API, or posts the body to it."""
        return exchange(self.socket, f"/slurm/{self.version}/{path}", body)


def no_slurmrestd() -> RestApi:
    raise NotApplicable(ONLY_IN_THE_SANDBOX)


def exchange(path_of_socket: Path, path: str, body: object = None) -> str:
    """The answer, whatever its status: slurmrestd reports a refused job as an error of the server."""
    try:
        with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(_TIMEOUT)
            connection.sock.connect(str(path_of_socket))
            headers = {"Accept": "application/json", "Content-Type": "application/json"}
            method, text = ("GET", None) if body is None else ("POST", json.dumps(body))
            connection.request(method, path, text, headers)
            return connection.getresponse().read().decode(errors="replace")
    except (OSError, http.client.HTTPException) as error:
        raise NoEvidence(f"slurmrestd gave no answer to {path}: {error}", Cause.NO_ANSWER) from error


def newest_version(specification: str) -> str:
    """Of those through which the daemon takes jobs."""
    with understanding("slurmrestd's OpenAPI specification", specification):
        paths = " ".join(json.loads(specification)["paths"])
    if offered := re.findall(r"/slurm/(v[\d.]+)/job/submit", paths):
        return str(max(offered, key=numbers_of))
    raise NotApplicable("this slurmrestd has no plugin that submits jobs")


def numbers_of(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def parse_submission(text: str) -> tuple[int | None, str]:
    """The id of the job if there is one, and Slurm's errors and warnings."""
    with understanding("slurmrestd's answer", text):
        answer = json.loads(text)
        errors = [f"slurmrestd: error: {_worded(each)}" for each in answer["errors"]]
        warnings = [f"slurmrestd: warning: {_worded(each)}" for each in answer.get("warnings", ())]
        job_id = answer.get("job_id") or None
        if not (job_id or errors):
            raise ValueError("it has neither a job nor an error")
        return job_id, "\n".join([*errors, *warnings])


def _worded(problem: dict[str, Any]) -> str:
    return ": ".join(str(problem[key]) for key in ("description", "error") if problem.get(key))
