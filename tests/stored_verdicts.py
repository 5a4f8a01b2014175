"""The verdict of every check in each of the tests' large runs. UPDATE_VERDICTS=1 stores those that a test sees."""

import fcntl
import os

from support import ROOT

from grescheck.results.record import Verdict

TABLE = ROOT / "fixtures/verdicts.txt"
RELEASED_COPIES = "released_checks"  # the folder of users' copies of the released check files
_LETTERS = {Verdict.PASS: "p", Verdict.KNOWN: "k", Verdict.NOT_APPLICABLE: "n"}
_HEADER = """\
# The verdict of each check, with a letter for each of these runs: p pass, k known, n not applicable, . not selected.
# To change them: UPDATE_VERDICTS=1 scripts/test, and again with -m exhaustive. Read the difference.
"""


def assert_verdicts_as_stored(name, run):
    """A copy of a released check must have the verdict of the shipped one."""
    letters = {result.id: _LETTERS.get(result.verdict, result.verdict.value) for result in run.results}
    copies = {
        check.replace(RELEASED_COPIES, "slurm_tests"): letters.pop(check)
        for check in list(letters)
        if check.startswith(RELEASED_COPIES)
    }
    stored = _stored(name, letters if os.environ.get("UPDATE_VERDICTS") else None)
    assert letters == stored
    assert copies == {check: stored.get(check) for check in copies}
    return len(copies)


def _stored(name, new=None):
    with TABLE.open("r+" if new else "r") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        lines = file.read().splitlines()
        names = [line.split()[2] for line in lines if line.startswith("# run ")]
        rows = [line.split() for line in lines if not line.startswith("#")]
        runs = {each: {check: row[at] for row, check in rows if row[at] != "."} for at, each in enumerate(names)}
        if new:
            runs[name] = new
            file.seek(0)
            file.truncate()
            file.write(_HEADER)
            file.writelines(f"# run {each} is letter {at}\n" for at, each in enumerate(runs, 1))
            for check in sorted({check for run in runs.values() for check in run}):
                file.write(f"{''.join(run.get(check, '.') for run in runs.values())} {check}\n")
    return runs[name]
