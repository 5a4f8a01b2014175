"""What the tasks of one step, or a batch script itself, got to see."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from grescheck.model.evidence import Step, Task
from grescheck.model.job import Job
from grescheck.model.plural import counted, joined
from grescheck.model.states import Launcher
from grescheck.rules.physical import physical_gpus
from grescheck.rules.step_shortage import step_shortage
from grescheck.slurm import messages
from grescheck.slurm.scripts import step_options
from grescheck.workflows.script_plan import PlannedStep, ScriptPlan, is_exact

_MOST_TASKS_NAMED = 8
_THE_SCRIPT = "the script itself"


class TaskView(Struct, frozen=True, omit_defaults=True, kw_only=True):
    rank: int
    node: str
    gpus: tuple[str, ...] = ()
    step_cpus: int = 0  # those of its step on the node
    own_cpus: int = 0  # its part of those; 0 where the tasks simply share them
    sees_all_gpus: bool = False  # of its job on the node
    step_has_all_cpus: bool = False  # likewise

    @property
    def cpus_in_words(self) -> str:
        if not self.own_cpus:
            return f"shares the step's {counted(self.step_cpus, 'CPU')}"
        return f"has {counted(self.own_cpus, 'CPU')} of the step's {self.step_cpus}"


class StepView(Struct, frozen=True, omit_defaults=True, kw_only=True):
    line: int = 0  # 0 for the script itself, and for the plain srun that we add
    command: str
    tasks: tuple[TaskView, ...] = ()  # none if it did not start
    waits: bool = False  # for earlier steps that run in the background
    why_not: str = ""  # what the job lacks for it
    said: tuple[str, ...] = ()  # Slurm's warnings and errors
    surprises: tuple[str, ...] = ()

    @property
    def is_the_script(self) -> bool:
        return self.command == _THE_SCRIPT

    @property
    def needs_attention(self) -> bool:
        return bool(self.surprises or not self.tasks or any(map(messages.ERROR.search, self.said)))

    def in_words(self) -> dict[str, str]:
        """By aspect. What only follows from the job's size is said without numbers, since the job has those."""
        if not self.tasks:
            return {"start": "waiting for the earlier steps" if self.waits else "no start"}
        on_nodes = list(Counter(task.node for task in self.tasks).values())
        split = f" ({'+'.join(map(str, on_nodes))})" if len(on_nodes) > 1 else ""
        return {
            "start": "a start",
            "tasks": counted(len(self.tasks), "task") + split,
            "gpus": self._gpus_in_words(),
            "cpus": self._cpus_in_words(),
        }

    def _gpus_in_words(self) -> str:
        if all(task.sees_all_gpus for task in self.tasks):
            return "all of the job's GPUs for each task"
        if not any(task.gpus for task in self.tasks):
            return "no GPU for any task"
        # The whole list, because two steps may differ only in their last task.
        return "GPUs " + " | ".join(",".join(task.gpus) or "none" for task in self.tasks) + " by task"

    def _cpus_in_words(self) -> str:
        if own := sorted({task.own_cpus for task in self.tasks} - {0}):
            return f"{_either(own)} for each task"
        if all(task.step_has_all_cpus for task in self.tasks):
            return "all of the job's CPUs, shared"
        return f"{_either(sorted({task.step_cpus for task in self.tasks}))} on a node, shared"


def own_step_views(job: Job) -> list[StepView]:
    steps = {
        " ".join(["srun", *each.options()]): part.step for each, part in zip(step_options(job.submission), job.parts)
    }
    takes_its_cpus = job.launcher is Launcher.SRUN and job.request.task_cpus
    return [
        replace(_view(step, step if takes_its_cpus else None, job), command=name)
        for name, step in steps.items()
        if step
    ]


def views_of_a_script(job: Job, plan: ScriptPlan) -> list[StepView]:
    """The script itself, its srun lines, and our plain srun unless it has one."""
    if not (job.ran and job.evidence.own_steps):
        return []
    script = [StepView(command=_THE_SCRIPT, tasks=_task_views([each], (), job)) for each in job.evidence.scripts]
    if job.launcher is Launcher.SRUN:
        return own_step_views(job)
    has_a_plain_one = any(step.number is None for step in plan.steps)
    return [*script, *([] if has_a_plain_one else own_step_views(job)), *(_planned(each, job) for each in plan.steps)]


def _planned(planned: PlannedStep, job: Job) -> StepView:
    step = job.evidence.own_steps[0] if planned.number is None else job.steps[planned.number]
    request = planned.request
    exact = step if is_exact(request) else None if planned.exact_number is None else job.steps[planned.exact_number]
    view = _view(step, exact, job)
    surprises = list(view.surprises)
    if step.ran and request.ntasks and request.ntasks != len(step.tasks):
        surprises.append(f"it asks for {counted(request.ntasks, 'task')}, and runs as {len(step.tasks)}")
    why_not = "" if step.ran else step_shortage(request, job)
    waits = planned.has_company and not (step.ran or why_not) and bool(messages.STEP_WOULD_WAIT.search(step.messages))
    return replace(
        view,
        line=planned.line,
        command=planned.command,
        waits=waits,
        why_not=why_not,
        said=() if waits else view.said,
        surprises=tuple(surprises),
    )


def _view(step: Step, exact: Step | None, job: Job) -> StepView:
    tasks = step.tasks if step.ran else ()
    return StepView(
        command="srun",
        tasks=_task_views(tasks, exact.tasks if exact and exact.ran else (), job),
        said=tuple(dict.fromkeys(filter(None, map(str.strip, step.messages.splitlines())))),
        surprises=tuple(_sharing(tasks, job)),
    )


def _task_views(tasks: Sequence[Task], exact: Sequence[Task], job: Job) -> tuple[TaskView, ...]:
    """A step with --exact holds just the CPUs that its tasks claim, which no variable tells otherwise."""
    grants = {node.name: node for part in job.parts for node in part.nodes}
    on_node = Counter(task.node for task in exact)
    claimed = {task.node: (task.number("SLURM_CPUS_ON_NODE") or 0) // on_node[task.node] for task in exact}
    views = []
    for task in tasks:
        grant, cpus = grants.get(task.node), task.number("SLURM_CPUS_ON_NODE") or 0
        views.append(
            TaskView(
                rank=task.rank,
                node=task.node,
                gpus=task.devices,
                step_cpus=cpus,
                own_cpus=claimed.get(task.node, 0),
                sees_all_gpus=bool(grant and len(task.devices) == grant.gpu_count),
                step_has_all_cpus=bool(grant and cpus == grant.cpus),
            )
        )
    return tuple(views)


def _sharing(tasks: Sequence[Task], job: Job) -> Iterable[str]:
    """Tasks on one GPU, while another that the job holds there has none."""
    for grant in (node for part in job.parts for node in part.nodes):
        ranks = defaultdict(list)
        for task in (task for task in tasks if task.node == grant.name and len(task.devices) == 1):
            for gpu in physical_gpus(task, job.cluster) or ():
                ranks[gpu].append(str(task.rank))
        for gpu, sharers in ranks.items() if len(ranks) < grant.gpu_count else ():
            if len(sharers) > 1:
                who = f"tasks {joined(sharers)}" if len(sharers) <= _MOST_TASKS_NAMED else f"{len(sharers)} tasks"
                yield f"{who} share GPU {gpu} on {grant.name}, where the job has {counted(grant.gpu_count, 'GPU')}"


def _either(counts: Sequence[int]) -> str:
    return counted(counts[0], "CPU") if len(counts) == 1 else f"{' or '.join(map(str, counts))} CPUs"
