"""What one script came to in one sandbox, and how that differs from what it came to in another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec import Struct, field

from grescheck.errors import TurnedAway
from grescheck.jobs.work import Work
from grescheck.model import hostlist
from grescheck.model.cluster import Cluster
from grescheck.model.evidence import Outcome
from grescheck.model.job import Job, Part
from grescheck.model.states import TextEnum
from grescheck.results.granted import Granted, difference, granted_to
from grescheck.results.step_view import StepView, views_of_a_script
from grescheck.rules.outcome import errors_in
from grescheck.rules.shortage import shortage
from grescheck.slurm import messages
from grescheck.workflows.script_plan import ScriptPlan


class Fate(TextEnum):
    RUNS = "runs"
    IS_REFUSED = "is refused"
    PENDS = "pends"
    CRASHES = "crashes the controller"
    NOT_TRIED = "cannot be tried"  # on this twin
    UNKNOWN = "gives no evidence"


_PAST = {Fate.RUNS: "ran", Fate.IS_REFUSED: "was refused", Fate.PENDS: "pended", Fate.CRASHES: "crashed the controller"}


class Component(Struct, frozen=True, kw_only=True):
    granted: Granted
    time_limit: str
    gpus_by_node: dict[str, tuple[int, ...]]  # Slurm's indexes, with an entry for each of its nodes


class ScriptResult(Struct, frozen=True, omit_defaults=True, kw_only=True):
    fate: Fate
    said: str = ""  # why it does not run, in Slurm's words if there are any
    why: str = ""  # the same, with the line or in the site's numbers
    components: tuple[Component, ...] = ()
    steps: tuple[StepView, ...] = ()
    unjudged: dict[int, str] = field(default_factory=dict)  # why, by line
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.fate.value, self.why or self.said)))


@dataclass(frozen=True)
class Side:
    """All scripts on one configuration and release."""

    site: Cluster  # with every node
    in_a_twin: set[str]  # the nodes that its twins had
    results: dict[str, ScriptResult]  # by path


def result_of(plan: ScriptPlan, work: Work) -> ScriptResult:
    """A refusal counts whoever made it, and whether or not it is right."""
    job, notes = next(iter((*work.jobs, *work.set_aside)), None), tuple(plan.notes)
    if isinstance(work.error, TurnedAway) and not job:
        fate = Fate.IS_REFUSED if messages.ERROR.search(work.error.said) else Fate.PENDS
        return ScriptResult(fate=fate, said=errors_in(work.error.said), notes=notes)
    if not job or job.was_killed_for_memory:
        return ScriptResult(fate=Fate.UNKNOWN, said=str(work.error), notes=notes)
    if not job.ran:
        fates = {Outcome.REFUSED: Fate.IS_REFUSED, Outcome.CRASHED: Fate.CRASHES}
        said = job.allocation.reason if job.parts else errors_in(job.evidence.messages)
        why = shortage(job.requests, job.cluster)
        return ScriptResult(fate=fates.get(job.evidence.outcome, Fate.PENDS), said=said, why=why, notes=notes)
    return ScriptResult(
        fate=Fate.RUNS,
        components=tuple(map(_component, job.parts)),
        steps=_steps_that_count(job, plan),
        unjudged=plan.unjudged,
        notes=notes,
    )


def changes(old: ScriptResult, new: ScriptResult, before: Side, after: Side) -> Iterator[tuple[str, str]]:
    """Each change in words that equal changes share, and what is particular to this script."""
    if old.fate is not new.fate:
        words = f"{_PAST[old.fate]} before, and now {new.fate.value}"
        side = old if new.fate is Fate.RUNS else new
        yield f"{words} ({side.said})" if side.said else words, side.why.removesuffix(f": {side.said}")
        return
    for at, (was, now) in enumerate(zip(old.components, new.components)):
        which = f"component {at}" if len(old.components) > 1 else ""
        yield from ((change, which) for change in filter(None, _of_the_job(was, now, before, after)))
    for step, later in _pairs(old.steps, new.steps):
        first, second = step.in_words(), later.in_words()
        for aspect in (aspect for aspect in first if first[aspect] != second.get(aspect, first[aspect])):
            where = "in the script itself" if step.is_the_script else "in an srun"
            detail = "; ".join(filter(None, (f"line {step.line}" if step.line else "", *later.said[:1])))
            yield f"{where}, {first[aspect]} becomes {second[aspect]}", detail
    for line in {step.line for step in old.steps} & new.unjudged.keys() - old.unjudged.keys():
        yield new.unjudged[line], f"line {line}"


def _pairs(old: Sequence[StepView], new: Sequence[StepView]) -> list[tuple[StepView, StepView]]:
    later = {(step.line, step.command): step for step in new}
    return [(step, later[step.line, step.command]) for step in old if (step.line, step.command) in later]


def _of_the_job(old: Component, new: Component, before: Side, after: Side) -> Iterator[str]:
    yield difference(old.granted, new.granted)
    if old.time_limit != new.time_limit:
        yield f"the time limit {old.time_limit} becomes {new.time_limit}"
    were, are = old.gpus_by_node, new.gpus_by_node
    if were.keys() != are.keys():
        if len(were) == len(are) and _is_a_real_move(set(were), set(are), before, after):
            yield f"it moves from {hostlist.fold(were)} to {hostlist.fold(are)}"
    elif were != are and old.granted.gres == new.granted.gres:
        yield f"GPUs {_indexes(were)} become {_indexes(are)}"


def _is_a_real_move(old: set[str], new: set[str], before: Side, after: Side) -> bool:
    """Not so where like nodes take the place of others that were renamed, or that a shrunk twin left out."""
    were, are = before.site.nodes_by_name, after.site.nodes_by_name
    kinds = [
        sorted((repr(nodes[name].shape), sorted(nodes[name].feature_set - {name})) for name in names)
        for nodes, names in ((were, old), (are, new))
    ]
    is_meant = any(
        (were[name].weight, were[name].in_service) != (are[name].weight, are[name].in_service)
        for name in (old ^ new) & were.keys() & are.keys()
    )
    return kinds[0] != kinds[1] or is_meant or (old <= after.in_a_twin and new <= before.in_a_twin)


def _indexes(gpus_by_node: dict[str, tuple[int, ...]]) -> str:
    return " + ".join(",".join(map(str, indexes)) or "none" for indexes in gpus_by_node.values())


def _component(part: Part) -> Component:
    gpus = {node.name: node.gpu_indexes for node in part.nodes}
    return Component(granted=granted_to(part), time_limit=part.allocation.time_limit, gpus_by_node=gpus)


def _steps_that_count(job: Job, plan: ScriptPlan) -> tuple[StepView, ...]:
    """Our own plain srun counts only where it stands for lines that we could not judge."""
    views = views_of_a_script(job, plan)
    return tuple(view for view in views if view.line or view.is_the_script or plan.has_unjudged_steps)
