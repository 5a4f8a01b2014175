"""Commands for people to paste."""

from __future__ import annotations

import shlex

from grescheck.model.states import Launcher
from grescheck.model.submission import Submission
from grescheck.slurm import json_observers, scripts
from grescheck.slurm.rest_reproducer import CURL, URL, posting


def reproducer(submission: Submission, api: str = "") -> str:
    """A command to paste that shows the job's record and what its tasks see. `api` is slurmrestd's version."""
    task = 'echo "$SLURMD_NODENAME task $SLURM_PROCID sees ${CUDA_VISIBLE_DEVICES-$ROCR_VISIBLE_DEVICES}"'
    record = 'scontrol -d show job "$SLURM_JOB_ID"'
    start = [f"env {name}={shlex.quote(value)}" for name, value in submission.variables.items()] + [submission.launcher]
    options = " : ".join(shlex.join(component.options()) for component in submission.components)
    if submission.payload:
        return f"srun --label {options} sh -c {shlex.quote(submission.payload)}"
    if submission.launcher is Launcher.SRUN:
        pty = "--pty " if submission.terminal else ""
        return f"""{" ".join(start)} {pty}{options} sh -c '{task}; [ "$SLURM_PROCID" != 0 ] || {record}'"""

    def step(request_options: list[str], hold: str = "") -> str:
        return shlex.join(["srun", "--label", *request_options, "sh", "-c", f"printenv CUDA_VISIBLE_DEVICES{hold}"])

    lines = [
        record,
        *scripts.step_set_up(submission),
        *(
            " ".join(["srun --label", *own.options(), "printenv CUDA_VISIBLE_DEVICES"])
            for own in scripts.step_options(submission)
        ),
    ]
    for group in submission.steps:
        together = [f"{step(each.options(), '; sleep 5')} & sleep 1" for each in group]
        lines += [*together, "wait"] if len(group) > 1 else [step(group[0].options())]
    if isinstance(submission.observe, str):
        path = json_observers.path_to_paste(submission.observe)
        lines.append(f'{CURL} "{URL}/{path}"' if path else json_observers.command_to_paste(submission.observe))
    if submission.through_rest and api:
        return posting(submission, api, lines)
    if submission.launcher is Launcher.SALLOC:
        return f"{' '.join(start)} {options} sh -c {shlex.quote('; '.join(lines))}"
    command = f"{' '.join(start)} --wait --output=grescheck.out {options}"
    if submission.directives:
        script = "\n".join(["#!/bin/sh", *submission.directive_lines, *lines])
        return f"{command} <<'END'; cat grescheck.out\n{script}\nEND"
    return f"{command} --wrap={shlex.quote('; '.join(lines))}; cat grescheck.out"
