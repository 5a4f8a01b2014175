"""A private folder, network and process tree, which end together."""

from __future__ import annotations

import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from grescheck.errors import GrescheckError, UsageError
from grescheck.slurm.client import clean_environment

_KEEPER = Path(__file__).with_name("keeper.py")
_NAMESPACES_FORBIDDEN = (
    "the sandbox needs user namespaces, and this machine forbids them ({}). Ask for user.max_user_namespaces above 0, "
    "kernel.unprivileged_userns_clone=1 and kernel.apparmor_restrict_unprivileged_userns=0, or use another machine; "
    "a container must be privileged. Checking a real cluster needs none of this."
)


class Isolation:
    def __init__(self) -> None:
        nsenter, ending_with_us = _from_util_linux("nsenter"), ending_with_its_parent("KILL")
        self.folder = Path(_short_temporary_folder(), f"grescheck-{secrets.token_hex(4)}")
        self._keeper = subprocess.Popen(
            [sys.executable, "-I", "-S", str(_KEEPER), str(self.folder)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd="/",
            start_new_session=True,
        )
        assert self._keeper.stdout
        word, _, rest = self._keeper.stdout.readline().strip().partition(" ")
        if word != "ready":
            self.close()
            if word == "folder":
                raise UsageError(f"cannot make the sandbox's folder {self.folder}: {rest}")
            raise UsageError(_NAMESPACES_FORBIDDEN.format(rest or "no reason given"))
        own_user_namespace = os.readlink(f"/proc/{rest}/ns/user") != os.readlink("/proc/self/ns/user")
        user = ("--user", "--preserve-credentials") if own_user_namespace else ()
        self._enter = (nsenter, f"--target={rest}", *user, "--net", "--uts")
        # Clients stay among the host's processes, so that signals reach them.
        self.client_prefix = (*self._enter, "--", *ending_with_us)

    def start_daemons(self, script: str, environment: Mapping[str, str]) -> None:
        """Runs a shell script inside. Whatever it leaves running ends with the sandbox."""
        log = self.folder / "start.log"
        with log.open("a") as output:
            status = subprocess.call(
                [*self._enter, "--pid", "--mount", "--", "/bin/sh", "-ec", script],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        if status:
            raise GrescheckError(f"the sandbox did not start:\n{log.read_text(errors='replace')}")

    def stop_daemons(self, pid_files: Sequence[Path]) -> None:
        """With TERM, so that they save their state. KILL follows after 10 s, since a slurmd can hang on TERM."""
        if pids := " ".join(str(int(file.read_text())) for file in pid_files if file.exists()):
            wait = "while kill -0 $pid && [ $((n += 1)) -lt 200 ]; do sleep 0.05; done"
            stop = (
                f"kill {pids} || :; kill -CONT {pids} || :; n=0; for pid in {pids}; do {wait}; kill -9 $pid || :; done"
            )
            self.start_daemons(f"exec 2>/dev/null; {stop}", clean_environment())
        for file in pid_files:
            file.unlink(missing_ok=True)

    def send_signal(self, number: int, pid_files: Sequence[Path]) -> None:
        pids = " ".join(str(int(file.read_text())) for file in pid_files)
        self.start_daemons(f"kill -{int(number)} {pids}", clean_environment())

    def close(self) -> None:
        if self._keeper.returncode is None:
            self._keeper.communicate()


def ending_with_its_parent(signal_name: str) -> tuple[str, ...]:
    """What goes before a command, so that it gets this signal when the thread that ran it ends."""
    return (_from_util_linux("setpriv"), "--pdeathsig", signal_name, "--")


def _from_util_linux(name: str) -> str:
    if found := shutil.which(name):
        return found
    raise UsageError("the sandbox needs nsenter and setpriv; install util-linux")


def _short_temporary_folder() -> str:
    """Socket paths are limited to 107 bytes, and slurm.conf gives meaning to spaces, commas, # and %."""
    preferred = tempfile.gettempdir()
    return preferred if re.fullmatch(r"[\w/.-]{1,40}", preferred, re.ASCII) else "/tmp"
