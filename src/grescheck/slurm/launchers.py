"""Starts a job through srun, salloc or sbatch, and keeps it running until its record has been read."""

from __future__ import annotations

import contextlib
import os
import re
import select
import shlex
import signal
import subprocess
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from grescheck.errors import Cause, NoEvidence, UsageError
from grescheck.model.states import Launcher
from grescheck.model.submission import Submission
from grescheck.model.units import parse_indexes
from grescheck.slurm import control, probe, scripts
from grescheck.slurm.client import Client

# A step that takes nothing from the job's own.
_BESIDE_THE_JOB = ("--overlap", "--immediate=5", "--gres=none", "--mem=0", "-N1", "-n1", "--chdir=/")


@dataclass(frozen=True)
class Ticket:
    """What identifies and bounds one job."""

    name: str
    cluster_name: str
    minutes: int
    step_patience: int
    folder: Path  # for a batch job's report; the nodes may or may not share it
    nice: int = 0
    folder_on_nodes: Path = Path("/tmp")  # for the report where they do not; its name holds the run's random id
    reads_hardware: bool = True  # False where the host's GPUs and CPUs are not the node's
    sets_time_limit: bool = True  # False where the job is to get the default


class Launch(ABC):
    def __init__(self, submission: Submission, client: Client, ticket: Ticket) -> None:
        self.submission, self.client, self.ticket = submission, client, ticket
        self.output = ""  # the launcher's own, and any tasks' that it relays
        self.status: int | None = None  # the launcher's exit status, once it has given up on the job or finished it
        self.timed_out = False  # we stopped waiting for the launcher's answer

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def poll(self, seconds: float) -> None:
        """Waits that long at most for more output."""

    @abstractmethod
    def release(self, fail: bool = False) -> None:
        """Lets a job that has reported end by itself."""

    def signal(self, number: int) -> None:  # noqa: B027  (sbatch leaves no process)
        """Signals the launcher's process."""

    def close(self) -> None:  # noqa: B027
        """Leaves no process or file."""

    @property
    def reports(self) -> dict[str, str]:
        """What the job printed, by array index."""
        return {"": self.output}

    @property
    def messages(self) -> str:
        """All that is not the probe's."""
        return "\n".join(dict.fromkeys(filter(None, map(probe.messages_in, (self.output, *self.reports.values())))))

    @property
    def has_reported(self) -> bool:
        if self.submission.launcher is Launcher.SRUN:
            return probe.all_tasks_reported(self.output)
        return all(probe.DONE in report for report in self.reports.values())

    @property
    def job_id(self) -> int | None:
        """Of the job, or its leader."""
        match = re.search(
            r"^(?:srun|salloc): (?:job|Pending job allocation|Granted job allocation) (\d+)", self.output, re.MULTILINE
        )
        return int(match[1]) if match else probe.job_id_in(self.output)

    def _arguments(self, *extra: str) -> list[str]:
        """The options of each component. srun also needs a program for each."""
        launcher, arguments = self.submission.launcher, []
        for at, component in enumerate(self.submission.components):
            ours = [f"--job-name={self.ticket.name}", *extra]
            if self.ticket.sets_time_limit and not component.time:
                ours.append(f"--time={self.ticket.minutes}")
            if self.ticket.nice:
                ours.append(f"--nice={self.ticket.nice}")
            program = [*probe.RUN_PROBE, str(at)] if launcher is Launcher.SRUN and not self.submission.terminal else []
            arguments += [":", *ours, *component.options(), *program]
        return [launcher, *arguments[1:]]

    def _variables(self) -> dict[str, str]:
        ours = {
            "GRESCHECK_PROBE": probe.source(self.ticket.reads_hardware),
            "GRESCHECK_PAYLOAD": self.submission.payload,
        }
        ours["GRESCHECK_LIST_DEVICES"] = "yes" if self.submission.list_devices else ""
        ours["GRESCHECK_PAYLOAD_TIMEOUT"] = str(self.submission.payload_timeout)
        if self.submission.launcher is Launcher.SALLOC:
            ours["GRESCHECK_SCRIPT"] = scripts.interactive(self.submission, self.ticket.step_patience)
        return {**ours, **self.submission.variables}


