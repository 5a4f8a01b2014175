"""The answer of `rehearse` and `upgrade`: the scripts that changed, the checks, and the settings that differ."""

from __future__ import annotations

from collections import defaultdict
from typing import Optional

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from grescheck.errors import ExitCode
from grescheck.files import COMPARISON_FORMS
from grescheck.model.plural import counted
from grescheck.results import gpu_changes, pages
from grescheck.results.compare import Comparison, Kind
from grescheck.results.script_result import Fate, ScriptResult, Side, changes
from grescheck.workflows.script_files import Scripts


class Entry(Struct, frozen=True, omit_defaults=True):
    path: str
    detail: str = ""


class Group(Struct, frozen=True):
    what: str
    scripts: list[Entry]

    @property
    def title(self) -> str:
        return f"{counted(len({each.path for each in self.scripts}), 'script')}: {self.what}"


class BothSides(Struct, frozen=True):
    old: ScriptResult
    new: ScriptResult


class ScriptChanges(Struct, frozen=True, kw_only=True):
    changed: list[Group]
    unchanged: list[str]
    not_judged: list[Group]
    unjudged_lines: list[Group]  # of scripts that are otherwise judged
    notes: list[Group]
    no_evidence: list[str]  # those of `not_judged` that may well have changed
    without_directives: list[str]  # other files in the folders
    results: dict[str, BothSides]

    @property
    def tally(self) -> str:
        changed, unjudged = (
            {each.path for one in kind for each in one.scripts} for kind in (self.changed, self.not_judged)
        )
        return f"{len(changed):,} changed, {len(self.unchanged):,} unchanged, {len(unjudged - changed):,} not judged"


class Setting(Struct, frozen=True):
    name: str
    old: str  # empty if it is not set
    new: str


class Rehearsal(Comparison, frozen=True, kw_only=True):
    """A comparison of format 1, with further fields."""

    scripts: Optional[ScriptChanges] = None
    settings: list[Setting] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)  # why Slurm would not start on the site itself
    mended: list[str] = field(default_factory=list)  # the site's present defects that the new release has not
    not_rehearsed: list[str] = field(default_factory=list)  # settings that differ and bear on jobs, but not in a twin

    @property
    def verdict(self) -> str:
        if self.obstacles:
            return "SLURM WOULD NOT START"
        if self.scripts and self.scripts.changed:
            return "SCRIPTS GET SOMETHING DIFFERENT"
        if self.exit_code == ExitCode.OK:
            return (
                "NO SCRIPT CHANGES, AND NO REGRESSION" if self.scripts and self.scripts.unchanged else "NO REGRESSION"
            )
        if self.exit_code != ExitCode.INCONCLUSIVE:
            return self.headline
        if self.not_rehearsed:
            return f"INCONCLUSIVE: NO TWIN SHOWS THE CHANGE OF {counted(len(self.not_rehearsed), 'setting').upper()}"
        return "INCONCLUSIVE"


def compare_scripts(scripts: Scripts, old: Side, new: Side, may_differ: bool = True) -> ScriptChanges:
    """`may_differ` is false where the sides differ in nothing that a job could notice."""
    changed, not_judged, lines, notes = (defaultdict[str, list[Entry]](list) for _ in range(4))
    unchanged, no_evidence = [], []
    for path, why in scripts.unreadable.items():
        not_judged["cannot be read"].append(Entry(path, why))
    for script in scripts.read:
        path, was, now = script.path, old.results[script.path], new.results[script.path]
        both = str(now) if str(was) == str(now) else f"old: {was}; new: {now}"
        if Fate.UNKNOWN in (was.fate, now.fate) or (may_differ and Fate.NOT_TRIED in (was.fate, now.fate)):
            no_evidence.append(path)
        if {Fate.UNKNOWN, Fate.NOT_TRIED} & {was.fate, now.fate}:
            not_judged["no evidence"].append(Entry(path, both))
            continue
        found = list(dict.fromkeys(changes(was, now, old, new)))
        for what, detail in found:
            changed[what].append(Entry(path, detail))
        if Fate.RUNS not in (was.fate, now.fate):
            not_judged["runs on neither side"].append(Entry(path, both))
            continue
        if script.flaw:
            not_judged[script.flaw].append(Entry(path))
        elif not found:
            unchanged.append(path)
        for line, why in {**was.unjudged, **now.unjudged}.items():
            lines[why].append(Entry(path, f"line {line}"))
        for note in dict.fromkeys((*was.notes, *now.notes)):
            where, _, what = note.partition(": ")
            notes[what].append(Entry(path, where))
    return ScriptChanges(
        changed=_groups(changed),
        unchanged=unchanged,
        not_judged=_groups(not_judged),
        unjudged_lines=_groups(lines),
        notes=_groups(notes),
        no_evidence=no_evidence,
        without_directives=scripts.others,
        results={each.path: BothSides(old.results[each.path], new.results[each.path]) for each in scripts.read},
    )


def page(rehearsal: Rehearsal, form: str) -> str:
    """As text, markdown, json or html."""
    if form == "json":
        return msgspec.json.format(msgspec.json.encode(rehearsal)).decode() + "\n"
    return pages.render(
        f"rehearsal.{COMPARISON_FORMS[form]}",
        rehearsal=rehearsal,
        scripts=rehearsal.scripts,
        compared=replace(rehearsal, caveats=[]),  # they come last here
        kinds=[kind for kind in rehearsal.counts() if kind is not Kind.UNCHANGED],
        gpu_changes=gpu_changes,
    )


def _groups(entries: dict[str, list[Entry]]) -> list[Group]:
    """The largest first."""
    return [Group(what, scripts) for what, scripts in sorted(entries.items(), key=lambda item: -len(item[1]))]
