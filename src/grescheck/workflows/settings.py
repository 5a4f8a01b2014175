"""What the checks of further settings do to a shipped layout, as its administrator."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

from grescheck.errors import Cause, NoEvidence, NotApplicable
from grescheck.jobs.scenario import Bench, scenario_of
from grescheck.model.history import GpuSockets
from grescheck.model.node import Node
from grescheck.slurm import control, limits
from grescheck.slurm.gres_listing import sockets_of_gpus
from grescheck.target.sandbox import SandboxTarget

_TIME_TO_DIE = 10  # seconds


class Administrator:
    """Of the copy of the layout that a scenario has to itself."""

    def __init__(self, bench: Bench) -> None:
        self._scenario = scenario_of(bench)
        target = self._scenario.target
        if not isinstance(target, SandboxTarget) or target.is_twin or target.layout.occupancy:
            raise NotApplicable("it runs only on an idle shipped layout")
        self._copy = target.copy_behind(self._scenario.connection)

    @property
    def gres_conf(self) -> str:
        return self._copy.read("gres.conf")

    def replace_gres_conf(self, text: str) -> None:
        """Inside `configured`. No daemon is told."""
        self._copy.write({"gres.conf": text})

    @contextlib.contextmanager
    def configured(self, on_every_node: str = "", gres_conf: str = "", **settings: str) -> Iterator[None]:
        """Starts the cluster afresh with these keys of slurm.conf. After the block it is as the layout has it."""
        text = self._copy.read("slurm.conf")
        for key, value in settings.items():
            text = f"{key}={value}\n" + re.sub(rf"(?m)^{key}=\S*\n", "", text)
        text = re.sub(r"(?m)^NodeName=.*", lambda line: f"{line[0]} {on_every_node}", text)
        try:
            self._copy.stop_all()
            self._copy.write({"slurm.conf": text, "gres.conf": gres_conf or self.gres_conf})
            self._copy.start_all(forget_jobs=True)
            yield
        finally:
            self._scenario.close()
            self._copy.reset()

    def sockets_of_gpus(self, node: Node) -> GpuSockets:
        return sockets_of_gpus(self._copy.list_gres(node.name), node)

    def refusal_of(self, *options: str) -> str:
        """Why the controller would not take a batch job with these options. Empty if it would."""
        done = self._copy.client.run("sbatch", "--test-only", *options, "--wrap=:")
        return (done.stderr or "no message") if done.returncode else ""

    def started_at_once(self, *options: str) -> int | None:
        """Inside `configured`, which ends the job. Returns its id, or None if it could not start."""
        try:
            return control.allocate(self._copy.client, options)
        except NoEvidence as error:
            if error.cause is Cause.COMMAND_FAILED or (error.cause is Cause.OUTAGE and not self.controller_survives()):
                return None
            raise

    def scontrol(self, *arguments: str) -> str:
        """Returns the words with which it was refused."""
        done = self._copy.client.run("scontrol", *arguments)
        return (done.stderr or done.stdout or "no message").strip() if done.returncode else ""

    def controller_survives(self) -> bool:
        answers = self._copy.controller_lives() and not self.scontrol("show", "partitions")
        return answers or not self._copy.controller_dies_within(_TIME_TO_DIE)

    def change_accounting(self, *arguments: str) -> None:
        control.change_accounting(self._copy.client, *arguments)

    def load_accounting(self, text: str) -> str:
        """Returns what sacctmgr complains of."""
        file = self._copy.folder / "accounts.cfg"
        file.write_text(text)
        return self._copy.client.run("sacctmgr", "--immediate", "load", f"file={file}").stderr.strip()

    def accounting_table(self, *arguments: str) -> list[list[str]]:
        return limits.table(self._copy.client, *arguments)