class PipedLaunch(Launch):
    """srun or salloc. The job holds while it reads our end of its standard input."""

    def start(self) -> None:
        if self.submission.launcher is Launcher.SRUN:
            arguments = self._arguments("--export=ALL")
        else:
            arguments = [*self._arguments(), "/bin/sh", "-c", 'eval "$GRESCHECK_SCRIPT"']
        try:
            self._process = subprocess.Popen(
                self.client.command(arguments),
                env=self.client.variables(self._variables()),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                cwd="/",
                start_new_session=True,
            )
        except FileNotFoundError as error:
            raise UsageError(f"{error.filename} is not on PATH; load the Slurm client commands first") from error
        self._received = bytearray()

    def poll(self, seconds: float) -> None:
        assert self._process.stdout
        status = self._process.poll()  # first, so that all it printed is read before it counts as ended
        watcher = select.poll()
        watcher.register(self._process.stdout, select.POLLIN)
        if watcher.poll(seconds * 1000):
            if data := os.read(self._process.stdout.fileno(), 2**20):
                self._received += data
                self.output = self._received.decode(errors="replace")
                return
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = self._process.wait(seconds)
        self.status = status

    def release(self, fail: bool = False) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError, ValueError):
            self._process.stdin.write(b"1\n" if fail else b"")
        self._process.stdin.close()

    def signal(self, number: int) -> None:
        if self._process.poll() is None:
            os.killpg(self._process.pid, number)

    def close(self) -> None:
        self.signal(signal.SIGKILL)
        with self._process:
            pass


class BatchLaunch(Launch):
    """sbatch. The job holds until it is signalled."""

    _id: int | None = None
    shares_files = False  # whether the job has been seen to write to our folder

    def start(self) -> None:
        array = self.submission.requests[0].array
        self._path = self.ticket.folder / self.ticket.name
        self._path_on_node = self.ticket.folder_on_nodes / self.ticket.name
        self._reports = dict.fromkeys(map(str, parse_indexes(array)) if array else [""], "")
        for index in self._reports:
            with contextlib.suppress(OSError):  # the job then reports on its own node
                self._file(index).touch(mode=0o600)
        hold_seconds = self.ticket.minutes * 60 - 20
        patience, source = self.ticket.step_patience, probe.source(self.ticket.reads_hardware)
        script = scripts.batch(self.submission, source, patience, self._path, self._path_on_node, hold_seconds)
        self._submit(script)

    def _submit(self, script: str) -> None:
        arguments = self._arguments("--parsable", "--no-requeue", "--output=/dev/null", "--chdir=/")
        try:
            done = self.client.run(*arguments, input=script, extra=self._variables())
        except NoEvidence as error:
            self.output, self.status, self.timed_out = error.said, 1, True
            return
        self.output = done.stderr + done.stdout
        accepted = re.search(r"^(\d+)(?:;(\S+))?$", done.stdout, re.MULTILINE)
        if accepted and accepted[2] and accepted[2].lower() != self.ticket.cluster_name.lower():
            # On our own cluster, that id may be somebody else's job.
            control.cancel(self.client, [int(accepted[1])], cluster_name=accepted[2])
            raise NoEvidence(f"the site sent the job to cluster {accepted[2]}, so we cancelled it there", Cause.MOVED)
        if accepted and not done.returncode:
            self._id, self.output = int(accepted[1]), done.stderr
        else:
            self.status = done.returncode or 1

    def adopt(self, job_id: int) -> None:
        """The controller took the job although sbatch never heard so."""
        self._id, self.status, self.output, self.timed_out = job_id, None, "", False

    def poll(self, seconds: float) -> None:
        time.sleep(min(seconds, 0.03) if self.status is None else 0)
        for index in self._reports:
            with contextlib.suppress(OSError):
                if text := self._file(index).read_text(errors="replace"):
                    self._reports[index], self.shares_files = text, True

    def collect(self, hosts: dict[str, tuple[int, str]]) -> None:
        """Fetches the reports that jobs left on their own nodes. `hosts` has each one's job id and batch host."""
        for index, (job_id, host) in hosts.items():
            if index in self._reports and probe.DONE not in self._reports[index]:
                step = [*_BESIDE_THE_JOB, f"--nodelist={host}"]
                if len(self.submission.components) > 1:
                    step.append("--het-group=0")
                path = shlex.quote(f"{self._path_on_node}.{index}")
                done = self.client.run("srun", f"--jobid={job_id}", *step, "/bin/sh", "-c", f"cat {path} 2>&- || :")
                self._reports[index] = done.stdout if probe.MARK in done.stdout else self._reports[index]

    def release(self, fail: bool = False) -> None:
        assert self._id
        control.signal_batch_script(self.client, self._id, "USR2" if fail else "USR1")
        self.status = 0

    def close(self) -> None:
        for index in self._reports:
            with contextlib.suppress(OSError):
                self._file(index).unlink()

    @property
    def reports(self) -> dict[str, str]:
        return self._reports

    @property
    def job_id(self) -> int | None:
        return self._id

    def _file(self, index: str) -> Path:
        return Path(f"{self._path}.{index}")
