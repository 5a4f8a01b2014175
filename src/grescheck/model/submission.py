"""One job as it is sent: its launcher, where its options come from, and the steps that it runs."""

from __future__ import annotations

import dataclasses
import functools
import shlex
from dataclasses import dataclass
from typing import Any

from grescheck.model.request import Request, spelling
from grescheck.model.states import Launcher

LAUNCHERS = tuple(Launcher)
SLURMRESTD = "slurmrestd"  # sends what sbatch does, in the sandbox, for a check that names it among its launchers
_VARIABLE_PREFIX = {Launcher.SRUN: "SLURM", Launcher.SBATCH: "SBATCH", Launcher.SALLOC: "SALLOC"}


@dataclass(frozen=True)
class Submission:
    """One job as it is sent: its launcher, where its options come from, and the steps that it runs."""

    components: tuple[Request, ...] = (Request(),)  # the command line, by component
    launcher: Launcher = Launcher.SRUN  # `cases` and `scenario` set it
    directives: tuple[Request, ...] = ()  # #SBATCH lines, by component
    environment: Request = Request()  # options given as variables  # noqa: RUF009
    steps: tuple[tuple[Request, ...], ...] = ()  # after the job's own step; those of one group run at the same time
    terminal: bool = False  # type into an interactive session
    observe: bool | str = False  # also read the job through --json, pyslurm and sacct, or the observer of this name
    list_devices: bool = False  # also ask nvidia-smi or rocm-smi
    payload: str = ""  # shell code that each task runs on its GPU
    payload_timeout: int = 0  # seconds
    site_packs_steps: bool = False  # CR_Pack_Nodes, which the script's steps must supersede to reach every node
    is_users: bool = False  # a user wrote its options, so we neither add a GPU type nor take memory out
    is_script: bool = False  # it stands for a user's script, so a sandbox chooses its time limit and partition
    through_rest: bool = False  # slurmrestd submits it, after sbatch has submitted the same

    def __post_init__(self) -> None:
        object.__setattr__(self, "launcher", Launcher(self.launcher))  # a check may give it as text

    def but(self, **changes: Any) -> Submission:
        """A copy with these fields changed."""
        return dataclasses.replace(self, **changes)

    @functools.cached_property
    def requests(self) -> tuple[Request, ...]:
        """What each component asks for. The command line beats variables, and they beat #SBATCH lines."""
        weakest = self.directives or (Request(),) * len(self.components)
        return tuple(line.over(self.environment.over(script)) for line, script in zip(self.components, weakest))

    @property
    def variables(self) -> dict[str, str]:
        """`environment`, as this launcher's variables."""
        prefix = _VARIABLE_PREFIX[self.launcher]
        return {f"{prefix}_{name.upper()}": spelling(value) for name, value in self.environment.given().items()}

    @property
    def directive_lines(self) -> list[str]:
        """`directives`, as the lines of a script."""
        lines = []
        for request in self.directives:
            lines += ["#SBATCH hetjob", *(f"#SBATCH {shlex.quote(option)}" for option in request.options())]
        return lines[1:]

    def __str__(self) -> str:
        """Readable text, which differs for submissions that differ."""
        launcher = SLURMRESTD if self.through_rest else self.launcher
        words = [*(f"{name}={value}" for name, value in self.variables.items()), launcher]
        parts = [" ".join([*words, " : ".join(shlex.join(each.options()) for each in self.components)]).strip()]
        parts += self.directive_lines
        parts += [" & ".join(shlex.join(["srun", *step.options()]) for step in group) for group in self.steps]
        parts += [name for name in ("terminal", "observe", "list_devices", "payload") if getattr(self, name)]
        return "; ".join(parts)


def heterogeneous(*components: Request) -> Submission:
    """A heterogeneous job of these components."""
    return Submission(components)


def with_steps(job: Request | Submission, *steps: Request | tuple[Request, ...]) -> Submission:
    """A job that runs these steps in turn. The steps in a tuple run at the same time."""
    return as_submission(job).but(steps=tuple(step if isinstance(step, tuple) else (step,) for step in steps))


def as_submission(job: Request | Submission) -> Submission:
    return job if isinstance(job, Submission) else Submission((job,))
