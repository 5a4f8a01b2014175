"""`grescheck explore`: searches for defects that nobody has listed."""

from __future__ import annotations

import argparse
import secrets
import sys
import time
from pathlib import Path

from grescheck import output
from grescheck.commands import explore_histories
from grescheck.errors import Cause, ExitCode, NoEvidence, UsageError, exit_code_after_saving
from grescheck.explore.bugreport import bug_report
from grescheck.explore.generation import generate
from grescheck.explore.occupancies import beside_generated_holders
from grescheck.explore.search import Search
from grescheck.explore.trial import Trial
from grescheck.jobs.pool import Pool
from grescheck.model.occupancy import spelt
from grescheck.model.submission import Submission
from grescheck.plugin.declarations import CONS_TRES
from grescheck.results import folder
from grescheck.results.record import Verdict
from grescheck.results.text import printable, where_saved
from grescheck.results.verdicts import Assessor
from grescheck.signals import uninterrupted
from grescheck.target.base import Target
from grescheck.target.choice import target_from

_PROGRESS_EVERY = 5  # seconds
_FILES = ("failures.txt", "new-[0-9]*-*.*.md", "known-[0-9]*-*.*.md")


def main(options: argparse.Namespace) -> int:
    seed = secrets.randbelow(10**9) if options.seed is None else options.seed
    if options.histories:
        return explore_histories.main(options, seed)
    if options.max_operations or options.replay:
        raise UsageError("--max-operations and --replay go with --histories")
    with target_from(options) as target, folder.claimed(options.out, Path.cwd(), _FILES) as out:
        print(f"grescheck: exploring {target.label} with --seed {seed}", flush=True)
        if out.notice:
            print(f"grescheck: {out.notice}")
        output.stop_if_lost()
        CONS_TRES.require(target.scope)
        assessor = Assessor(command_prefix=target.command_prefix)
        pool = Pool(target)
        search = Search(pool, assessor, options.max_seconds)
        try:
            submissions = generate(target.scope, seed, options.max_examples, pool.run_lock.folder)
            search.try_all(_trials(submissions, target, seed), _Progress(search, len(submissions)))
            for discovery in search.discoveries.values():
                if options.strict or not discovery.is_known:
                    print(f"shrinking a failure of {discovery.cause[0]}", file=sys.stderr, flush=True)
                    search.shrink(discovery)
        finally:
            with uninterrupted():
                pool.close()
                error = _report(search, assessor, target, out.path)
    for note in sorted(pool.notes):
        print(printable(f"note: {note}"))
    counts = ", ".join(f"{count} {verdict.value}" for verdict, count in search.verdicts.most_common())
    print(f"grescheck: {sum(search.verdicts.values())} of {len(submissions)} requests on {target.label}: {counts}")
    if any(options.strict or not discovery.is_known for discovery in search.discoveries.values()):
        return ExitCode.FAILED
    if any(result.is_our_error for _, result in search.without_evidence):
        return ExitCode.INTERNAL_ERROR
    if search.without_evidence or not search.verdicts or pool.left_behind:
        raise NoEvidence(pool.left_behind or "not every request gave evidence", Cause.UNDECIDABLE)
    return exit_code_after_saving(ExitCode.OK, error)


def _trials(submissions: list[Submission], target: Target, seed: int) -> list[Trial]:
    """Holders are generated only for a sandbox, and only if neither its layout nor --occupancy says what they hold."""
    layout = target.layout
    if layout and not (layout.occupancy or target.options.occupancy):
        return beside_generated_holders(submissions, layout, seed)
    return [Trial(each, layout.occupancy if layout else ()) for each in submissions]


class _Progress:
    def __init__(self, search: Search, total: int) -> None:
        self._search, self._total, self._shown = search, total, time.monotonic()

    def __call__(self) -> None:
        output.stop_if_lost()
        if time.monotonic() - self._shown > _PROGRESS_EVERY:
            self._shown, verdicts = time.monotonic(), self._search.verdicts
            done = sum(verdicts.values())
            print(
                f"{done} of {self._total}: {verdicts[Verdict.FAIL]} new, {verdicts[Verdict.KNOWN]} known",
                file=sys.stderr,
                flush=True,
            )


def _report(search: Search, assessor: Assessor, target: Target, out: Path) -> str:
    """Returns why the findings could not be saved, if so."""
    files: dict[str, str] = {}
    lines = []
    for discovery in sorted(search.discoveries.values(), key=lambda each: (not each.is_known, each.cause)):
        rule, detail, is_known = discovery.cause
        title = f"known {detail}: {assessor.excuses[detail].title}" if is_known else f"NEW {detail}".strip()
        lines.append(f"{len(discovery.examples):5} x {rule}: {title}")
        # A search that was cut short still reports what it has.
        unshrunk = {} if is_known else dict(discovery.examples[:1])
        for trial, result in (discovery.minimal or unshrunk).items():
            name = f"{'known' if is_known else 'new'}-{len(files) + 1}-{rule}.md"
            files[name] = bug_report(target.scope, rule, trial, result)
            finding = next(finding for finding in result.findings if finding.rule == rule)
            lines += [
                f"        {trial}",
                f"          expected {finding.expected}; got {finding.actual}  ({out / name})",
            ]
    lines += [f"no evidence: {trial}: {result.reason}" for trial, result in search.without_evidence[:10]]
    failing = [(each, trial) for each in search.discoveries.values() for trial, _ in each.examples]
    files["failures.txt"] = "".join(
        f"{each.cause[0]}\t{each.cause[1] if each.is_known else 'new'}\t{trial.submission}"
        + (f"\t{spelt(trial.occupancy)}\n" if trial.occupancy else "\n")
        for each, trial in failing
    )
    error = folder.save(out, files)
    print(printable("\n".join([*lines, where_saved(out, error) if error else f"findings: {out}"])))
    return error
