"""Puts a job's record and its output together as evidence."""

from __future__ import annotations

from grescheck.errors import Cause, NoEvidence
from grescheck.model.evidence import Allocation, Evidence, Outcome, Step, Task
from grescheck.model.request import Request
from grescheck.model.states import Launcher
from grescheck.slurm import messages, probe
from grescheck.slurm.launchers import Launch


def evidence_of(launch: Launch, allocations: tuple[Allocation, ...]) -> Evidence:
    """For a job that was granted these allocations."""
    reports, said = launch.reports, launch.messages
    own: list[Step] = []
    further: list[Step] = []
    scripts: list[Task] = []
    if launch.submission.launcher is Launcher.SRUN:
        tasks = probe.read_tasks(launch.output)
        for at in range(len(allocations)):
            mine = tuple(task for task in tasks if len(allocations) == 1 or task.number("GRESCHECK_COMPONENT") == at)
            own.append(Step(Request(), launch.status or 0, mine, said))
    else:
        planned = [(step, group) for group, steps in enumerate(launch.submission.steps) for step in steps]
        for section in (section for report in reports.values() for section in probe.sections(report)):
            tasks, text = probe.read_tasks(section.text), probe.messages_in(section.text)
            if section.kind == "own":
                own.append(Step(Request(), section.status, tasks, text))
            elif section.kind == "step":
                further.append(
                    Step(planned[section.number][0], section.status, tasks, text, planned[section.number][1])
                )
            elif launch.submission.launcher is Launcher.SBATCH:
                scripts += tasks
    failed = [step for step in (*own, *further) if not step.ran]
    if any(messages.OUT_OF_MEMORY.search(step.messages) for step in failed):
        return Evidence(Outcome.RAN, allocations, messages=said)
    for step in failed:
        if messages.DISTURBANCE.search(step.messages) or step.status < 0:
            raise NoEvidence(
                f"job {allocations[0].job_id} was disturbed: {step.messages.strip()}", Cause.JOB_LOST, step.messages
            )
    own += own[-1:] * (len(allocations) - len(own))
    return Evidence(Outcome.RAN, allocations, tuple(own), tuple(further), tuple(scripts), messages=said)
