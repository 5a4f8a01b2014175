"""`sandboxctl`, with which a shell in a sandbox restarts its daemons. Only the sandbox's owner can reach those."""

from __future__ import annotations

import os
import threading
from pathlib import Path

from grescheck.errors import GrescheckError
from grescheck.sandbox import machines
from grescheck.sandbox.cluster import SandboxCluster

_CLIENT = """#!/bin/sh
exec 9>>{folder}/lock && flock 9 || exit 1
echo "$*" >{folder}/request
problem=$(cat {folder}/answer)
[ -z "$problem" ] || {{ echo "sandboxctl: $problem" >&2; exit 1; }}
"""


def offer_sandboxctl(copy: SandboxCluster) -> None:
    """Puts the command on the copy's PATH, and answers it for as long as this process lives."""
    folder, program = copy.folder / machines.COMMAND, copy.folder / "bin" / machines.COMMAND
    folder.mkdir()
    for name in ("request", "answer"):
        os.mkfifo(folder / name, 0o600)
    program.write_text(_CLIENT.format(folder=folder))
    program.chmod(0o700)
    threading.Thread(target=_serve, args=(folder, copy), daemon=True).start()


def _serve(folder: Path, copy: SandboxCluster) -> None:
    while True:
        words, problem = (folder / "request").read_text(errors="replace").split(), ""
        try:
            machines.perform(machines.parse_command(words), copy)
        except (GrescheckError, OSError) as error:
            problem = str(error)
        (folder / "answer").write_text(problem, errors="replace")
