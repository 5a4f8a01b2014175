"""A site's own checks, which --checks adds to the shipped ones."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterable
from pathlib import Path

from grescheck.errors import UsageError


def locate(choices: Iterable[str], directory: Path) -> list[Path]:
    """Each is a file or a folder, counted from `directory`, or else an installed package."""
    paths = list(dict.fromkeys(_located(choice, directory).resolve() for choice in choices))
    names = ["slurm_tests", *(path.name for path in paths)]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise UsageError(
            f"--checks: rename one {repeated}, since two of that name would give their checks the same ids"
        )
    return paths


def check_file_id(file: Path, roots: Iterable[Path]) -> str | None:
    """The id starts at the folder or package of --checks, so it stays the same wherever that is installed."""
    return next((str(file.relative_to(root.parent)) for root in roots if file.is_relative_to(root)), None)


def require_distinct_modules(check_files: Iterable[Path]) -> None:
    """Outside a package, Python would take the first file of a name for all, and a check could use the wrong helper."""
    seen: dict[str, Path] = {}
    folders = dict.fromkeys(file.parent for file in check_files)
    for file in (file for folder in folders if not (folder / "__init__.py").exists() for file in folder.glob("*.py")):
        if file.name != "conftest.py" and seen.setdefault(file.name, file) != file:
            raise UsageError(f"--checks: {seen[file.name]} and {file} have one name; put an __init__.py beside each")


def _located(choice: str, directory: Path) -> Path:
    if not choice.strip():
        raise UsageError("--checks is empty")
    if (directory / choice).exists():
        return directory / choice
    try:
        is_a_name = all(word.isidentifier() for word in choice.split("."))
        spec = importlib.util.find_spec(choice) if is_a_name else None
    except ImportError:
        spec = None
    if spec and (places := [*(spec.submodule_search_locations or ()), *filter(None, [spec.origin])]):
        return Path(places[0])
    raise UsageError(f"--checks {choice} is neither a file, a folder nor a package that this Python has installed")
