"""Writes a history as a shell script, in Slurm's own commands."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence

from grescheck.histories.player import submission_of, updated
from grescheck.model import operations as op
from grescheck.model.scope import Scope
from grescheck.model.states import Launcher
from grescheck.model.submission import Submission
from grescheck.sandbox import machines
from grescheck.slurm import operations as commands

_SEES = 'echo "$SLURMD_NODENAME: job $SLURM_JOB_ID sees ${CUDA_VISIBLE_DEVICES-no GPU}"'
_ID, _USER = "@JOB@", "@USER@"
_START_REQUEUED = (
    "squeue -h -o '%A %r' | awk '/BeginTime/ {print $1}' | xargs -r -I% scontrol update JobId=% StartTime=now"
)
_SHOW = [
    "scontrol -d show jobs | grep -E 'JobId=|JobState=|QOS=|TRES=| Nodes='",
    "scontrol -d show nodes | grep -E 'NodeName=|Gres(Used)?=|Alloc(Mem)?=|State=|Reason='",
]


def script(operations: Sequence[op.Operation], scope: Scope, command_prefix: str) -> str:
    """The braces make sh read all of it before any command can."""
    lines = ['cd "$(dirname "$SLURM_CONF")"', *commands_of(operations, scope)]
    return "\n".join([f"{command_prefix}sh <<'END'", "{", *lines, "} </dev/null", "END"])


def commands_of(operations: Sequence[op.Operation], scope: Scope) -> Iterator[str]:
    """They end by showing the jobs and nodes."""
    writer = _Writer(scope)
    for operation in operations:
        yield from writer.lines(operation)
    yield from _SHOW
    if writer.reservations:
        yield "scontrol show reservations"
    if any(job.launcher is Launcher.SBATCH for job in writer.jobs.values()):
        yield "cat job-*.out"


class _Writer:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self.jobs: dict[str, Submission] = {}
        self.reservations: set[str] = set()
        self._with_steps: set[str] = set()

    def lines(self, operation: op.Operation) -> list[str]:
        label = op.job_of(operation)
        variable = f"$job_{label}"
        if isinstance(operation, op.Submit):
            lines = [self._submit(operation)]
        elif isinstance(operation, op.Step):
            return [self._step(operation).replace(_ID, variable)]
        elif isinstance(operation, op.EndSteps):
            self._with_steps.discard(label)
            lines = [f"rm {label}.steps"]
        elif isinstance(operation, op.Finish):
            lines = [f"touch {label}.end"]
        elif isinstance(operation, op.Shrink):
            its_nodes = f'scontrol show hostnames "$(squeue -h -o %N -j {variable})"'
            nodes = f"$({its_nodes} | grep -vx {shlex.quote(operation.without)} | paste -sd,)"
            lines = [f"scontrol update JobId={variable} NodeList={nodes}"]
        else:
            lines = [shlex.join(self._command(operation)).replace(_ID, variable).replace(_USER, "$(id -un)")]
        lines[-1] += f"; sleep {35 if isinstance(operation, op.TimeOut) else 2}"
        preempts = isinstance(operation, op.Submit) and self._scope.cluster.settings.preempt_type
        if preempts or isinstance(operation, (op.Requeue, op.LoseNode, op.Release)):
            lines.append(f"{_START_REQUEUED}; sleep 2")
        return lines

    def _command(self, operation: op.Operation) -> list[str]:
        if isinstance(operation, op.Update):
            self.jobs[operation.job], changes = updated(self.jobs[operation.job], operation, self._scope)
            return commands.update_command(_ID, changes, self.jobs[operation.job].requests[0].ntasks or 1)
        if isinstance(operation, (op.Cancel, op.TimeOut, op.Hold, op.Release, op.Requeue)):
            return commands.own_command(operation, _ID)
        if isinstance(operation, op.Reconfigure):
            return ["scontrol", "reconfigure"]
        if isinstance(operation, (op.Restart, op.ChangeGres, op.BreakGres, op.AddNode, op.Silence, op.Wake)):
            return machines.command_for(operation)
        assert not isinstance(operation, op.OwnOperation)
        exists = getattr(operation, "name", "") in self.reservations
        if isinstance(operation, op.Reserve):
            self.reservations.add(operation.name)
        elif isinstance(operation, op.EndReservation):
            self.reservations.discard(operation.name)
        return commands.admin_command(operation, _ID, _USER, exists)

    def _submit(self, operation: op.Submit) -> str:
        label = operation.job
        submission = self.jobs[label] = submission_of(operation, self._scope)
        minutes = min(self._scope.partition.max_minutes or 10, 10)
        options = shlex.join([f"--time={minutes}", *submission.components[0].options()])
        stay = f"until [ -e {label}.end ]; do sleep 1; done"
        if submission.launcher is Launcher.SBATCH:
            wrap = shlex.quote(f"{_SEES}; srun sh -c 'printenv CUDA_VISIBLE_DEVICES'; {stay}")
            return f"job_{label}=$(sbatch --parsable --requeue --output=job-{label}.out {options} --wrap={wrap})"
        find = f"job_{label}=$(squeue -h -o %A --name={label})"
        if submission.launcher is Launcher.SALLOC:
            return f"salloc --no-shell --immediate --job-name={label} {options}; {find}"
        return f"srun --job-name={label} {options} sh -c {shlex.quote(f'{_SEES}; {stay}')} & sleep 1; {find}"

    def _step(self, operation: op.Step) -> str:
        label = operation.job
        overlaps = label in self._with_steps or self.jobs[label].launcher is Launcher.SRUN
        options = shlex.join(commands.step_request(operation, 1, overlaps).options())
        if not operation.options:
            options = options.replace("=1", f"=$(squeue -h -o %D -j {_ID})")
        start = f"srun --jobid={_ID} --immediate=5 {options} sh -c"
        if not operation.stays:
            return f"{start} {shlex.quote(_SEES)}"
        self._with_steps.add(label)
        stay = shlex.quote(f"{_SEES}; while [ -e {label}.steps ]; do sleep 1; done")
        return f"touch {label}.steps; {start} {stay} & sleep 2"
