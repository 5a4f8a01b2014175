"""Which of Slurm's defects another release mends."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from grescheck.defects.entries import Defect
from grescheck.defects.fixes import Fix, has_fix, slurm_fixes, version_of
from grescheck.defects.shipped import known_defects
from grescheck.model.plural import counted
from grescheck.results.record import Run, Verdict


class Mended(NamedTuple):
    defect: Defect
    checks: tuple[str, ...]  # those that showed it in the old run
    passing: tuple[str, ...]  # those of them that pass in the new one

    def __str__(self) -> str:
        where = f", fixed in {version_of(self.defect.fix)}" if self.defect.fix else ""
        seen = f"{len(self.passing)} of its {counted(len(self.checks), 'check')} now passing"
        return f"{self.defect.title} ({self.defect.id}{where}; {seen})"


def mended_in_runs(old: Run, new: Run) -> list[Mended]:
    """The defects that the old run showed, that the new release is not listed with, and whose checks do not fail."""
    if not (old.cluster and new.cluster):
        return []
    showing: dict[str, dict[str, None]] = defaultdict(dict)
    for result in old.results:
        for finding in result.findings:
            showing[finding.excused_by][result.id] = None
    passing = {result.id for result in new.results if result.verdict is Verdict.PASS}
    failing = {result.id for result in new.results if result.verdict is Verdict.FAIL}
    found = []
    for defect in mended_between(old.cluster.version, new.cluster.version):
        checks = tuple(dict.fromkeys(check for name in (defect.id, *defect.formerly) for check in showing[name]))
        # A build that still has the defect fails, since nothing excuses it there.
        if checks and failing.isdisjoint(checks):
            found.append(Mended(defect, checks, tuple(check for check in checks if check in passing)))
    return found


def mended_between(old_version: str, new_version: str) -> list[Defect]:
    """By the list alone, whether or not a site's settings bring them out. A version is such as 24.11 or 24.11.5."""
    return [each for each in known_defects() if each.is_in(old_version) and not each.is_in(new_version)]


def fixes_between(old_version: str, new_version: str) -> list[Fix]:
    """The changelog's fixes that only the new version has. The old one may be too old to have had some of the bugs."""
    return [each for each in slurm_fixes() if has_fix(new_version, each.id) and not has_fix(old_version, each.id)]
