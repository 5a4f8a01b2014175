"""Works out the job that stands for a batch script: its directives, and its srun lines as steps of the probe."""

from __future__ import annotations

import itertools
import shlex
from dataclasses import dataclass, field
from typing import NamedTuple

from grescheck.model.batchscript import Header, Mistake, Word, read_header
from grescheck.model.option_names import OF_A_PLUGIN, WITHHELD_FROM_STEPS, BadOption, Getopt, Option
from grescheck.model.options import request_of
from grescheck.model.request import Request
from grescheck.model.script_body import SrunLine, read_body
from grescheck.model.site import Submit
from grescheck.model.stand_ins import stand_in
from grescheck.model.states import Launcher
from grescheck.model.submission import Submission
from grescheck.slurm import sbatch_opinion
from grescheck.target.base import Target
from grescheck.target.sandbox import SandboxTarget

_OUR_COMMAND_LINE = ("partition", "account", "qos", "reservation")  # these beat the script's, as with sbatch
# Texts that sbatch does not check, and options that would get in the way of asking it.
_NOT_SHOWN_TO_SBATCH = ("job-name", "output", "error", "mail-user", "chdir", "bb", "bbf", "wrap", "quiet", "verbose")


class PlannedStep(NamedTuple):
    line: int
    command: str
    request: Request
    number: int | None  # among the job's further steps; None for its own step
    exact_number: int | None  # of the same with --exact, which shows the CPUs that its tasks claim
    has_company: bool  # whether earlier steps still run when it starts


@dataclass
class ScriptPlan:
    submission: Submission = field(default_factory=Submission)
    lines: dict[str, int] = field(default_factory=dict)  # of the directives, by option
    steps: list[PlannedStep] = field(default_factory=list)
    has_unjudged_steps: bool = False
    unjudged: dict[int, str] = field(default_factory=dict)  # why, by line
    withheld: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def is_exact(step: Request) -> bool:
    """Whether its options imply --exact."""
    return bool(step.exact or step.exclusive or step.task_cpus or step.cpus_per_gpu)


