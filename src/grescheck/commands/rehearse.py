"""`grescheck rehearse`: runs two configurations in the sandbox, and says whose jobs get something different."""

from __future__ import annotations

import argparse
import os

from msgspec.structs import replace

from grescheck.commands.two_sides import Setup, TwoSides
from grescheck.errors import ExitCode, UsageError
from grescheck.results.compare import Kind
from grescheck.results.record import Run, Verdict
from grescheck.results.rehearsal import Rehearsal, Setting
from grescheck.sandbox.conf.changes import Difference, differences
from grescheck.sandbox.conf.own import own_lines
from grescheck.sandbox.layouts import settings_of, shipped_layouts
from grescheck.sandbox.twin import some


def main(options: argparse.Namespace) -> int:
    if not (options.old.strip() and options.new.strip()):
        raise UsageError("OLD or NEW is empty")
    for name in (options.old, options.new):
        if name in shipped_layouts() and os.path.exists(name):
            raise UsageError(f"{name} is here, and is also the name of a shipped layout; for yours, write ./{name}")
    sides = TwoSides(options, (Setup(options.slurm, options.old), Setup(options.slurm, options.new)))
    settings = differences(settings_of(options.old), settings_of(options.new))
    sides.may_differ = any(each.may_bear_on_jobs for each in settings)
    layouts = [target.layout for target in sides.targets]
    enforces = all(layout.sandbox.enforce for layout in layouts)
    unseen = [each.name for each in settings if all(map(own_lines, layouts)) and each.is_beyond_a_twin(enforces)]
    return sides.answer(lambda rehearsal, runs: _concluded(replace(rehearsal, not_rehearsed=unseen), runs, settings))


def _concluded(rehearsal: Rehearsal, runs: list[Run], settings: list[Difference]) -> Rehearsal:
    """A check that no longer applies is what a change of configuration may well mean, so it is no regression."""
    code = ExitCode.OK
    if any(change.kind is Kind.REGRESSION for change in rehearsal.changes):
        code = ExitCode.FAILED
    elif rehearsal.not_rehearsed or any(
        run.counts()[Verdict.INCONCLUSIVE] or run.exit_code > ExitCode.FAILED for run in runs
    ):
        code = ExitCode.INCONCLUSIVE
    caveats = [each for each in rehearsal.caveats if not each.startswith(_SAID_BY_THE_SETTINGS)]
    if among_jobs := [each.name for each in settings if each.acts_among_jobs]:
        caveats.append(f"Each script had an idle twin. Beside other jobs, these matter too: {some(among_jobs)}.")
    if unseen := rehearsal.not_rehearsed:
        caveats.append(f"Not rehearsed, since no twin shows what they do to a job: {some(unseen, 50)}.")
    listed = [Setting(each.name, each.old, each.new) for each in settings]
    return replace(rehearsal, settings=listed, caveats=caveats, exit_code=code.value)


_SAID_BY_THE_SETTINGS = ("The clusters differ in ", "The selections differ in layout")
