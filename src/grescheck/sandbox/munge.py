"""The munged that a sandbox's daemons and clients authenticate with."""

from __future__ import annotations

import shlex
from pathlib import Path

from grescheck.sandbox.installation import Installation

KEY_FILE = "munge.key"


def socket_in(folder: Path) -> Path:
    return folder / "munge"


def command(installation: Installation, sandbox_folder: Path, folder: Path) -> str:
    """Starts one with its files in `folder`. --force lets the socket stay where only this user can enter."""
    files = [f"--{kind}-file={folder}/munged.{kind}" for kind in ("pid", "log", "seed")]
    options = ["--force", "--group-update-time=-1", f"--key-file={sandbox_folder / KEY_FILE}", *files]
    return shlex.join([str(installation.programs["munged"]), *options, f"--socket={socket_in(folder)}"])