class Planner:
    """For an open target. `typed` has the options of our own command line."""

    def __init__(self, target: Target, typed: Submit) -> None:
        self._target, self._cluster, self._typed = target, target.scope.cluster, typed
        self._sbatch, self._srun = (Getopt(each, self._cluster.release) for each in (Launcher.SBATCH, Launcher.SRUN))
        self._objections: dict[tuple[str, ...], str] = {}

    def plan(self, script: str) -> ScriptPlan:
        """Raises a Mistake for what sbatch would refuse by itself."""
        header = read_header(script, self._cluster.release)
        plan = ScriptPlan(notes=header.notes)
        components = tuple(self._component(words, header, plan) for words in header.components)
        body = read_body(script, self._srun)
        plan.unjudged, plan.has_unjudged_steps = dict(sorted(body.unjudged.items())), body.has_unjudged_steps
        steps = self._steps(body.steps, components, plan)
        plan.submission = Submission(components, Launcher.SBATCH, steps=steps, is_users=True, is_script=True)
        plan.notes = list(dict.fromkeys(plan.notes))
        return plan

    def _component(self, words: list[Word], header: Header, plan: ScriptPlan) -> Request:
        options = self._read(words)
        if header.foreign_lines and not any(option.name == "ignore-pbs" for option in options):
            options += self._translated(header, plan)
        chosen: list[Option] = []
        for option in options:
            plan.lines[option.name] = line = option.position
            if option.name in _OUR_COMMAND_LINE and (ours := getattr(self._typed, option.name)):
                del plan.lines[option.name]
                plan.notes.append(f"line {line}: --{option.name}={ours} on the command line wins, as with sbatch")
                continue
            if option.name in OF_A_PLUGIN and not self._target.is_shared:
                plan.notes.append(f"line {line}: its container options need the pyxis plugin, which no sandbox loads")
            kept, note = stand_in(option, self._cluster) if self._has_other_names else (option, "")
            chosen += filter(None, [kept])
            if note:
                plan.notes.append(f"line {line}: {note}")
        chosen += [Option(name, value) for name in _OUR_COMMAND_LINE if (value := getattr(self._typed, name))]
        request, withheld = request_of(chosen, self._sbatch)
        plan.withheld += withheld
        return request

    @property
    def _has_other_names(self) -> bool:
        """Whether the target is neither the script's site, nor a twin of it."""
        return isinstance(self._target, SandboxTarget) and not self._target.is_twin

    def _read(self, words: list[Word]) -> list[Option]:
        """Each option's position becomes its line."""
        texts = [word.text for word in words]
        try:
            options, end = self._sbatch.leading_options(texts)
        except BadOption as error:
            raise Mistake(words[error.position].line, str(error)) from error
        starts = [*dict.fromkeys(option.position for option in options), end]
        not_shown = {*_NOT_SHOWN_TO_SBATCH, *(() if self._target.is_shared else OF_A_PLUGIN)}
        hidden = {each.position for each in options if each.name in not_shown}
        self._require_no_objection([words[at:until] for at, until in zip(starts, starts[1:]) if at not in hidden])
        if texts[end:] not in ([], ["--"]):
            raise Mistake(words[end].line, f"sbatch refuses {texts[end]!r}, which is no option and no option's value")
        return [option._replace(position=words[option.position].line) for option in options]

    def _require_no_objection(self, options: list[list[Word]]) -> None:
        def objection(count: int) -> str:
            texts = tuple(word.text for word in itertools.chain(*options[:count]))
            if texts not in self._objections:
                self._objections[texts] = sbatch_opinion.objection_to(self._target.client, texts)
            return self._objections[texts]

        if not (options and (whole := objection(len(options)))):
            return
        fine, refused = 0, len(options)
        while refused - fine > 1:  # finds the option with which that objection begins
            middle = (fine + refused) // 2
            fine, refused = (fine, middle) if objection(middle) == whole else (middle, refused)
        culprit = options[refused - 1]
        name = culprit[0].text.lstrip("-").partition("=")[0]
        advice = ""
        if "unrecognized option" in whole and self._srun.has(name):
            advice = "; that is an option of srun"
        elif "unrecognized option" in whole and not self._target.is_shared:
            advice = "; if a SPANK plugin of the site adds it, note that no sandbox loads those"
        raise Mistake(culprit[0].line, f"sbatch refuses {shlex.join(word.text for word in culprit)}: {whole}{advice}")

    def _translated(self, header: Header, plan: ScriptPlan) -> list[Option]:
        first, lines = min(header.foreign_lines), list(header.foreign_lines.values())
        kind = "#PBS" if lines[0].startswith("#PBS") else "#BSUB"
        words, objection = sbatch_opinion.meaning_of(self._target.client, lines)
        if objection:
            raise Mistake(first, f"sbatch obeys {kind} lines, and refuses those that start here: {objection}")
        plan.notes.append(f"line {first}: sbatch obeys the {kind} lines, as {shlex.join(words) or 'no option'}")
        return [option._replace(position=first) for option in self._sbatch.options(words)]

    def _steps(
        self, groups: list[list[SrunLine]], job: tuple[Request, ...], plan: ScriptPlan
    ) -> tuple[tuple[Request, ...], ...]:
        """Equal steps run once."""
        first_numbers: dict[tuple[Request, ...], int] = {}

        def number_of(group: tuple[Request, ...]) -> int:
            return first_numbers.setdefault(group, sum(map(len, first_numbers)))

        for group in groups:
            kept = ([each for each in step.options if each.name not in WITHHELD_FROM_STEPS] for step in group)
            requests = tuple(request_of(options, self._srun)[0] for options in kept)
            is_the_jobs_own = requests == (Request(),) and len(job) == 1
            for at, (step, request) in enumerate(zip(group, requests)):
                number = None if is_the_jobs_own else number_of(requests) + at
                may_inherit = not is_exact(request) and any((each.task_cpus or 1) > 1 for each in job)
                exact_number = number_of((request.but(exact=True),)) if may_inherit else None
                command = shlex.join(["srun", *request.options()])
                plan.steps.append(PlannedStep(step.line, command, request, number, exact_number, has_company=at > 0))
        return tuple(first_numbers)
