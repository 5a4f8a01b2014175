"""An interactive salloc session or `srun --pty`, typed into as a person would."""

from __future__ import annotations

import contextlib
import os
import signal

import pexpect

from grescheck.errors import UsageError
from grescheck.model.states import Launcher
from grescheck.slurm.launchers import Launch

_PROMPT = "grescheck> "


class TerminalLaunch(Launch):
    def start(self) -> None:
        is_srun = self.submission.launcher is Launcher.SRUN
        # Not the user's own shell, whose start-up files and history are none of our business.
        arguments = [*(self._arguments("--export=ALL", "--pty") if is_srun else self._arguments()), "/bin/sh"]
        self._to_type = f'eval "${"GRESCHECK_PROBE" if is_srun else "GRESCHECK_SCRIPT"}"'
        shell = {"PS1": _PROMPT, "ENV": os.devnull, "HISTFILE": os.devnull, "TERM": "dumb"}
        program, *rest = self.client.command(arguments)
        try:
            self._child = pexpect.spawn(
                program,
                rest,
                env=self.client.variables({**self._variables(), **shell}),
                cwd="/",
                encoding="utf-8",
                codec_errors="replace",
                use_poll=True,
            )
        except pexpect.ExceptionPexpect as error:
            raise UsageError(f"cannot start {program} on a terminal: {error}") from error
        self._child.delaybeforesend = None

    def poll(self, seconds: float) -> None:
        try:
            self.output += self._child.read_nonblocking(2**16, seconds).replace("\r", "")
        except pexpect.TIMEOUT:
            if self._to_type:
                self._wake_shell()
            return
        except pexpect.EOF:
            self._child.wait()
            self.status = self._child.exitstatus if self._child.signalstatus is None else -self._child.signalstatus
        # What is typed before the prompt may be thrown away as the terminal changes hands.
        if self._to_type and _PROMPT in self.output:
            self._child.sendline(self._to_type)
            self._to_type = ""

    def release(self, fail: bool = False) -> None:
        with contextlib.suppress(OSError):
            self._child.sendline("1" if fail else "0")

    def signal(self, number: int) -> None:
        self._child.kill(number)

    def close(self) -> None:
        with contextlib.suppress(pexpect.ExceptionPexpect):
            self._child.close(force=True)

    def _wake_shell(self) -> None:
        """A shell that starts before salloc hands it the terminal stops itself, and salloc never continues it."""
        with contextlib.suppress(OSError):
            # Not the launcher: a waiting one answers a signal by submitting its job again.
            if (group := os.tcgetpgrp(self._child.child_fd)) not in (0, self._child.pid):
                os.killpg(group, signal.SIGCONT)
