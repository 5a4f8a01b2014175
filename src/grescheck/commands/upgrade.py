"""`grescheck upgrade`: runs two releases on a twin, and says what the site's users will notice."""

from __future__ import annotations

import argparse

from msgspec.structs import replace

from grescheck import output
from grescheck.commands.two_sides import Setup, TwoSides, say
from grescheck.errors import ExitCode, GrescheckError
from grescheck.jobs.work import Work
from grescheck.results import text
from grescheck.results.mended import fixes_between, mended_in_runs
from grescheck.results.record import Result, Run, Verdict
from grescheck.results.rehearsal import Rehearsal
from grescheck.results.verdicts import Assessor
from grescheck.rules.judge import judge
from grescheck.sandbox.installation import Installation, find_installation
from grescheck.workflows.upgrade import PROMISE, check_jump, upgrade_in_place


def main(options: argparse.Namespace) -> int:
    sides = TwoSides(options, (Setup(options.old, options.layout), Setup(options.new, options.layout)))
    layout = sides.targets[0].layout
    old, new = (find_installation(choice, layout.settings.accounting) for choice in (options.old, options.new))

    def concluded(rehearsal: Rehearsal, runs: list[Run]) -> Rehearsal:
        in_place = {"Upgrade in place": _in_place(options, old, new, typed=True)}
        is_possible = in_place["Upgrade in place"].verdict is not Verdict.NOT_APPLICABLE
        if is_possible and any(node.gpu_types for node in layout.nodes):
            in_place["The same for jobs that name no GPU type"] = _in_place(options, old, new, typed=False)
        told = [f"{title}: {each.verdict.value}. {text.describe(each) or PROMISE}" for title, each in in_place.items()]
        code = _exit_code(ExitCode(rehearsal.exit_code), runs, {result.verdict for result in in_place.values()})
        caveats = [*rehearsal.caveats, *told]
        if fixes := fixes_between(old.version, new.version):
            caveats.append(f"Slurm's changelogs list {len(fixes)} further fixes to GRES in {new.version}.")
        rehearsal = replace(rehearsal, mended=list(map(str, mended_in_runs(*runs))), in_place=list(in_place.values()))
        return replace(rehearsal, caveats=caveats, exit_code=code.value)

    return sides.answer(concluded)


def _exit_code(compared: ExitCode, runs: list[Run], in_place: set[Verdict]) -> ExitCode:
    if Verdict.FAIL in in_place or runs[1].counts()[Verdict.FAIL]:
        return ExitCode.FAILED
    is_in_doubt = Verdict.INCONCLUSIVE in in_place or any(run.exit_code > ExitCode.FAILED for run in runs)
    return compared or (ExitCode.INCONCLUSIVE if is_in_doubt else ExitCode.OK)


def _in_place(options: argparse.Namespace, old: Installation, new: Installation, typed: bool) -> Result:
    blank = Result(id=f"upgrade::in_place[{'typed' if typed else 'untyped'}]", verdict=Verdict.PASS, promise=PROMISE)
    work = Work()
    output.stop_if_lost()
    try:
        check_jump(old.release, new.release)
        say("upgrading a sandbox in place")
        with Setup(options.old, options.layout).target() as target:
            work.violations += judge(upgrade_in_place(target, new, typed)).violations
    except GrescheckError as error:
        work.error = error
    assessor = Assessor(strict="--strict" in options.pytest)
    result = assessor.assess(blank, work)
    if result.verdict is Verdict.KNOWN:
        workarounds = " ".join(excuse.workaround for excuse in assessor.excuses.values())
        return replace(result, reason=f"{result.reason}. Workaround: {workarounds}")
    return result
