"""`grescheck rehearse`: runs two configurations in the sandbox, and says whose jobs get something different."""

from __future__ import annotations

import argparse

from msgspec.structs import replace

from grescheck.commands.two_sides import Setup, TwoSides
from grescheck.errors import ExitCode, UsageError
from grescheck.results.compare import Kind
from grescheck.results.record import Run, Verdict
from grescheck.results.rehearsal import Rehearsal, Setting, differing_settings
from grescheck.sandbox.layouts import settings_of


def main(options: argparse.Namespace) -> int:
    if not (options.old.strip() and options.new.strip()):
        raise UsageError("OLD or NEW is empty")
    sides = TwoSides(options, (Setup(options.slurm, options.old), Setup(options.slurm, options.new)))
    settings = differing_settings(settings_of(options.old), settings_of(options.new))
    return sides.answer(lambda rehearsal, runs: _concluded(rehearsal, runs, settings))


def _concluded(rehearsal: Rehearsal, runs: list[Run], settings: list[Setting]) -> Rehearsal:
    """A check that no longer applies is what a change of configuration may well mean, so it is no regression."""
    code = ExitCode.OK
    if any(change.kind is Kind.REGRESSION for change in rehearsal.changes):
        code = ExitCode.FAILED
    elif any(run.counts()[Verdict.INCONCLUSIVE] or run.exit_code > ExitCode.FAILED for run in runs):
        code = ExitCode.INCONCLUSIVE
    caveats = [each for each in rehearsal.caveats if not each.startswith(_SAID_BY_THE_SETTINGS)]
    return replace(rehearsal, settings=settings, caveats=caveats, exit_code=code.value)


_SAID_BY_THE_SETTINGS = ("The clusters differ in ", "The selections differ in layout")
