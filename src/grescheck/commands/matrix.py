"""`grescheck matrix`: many sandbox runs, into one table, one JUnit file and one exit code."""

from __future__ import annotations

import argparse
from collections.abc import Container
from pathlib import Path

from grescheck.commands.subrun import run_apart
from grescheck.errors import ExitCode, exit_code_after_saving
from grescheck.files import read_text
from grescheck.model.matrix import Cell, Matrix, parse_matrix
from grescheck.model.plural import counted
from grescheck.results import folder, text
from grescheck.results.junit import junit
from grescheck.results.record import Run
from grescheck.sandbox import debian
from grescheck.sandbox.layouts import shipped_layouts
from grescheck.signals import uninterrupted
from grescheck.target.sandbox import NOT_MIRRORED

_WORST_FIRST = (
    ExitCode.FAILED,
    ExitCode.INTERNAL_ERROR,
    ExitCode.USAGE,
    ExitCode.NOTHING_SELECTED,
    ExitCode.INCONCLUSIVE,
)


def main(options: argparse.Namespace) -> int:
    path = Path(options.file)
    matrix, cells = parse_matrix(read_text(path), str(path))
    files = ["junit.xml", "matrix.txt", *folder.files_of_runs(cell.name for cell in cells)]
    with folder.claimed(options.out, Path.cwd(), files) as out:
        if out.notice:
            print(f"grescheck: {out.notice}")
        return _run(matrix, cells, path.parent, out.path)


def _run(matrix: Matrix, cells: list[Cell], beside: Path, out: Path) -> int:
    width = max(len(cell.name) for cell in cells)
    runs: dict[str, Run] = {}
    rows: list[str] = []
    print(f"grescheck: {counted(len(cells), 'cell')}, each in a sandbox with fake GPUs", flush=True)
    try:
        for cell in cells:
            arguments = [*_arguments(cell, beside), f"--repeat={matrix.repeat}"]
            if matrix.strict:
                arguments.append("--strict")
            run = runs[cell.name] = run_apart(arguments, out / cell.name, matrix.cell_timeout)
            rows.append(
                text.printable(
                    f"{cell.name:{width}}  {text.headline(run):12}  {'; '.join([text.tally(run), *_notes(run)])}"
                )
            )
            print(rows[-1], flush=True)
    finally:
        for cell in cells[len(runs) :]:
            runs[cell.name] = Run(grescheck="", started="", target=cell.name, sandbox=True)
        with uninterrupted():
            error = folder.save(out, {"junit.xml": junit(runs), "matrix.txt": "".join(f"{row}\n" for row in rows)})
            print(text.where_saved(out, error))
    codes = {run.exit_code for run in runs.values()}
    good = sum(run.exit_code == ExitCode.OK for run in runs.values())
    print(f"grescheck: {good} of {counted(len(cells), 'sandbox cell')} passed")
    return exit_code_after_saving(next((code for code in _WORST_FIRST if code in codes), ExitCode.OK), error)


def _notes(run: Run) -> list[str]:
    """What a twin lacks is too long for a row."""
    notes = [note for note in run.notes if not note.startswith(NOT_MIRRORED)]
    return notes if notes == run.notes else [*notes, "its report lists what the sandbox does not mirror"]


def _arguments(cell: Cell, beside: Path) -> list[str]:
    """Paths count from the matrix file's folder."""

    def located(choice: str, names: Container[str]) -> str:
        return choice if choice in names or not (beside / choice).exists() else str((beside / choice).absolute())

    given = {"-k": cell.selection.keyword, "-m": cell.selection.markers, "--occupancy": cell.occupancy}
    filters = [word for flag, value in given.items() if value for word in (flag, value)]
    return [
        f"--slurm={located(cell.release, debian.SUITES)}",
        f"--layout={located(cell.layout, shipped_layouts())}",
        *filters,
    ]
