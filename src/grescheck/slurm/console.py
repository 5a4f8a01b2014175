"""One scontrol that stays, and answers many queries. A query then costs a tenth of what a new process does."""

from __future__ import annotations

import itertools
import os
import re
import select
import shutil
import subprocess

from grescheck.slurm.client import Client

_END = re.compile(rb"slurm\S* \d\d\.\d\d\S*\n")  # what `version` prints
_PROMPT = re.compile(r"(?m)^(scontrol: ?((show \w+|all|hide|details|version)$)?)+")


class Console:
    """Only for a sandbox in which nobody writes free text, since that could imitate the end of an answer."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._process: subprocess.Popen[bytes] | None = None
        self._views = itertools.cycle(("all", "hide"))  # scontrol keeps its last answer, unless the view has changed

    def ask(self, *queries: str) -> str:
        """Empty if there was no whole answer."""
        if not (self._process or self._start()):
            return ""
        assert self._process
        asking, answering, answer = self._process.stdin, self._process.stdout, b""
        assert asking
        assert answering
        try:
            asking.write("\n".join([next(self._views), "details", *queries, "version\n"]).encode())
            watcher = select.poll()
            watcher.register(answering, select.POLLIN)
            while watcher.poll(self._client.timeout * 1000) and (data := os.read(answering.fileno(), 2**20)):
                answer += data
                if end := _END.search(answer):
                    return _PROMPT.sub("", answer[: end.start()].decode(errors="replace"))
        except BrokenPipeError:
            pass
        self.close()
        return ""

    def close(self) -> None:
        if process := self._process:
            self._process = None
            with process:
                process.kill()

    def _start(self) -> bool:
        if stdbuf := shutil.which("stdbuf"):
            self._process = subprocess.Popen(
                self._client.command([stdbuf, "--output=L", "scontrol", "--details"]),
                env=self._client.variables(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                start_new_session=True,
            )
        return bool(stdbuf)
