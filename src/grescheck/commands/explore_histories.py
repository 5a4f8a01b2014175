"""`grescheck explore --histories`: searches for defects that need a past."""

from __future__ import annotations

import argparse
import contextlib
import sys
import textwrap
import time
from concurrent import futures
from pathlib import Path

from grescheck import output
from grescheck.defects.shipped import known_defects
from grescheck.errors import Cause, ExitCode, NoEvidence, UsageError, exit_code_after_saving
from grescheck.explore.history_search import Failure, HistorySearch
from grescheck.files import read_text
from grescheck.histories import replay
from grescheck.histories.replay import Signature, Stored
from grescheck.histories.script import script
from grescheck.histories.stages import Stages
from grescheck.model.plural import counted
from grescheck.plugin.declarations import CONS_TRES
from grescheck.results import folder
from grescheck.results.text import printable, where_saved
from grescheck.rules.wording import actual_in_words, expected_in_words
from grescheck.sandbox.configuration import allocation_lines
from grescheck.signals import uninterrupted
from grescheck.target.choice import target_from
from grescheck.target.sandbox import SandboxTarget

DEFAULT_OPERATIONS = 1000
_PROGRESS_EVERY = 10  # seconds
_FILES = ("failures.txt", *(f"{kind}-[0-9]*.{form}" for kind in ("new", "known", "open") for form in ("md", "json")))


def main(options: argparse.Namespace, seed: int) -> int:
    target, stored = target_from(options), _stored(options.replay) if options.replay else None
    if not isinstance(target, SandboxTarget):
        raise UsageError("--histories restarts daemons and drains nodes, so it runs only in the sandbox")
    deadline = time.monotonic() + options.max_seconds
    with target, contextlib.closing(Stages(target)) as stages, folder.claimed(options.out, Path.cwd(), _FILES) as out:
        where = target.label if options.layout else f"sandboxes of Slurm {target.scope.cluster.version}"
        doing = f"replaying {options.replay} on {where}" if stored else f"exploring {where} with --seed {seed}"
        print(f"grescheck: {doing}", flush=True)
        CONS_TRES.require(target.scope)
        most = options.max_operations or DEFAULT_OPERATIONS
        search = HistorySearch(stages, target.scope, seed, most, deadline, bool(options.layout or options.occupancy))
        try:
            if stored:
                outcome = replay.replay(stages, stored.stage, stored.operations)
                search.performed.update(type(each).__name__ for each in outcome.operations)
                search.histories = 1
                search.note(outcome, stored.stage, stages.scope(stored.stage))
            else:
                _search(search, target)
            shortened: dict[Stored, Stored] = {}  # one operation often breaks several rules
            for signature, failures in search.failures.items():
                failures.sort(key=lambda each: len(each.history.operations))
                if (options.strict or not signature[2]) and time.monotonic() < deadline:
                    print(f"shrinking a failure of {signature[0]}", file=sys.stderr, flush=True)
                    failures[0] = _shrunk(failures[0], signature, search, target.max_jobs, shortened)
        finally:
            with uninterrupted():
                error = _report(search, out.path)
                _print_the_count(search, where)
    if any(options.strict or not defect for _, _, defect in search.failures):
        return ExitCode.FAILED
    if search.without_evidence or not search.performed:
        raise NoEvidence("not every history gave evidence", Cause.UNDECIDABLE)
    return exit_code_after_saving(ExitCode.OK, error)


def _print_the_count(search: HistorySearch, where: str) -> None:
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in search.performed.most_common())
    histories = "1 history" if search.histories == 1 else f"{search.histories:,} histories"
    print(f"grescheck: {counted(search.operation_count, 'operation')} in {histories} on {where}: {kinds}")


def _stored(choice: str) -> Stored:
    """A file, or a known defect's id."""
    for defect in (each for each in known_defects() if each.id == choice and each.history):
        return Stored(defect.layout.removeprefix("with:"), defect.history)
    return Stored.parse(read_text(Path(choice)), choice)


def _search(search: HistorySearch, target: SandboxTarget) -> None:
    with futures.ThreadPoolExecutor(target.max_jobs, thread_name_prefix="history") as threads:
        running = {threads.submit(search.work) for _ in range(target.max_jobs)}
        try:
            while running:
                done, running = futures.wait(running, _PROGRESS_EVERY, futures.FIRST_EXCEPTION)
                for each in done:
                    each.result()
                output.stop_if_lost()
                new = sum(len(found) for signature, found in search.failures.copy().items() if not signature[2])
                count = f"{search.operation_count:,} of {search.most_operations:,} operations: {new} new"
                print(count, file=sys.stderr, flush=True)
        except BaseException:
            search.deadline = 0
            target.stop.set()
            raise


def _shrunk(
    failure: Failure, signature: Signature, search: HistorySearch, width: int, shortened: dict[Stored, Stored]
) -> Failure:
    stages, stage, seconds = search.stages, failure.history.stage, search.deadline - time.monotonic()
    if failure.history not in shortened:
        found = replay.shortest(stages, stage, failure.history.operations, signature, seconds, width)
        shortened[failure.history] = Stored(stage, found)
    short = shortened[failure.history].operations
    with contextlib.suppress(NoEvidence):
        for violation in replay.replay(stages, stage, short).violations:
            if replay.signature_of(violation) == signature:
                return Failure(Stored(stage, short), violation, failure.scope)
    return failure


def _report(search: HistorySearch, out: Path) -> str:
    """Returns why the findings could not be saved, if so."""
    files, lines, listing = dict[str, str](), list[str](), list[str]()
    for number, ((rule, code, defect), failures) in enumerate(sorted(search.failures.items()), 1):
        failure, name = failures[0], f"{'known' if defect else 'new'}-{number}-{rule}"
        files[f"{name}.json"], files[f"{name}.md"] = failure.history.text(), _as_a_report(failure, search.stages)
        lines.append(f"{len(failures):5} x {rule}: {f'known {defect}' if defect else f'NEW {code}'}")
        if not defect:
            lines += [f"        {_in_a_line(failure.history)}"[:600], f"          {_what(failure)}  ({out / name}.md)"]
        listing += [f"{rule}\t{defect or 'new'}\t{_what(each)}\t{_in_a_line(each.history)}\n" for each in failures]
    for number, (history, problem) in enumerate(search.without_evidence, 1):
        files[f"open-{number}.json"] = history.text()
        lines.append(f"no evidence: {problem}  ({out / f'open-{number}.json'})")
    error = folder.save(out, {**files, "failures.txt": "".join(listing)})
    print(printable("\n".join([*lines, where_saved(out, error) if error else f"findings: {out}"])))
    return error


def _what(failure: Failure) -> str:
    claim = failure.violation.claim
    text = f"expected {expected_in_words(claim)}; got {actual_in_words(claim)}"
    return " ".join((f"{text} on {claim.node}" if claim.node else text).split())


def _in_a_line(history: Stored) -> str:
    return f"{history.stage}: {'; '.join(map(str, history.operations))}"


def _as_a_report(failure: Failure, stages: Stages) -> str:
    rule, history, version = failure.violation.rule, failure.history, failure.scope.cluster.version
    sections = {
        "Configuration": "\n".join(allocation_lines(failure.scope.cluster, None)),
        "Commands": script(history.operations, failure.scope, stages.command_prefix(history.stage)),
        "What the manual promises": f"{rule.source}: {rule.promise}",
        "What happened": _what(failure),
    }
    body = (f"## {title}\n\n{textwrap.indent(text, '    ')}\n" for title, text in sections.items())
    return printable("\n".join([f"# Slurm {version} breaks the promise `{rule.id}`\n", *body]))
