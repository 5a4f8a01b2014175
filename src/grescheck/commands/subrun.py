"""One `grescheck run` in a process of its own, so that nothing it does can stop the next."""

from __future__ import annotations

import contextlib
import datetime
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from grescheck import __version__
from grescheck.errors import ExitCode, UsageError
from grescheck.results import folder, record
from grescheck.sandbox.isolation import ending_with_its_parent
from grescheck.signals import uninterrupted

_TIME_TO_CLEAN_UP = 60


def run_apart(arguments: Sequence[str], out: Path, seconds: float | None = None) -> record.Run:
    """Returns its record. A crash or a timeout shows in the exit code and the notes."""
    out = folder.make_folder(str(out), Path.cwd())
    folder.set_earlier_aside(out)
    program = (*ending_with_its_parent("TERM"), sys.executable, "-m", "grescheck")
    command = [*program, "run", "--target=sandbox", f"--out={out}", *arguments]
    timed_out = False
    with (out / "output.log").open("w") as log:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
        try:
            process.wait(seconds)
        except subprocess.TimeoutExpired:
            timed_out = True
        finally:
            with uninterrupted():
                process.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_TIME_TO_CLEAN_UP)
                process.kill()
                status = process.wait()
    try:
        run = record.load(out)
    except UsageError:
        started = datetime.datetime.now().astimezone().isoformat(timespec="seconds")
        run = record.Run(grescheck=__version__, started=started, target="no sandbox", sandbox=True)
    if timed_out:
        run.exit_code = ExitCode.FAILED.value if run.counts()[record.Verdict.FAIL] else ExitCode.INCONCLUSIVE.value
        run.notes.append(f"stopped at its time limit of {seconds:g} s")
    elif not run.finished:
        run.exit_code = status if status in (ExitCode.USAGE, ExitCode.INCONCLUSIVE) else ExitCode.INTERNAL_ERROR.value
        lines = (out / "output.log").read_text(errors="replace").strip().splitlines()
        run.notes = run.notes or [
            next((line for line in reversed(lines) if "ERROR" in line), lines[-1] if lines else "no output")
        ]
    return run
