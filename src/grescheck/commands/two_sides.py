"""What `rehearse` and `upgrade` share: the scripts and the checks, in an old sandbox and a new one."""

from __future__ import annotations

import argparse
import contextlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, NamedTuple

from msgspec.structs import asdict, replace

from grescheck import output
from grescheck.commands.subrun import run_apart
from grescheck.errors import ExitCode, GrescheckError, NoEvidence, NotApplicable, UsageError, exit_code_after_saving
from grescheck.files import COMPARISON_FORMS
from grescheck.jobs.pool import Pool
from grescheck.jobs.work import Work
from grescheck.model.batchscript import Mistake
from grescheck.model.occupancy import NONE
from grescheck.model.plural import counted
from grescheck.model.scope import SeveralPartitions, choose_partition
from grescheck.model.site import Site, Submit
from grescheck.plugin.console import wait_showing
from grescheck.results import folder, text
from grescheck.results.compare import compare
from grescheck.results.record import Run, Verdict
from grescheck.results.rehearsal import Rehearsal, ScriptChanges, compare_scripts, page
from grescheck.results.script_result import Fate, ScriptResult, Side, result_of
from grescheck.sandbox.layouts import DEFAULT_LAYOUT
from grescheck.sandbox.room import sharing_twins
from grescheck.signals import uninterrupted
from grescheck.target.base import Target
from grescheck.target.options import TargetOptions
from grescheck.target.sandbox import SandboxTarget
from grescheck.workflows.script_files import Script, Scripts, find_scripts
from grescheck.workflows.script_job import ScriptJob, opened_for_scripts
from grescheck.workflows.script_plan import Planner, ScriptPlan

NAMES = ("old", "new")


class Setup(NamedTuple):
    slurm: str | None
    layout: str | None

    def target(self, for_scripts: bool = False) -> SandboxTarget:
        options = TargetOptions(slurm=self.slurm, layout=self.layout, occupancy=NONE, accepts_drained_nodes=for_scripts)
        return SandboxTarget(options)


class NotRun(GrescheckError):
    """The checks of one side did not run to their end."""

    def __init__(self, name: str, run: Run) -> None:
        super().__init__(f"{text.headline(run)} on the {name} side: {'; '.join(run.notes)}")
        self.exit_code = ExitCode(run.exit_code)


@dataclass
class TwoSides:
    """Making one reads all that the user named, so that bad input is refused before anything starts."""

    options: argparse.Namespace
    setups: tuple[Setup, Setup]
    may_differ: bool = True  # in anything that a job could notice

    def __post_init__(self) -> None:
        self.targets = [setup.target(for_scripts=True) for setup in self.setups]
        self.scripts = find_scripts(self.options.scripts) if self.options.scripts else None
        if self.scripts and not self.scripts.read:
            problems = [f"{path}: {why}" for path, why in self.scripts.unreadable.items()]
            raise UsageError(f"--scripts: {'; '.join(problems[:3]) or 'no file there has a #SBATCH line'}")

    def answer(self, conclude: Callable[[Rehearsal, list[Run]], Rehearsal]) -> int:
        """`conclude` adds what is particular to the command."""
        files = [*(f"comparison.{end}" for end in COMPARISON_FORMS.values()), *folder.files_of_runs(NAMES)]
        with folder.claimed(self.options.out, Path.cwd(), files) as out:
            if out.notice:
                say(out.notice)
            error = ""
            try:
                scripts = self._try_scripts(self.scripts) if self.scripts else None
                runs = [_run_checks(*each, out.path) for each in zip(NAMES, self.setups, self._arguments())]
                rehearsal = _with_exit_code(conclude(self._rehearsal(scripts, runs, out.path), runs))
                pages = {form: page(rehearsal, form) for form in COMPARISON_FORMS}
                error = folder.save(out.path, {f"comparison.{COMPARISON_FORMS[form]}": pages[form] for form in pages})
                print(pages[self.options.format], end="")
            finally:
                print(text.where_saved(out.path, error), file=sys.stderr)
        return exit_code_after_saving(rehearsal.exit_code, error)

    def _arguments(self) -> list[list[str]]:
        """For each side's checks."""
        typed: list[str] = self.options.pytest
        if any(word.partition("=")[0] == "--partition" for word in typed):
            return [typed, typed]
        names = partitions_for_checks([target.layout for target in self.targets])
        return [[f"--partition={name}", *typed] if name else typed for name in names]

    def _try_scripts(self, scripts: Scripts) -> ScriptChanges:
        old, new = (_side(*each, scripts.read) for each in zip(NAMES, self.targets))
        return compare_scripts(scripts, old, new, self.may_differ)

    def _rehearsal(self, scripts: ScriptChanges | None, runs: list[Run], out: Path) -> Rehearsal:
        compared, (old, new) = compare(*runs), self.targets
        left_out = dict.fromkeys(what for target in self.targets for what in target.layout.not_mirrored)
        kind = "release" if self.options.command == "upgrade" else "configuration"
        caveats = [*compared.caveats, *(f"The twin does not mirror {what}." for what in left_out)]
        caveats += [
            f"{counted(count, 'check')} failed on the {name} {kind}; see {out / name}."
            for name, run in zip(NAMES, runs)
            if (count := run.counts()[Verdict.FAIL])
        ]
        # If the old side does not start either, the site runs another release than the sandbox.
        caveats += [f"On the old side, {each}. Is this the site's release?" for each in old.refusals]
        earlier = {each.partition(": ")[2] for each in old.refusals}  # without the line, which may have moved
        obstacles = [each for each in new.refusals if each.partition(": ")[2] not in earlier]
        return Rehearsal(**{**asdict(compared), "caveats": caveats}, scripts=scripts, obstacles=obstacles)


