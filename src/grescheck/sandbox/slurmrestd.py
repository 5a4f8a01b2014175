"""The slurmrestd of one copy of a layout. It listens only on a socket in that copy's folder."""

from __future__ import annotations

import re
import subprocess
import threading
from pathlib import Path

from grescheck.errors import Cause, NoEvidence, NotApplicable
from grescheck.polling import poll
from grescheck.sandbox.installation import Installation, find_slurmrestd
from grescheck.sandbox.waiting import START_TIMEOUT
from grescheck.slurm.client import Client
from grescheck.slurm.rest import REFUSES_THE_SANDBOX, RestApi, exchange, newest_version

# A sandbox has one user, who is also its SlurmUser. slurmrestd(8) has this switch for that. What it warns of cannot
# happen here: nobody else can reach the socket.
_AS_THE_ONLY_USER = {"SLURMRESTD_SECURITY": "disable_user_check"}
_CANNOT_RUN_HERE = {
    "disable_user_check should only|not be run (as|with)": REFUSES_THE_SANDBOX,
    "error while loading shared libraries": "this slurmrestd lacks a library",
}


class Slurmrestd:
    """Starts the daemon of each copy when it is first asked for."""

    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._lock = threading.Lock()
        self._running: dict[Path, RestApi] = {}
        self._obstacle = self._version = ""  # which are the same for all copies

    def api(self, folder: Path, client: Client) -> RestApi:
        with self._lock:
            if self._obstacle:
                raise NotApplicable(self._obstacle)
            try:
                if folder not in self._running:
                    socket = _start(*find_slurmrestd(self._installation), folder, client)
                    self._version = self._version or newest_version(exchange(socket, "/openapi/v3"))
                    self._running[folder] = RestApi(socket, self._version)
            except NotApplicable as reason:
                self._obstacle = str(reason)
                raise
            return self._running[folder]


def _start(program: Path, own_plugins: Path | None, folder: Path, client: Client) -> Path:
    socket, log, conf = (folder / f"slurmrestd.{kind}" for kind in ("socket", "out", "conf"))
    text = (folder / "slurm.conf").read_text(encoding="utf-8")
    if own_plugins:
        (link := folder / "slurmrestd.plugins").unlink(missing_ok=True)
        link.symlink_to(own_plugins)
        text = re.sub(r"(?m)^PluginDir=.*", f"PluginDir={link}", text)
    conf.write_text(text, encoding="utf-8")
    socket.unlink(missing_ok=True)
    settings = {**_AS_THE_ONLY_USER, "SLURM_CONF": str(conf)}
    listing = client.run("env", "-C", str(folder), str(program), "-s", "list", extra=settings)
    # The plugins for the database would keep it from starting where there is none.
    if not (plugins := re.findall(r"openapi/(?:slurmctld|v[\d.]+)", said := listing.stderr + listing.stdout)):
        raise _not_started(said)
    # It runs among the host's processes, like a client, since it takes requests only from processes that it can see.
    command = client.command([str(program), "-a", "rest_auth/local", "-s", ",".join(plugins), f"unix:{socket}"])
    variables = client.variables(settings)

    def run() -> None:
        with log.open("w") as output:
            subprocess.call(
                command,
                env=variables,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    # A client ends with the thread that started it, so this one needs a thread that lasts.
    (thread := threading.Thread(target=run, daemon=True)).start()
    poll(lambda: _listens(socket) or not thread.is_alive(), START_TIMEOUT)
    if not _listens(socket):
        raise _not_started(log.read_text(errors="replace"))
    return socket


def _not_started(said: str) -> NotApplicable | NoEvidence:
    for pattern, what in _CANNOT_RUN_HERE.items():
        if words := re.search(f"[^:\n]*({pattern}).*", said):
            return NotApplicable(f"{what}: {words[0].strip()}")
    return NoEvidence(f"the sandbox's slurmrestd did not start: {said.strip()[-1000:]}", Cause.COMMAND_FAILED, said)


def _listens(socket: Path) -> bool:
    try:
        exchange(socket, "/")
    except NoEvidence:
        return False
    return True