def partitions_for_checks(layouts: Sequence[Site]) -> list[str]:
    """Where the checks could run in several partitions, both sides take the same if they can. Otherwise no name."""
    try:
        for layout in layouts:
            choose_partition(layout, layout.submit)
    except SeveralPartitions:
        usable = [_with_gpus(layout) for layout in layouts]
        in_both = [name for name in usable[0] if name in usable[1]]
        return [next(iter((*in_both, *own)), "") for own in usable]
    return ["" for _ in layouts]


def _with_gpus(layout: Site) -> list[str]:
    """Those that are up, or else the others."""
    found = [each for each in layout.partitions if any(node.gpu_count for node in layout.nodes_of(each))]
    return [each.name for each in [each for each in found if each.state == "up"] or found]


def say(progress: str) -> None:
    print(f"grescheck: {progress}", file=sys.stderr, flush=True)


def _with_exit_code(rehearsal: Rehearsal) -> Rehearsal:
    scripts, code = rehearsal.scripts, ExitCode(rehearsal.exit_code)
    if rehearsal.obstacles or (scripts and scripts.changed):
        code = ExitCode.FAILED
    elif scripts and (scripts.no_evidence or not scripts.unchanged) and code is ExitCode.OK:
        code = ExitCode.INCONCLUSIVE
    return replace(rehearsal, exit_code=code.value)


def _run_checks(name: str, setup: Setup, arguments: Sequence[str], out: Path) -> Run:
    say(f"running the checks on the {name} side")
    slurm = [f"--slurm={setup.slurm}"] if setup.slurm else []
    run = run_apart([*slurm, f"--layout={setup.layout or DEFAULT_LAYOUT}", *arguments], out / name)
    if not run.finished or not run.results:
        raise NotRun(name, run)
    return run


def _side(name: str, unopened: SandboxTarget, scripts: list[Script]) -> Side:
    say(f"trying {counted(len(scripts), 'script')} on the {name} side")
    side = Side(unopened.whole_site, set(), {})
    plans: dict[str, ScriptPlan] = {}
    further: dict[str, frozenset[str]] = {}
    with opened_for_scripts(unopened) as target:
        planner = Planner(target, Submit())

        def small_ones() -> Iterator[tuple[str, ScriptPlan]]:
            for script in scripts:
                try:
                    plan = planner.plan(script.text)
                    nodes = unopened.room.further_nodes(plan.submission.requests)
                except (Mistake, NoEvidence, NotApplicable) as error:
                    side.results[script.path] = _without_a_job(error)
                    continue
                if nodes:
                    plans[script.path], further[script.path] = plan, nodes
                else:
                    yield script.path, plan

        _try(small_ones(), target, side)
    for nodes, paths in sharing_twins(further):
        say(f"trying {len(paths):,} of them on a twin with {counted(len(nodes), 'further node')}")
        with opened_for_scripts(unopened.with_nodes(nodes)) as target:
            _try(((path, plans[path]) for path in paths), target, side)
    return side


def _try(plans: Iterable[tuple[str, ScriptPlan]], target: Target, side: Side) -> None:
    sent: dict[str, tuple[ScriptJob, Future[Work]]] = {}
    side.in_a_twin.update(target.scope.cluster.nodes_by_name)
    pool = Pool(target)
    try:
        for path, plan in plans:
            output.stop_if_lost()
            try:
                job = ScriptJob(plan, target)
                sent[path] = job, job.send(pool)
            except (Mistake, NoEvidence, NotApplicable) as error:
                side.results[path] = _without_a_job(error)
        for path, (job, future) in sent.items():
            try:
                side.results[path] = _result(job, job.settled(_awaited(future, pool)))
            except Mistake as error:
                side.results[path] = _without_a_job(error)
    finally:
        with uninterrupted():
            pool.close()


def _awaited(future: Future[Work], pool: Pool) -> Work:
    with contextlib.redirect_stdout(sys.stderr):  # the answer may be going into a file
        return wait_showing(future, pool.progress, say)


def _result(job: ScriptJob, work: Work) -> ScriptResult:
    result = result_of(job.plan, work)
    if job.refusal_as_written and result.fate is Fate.RUNS:
        return ScriptResult(fate=Fate.IS_REFUSED, said=job.refusal_as_written)
    return result


def _without_a_job(error: GrescheckError) -> ScriptResult:
    if isinstance(error, Mistake):
        return ScriptResult(fate=Fate.IS_REFUSED, said=error.problem, why=str(error))
    return ScriptResult(fate=Fate.NOT_TRIED, said=str(error))
