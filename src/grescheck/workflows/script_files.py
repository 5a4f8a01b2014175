"""Finds and reads users' batch scripts."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from grescheck.errors import UsageError
from grescheck.files import read_text
from grescheck.model.batchscript import has_directives

MOST_FILES = 100_000


@dataclass(frozen=True)
class Script:
    path: str
    text: str
    flaw: str = ""  # why sbatch refuses the file as it is saved, though we can read it


@dataclass
class Scripts:
    read: list[Script] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)  # why, by path
    others: list[str] = field(default_factory=list)  # files in the folders that have no directive


def read_script(path: Path) -> Script:
    text = read_text(path, errors="replace")  # to sbatch a comment is bytes, in any encoding
    data = path.read_bytes() if path.is_file() else text.encode()
    is_refused = b"\r\n" in data or (text.startswith("#!") and not data.startswith(b"#!"))
    flaw = "sbatch itself refuses this file for its line ends or encoding; save it as UTF-8 with LF and no BOM"
    return Script(str(path), text, flaw if is_refused else "")


def find_scripts(paths: Iterable[str]) -> Scripts:
    found = Scripts()
    for path, was_named in _files(paths, found.unreadable).items():
        try:
            if path.exists() and not (was_named or path.is_file()):  # reading a pipe could take for ever
                raise UsageError("not a plain file")
            script = read_script(path)
        except (UsageError, OSError) as error:
            found.unreadable[str(path)] = str(error).removeprefix(f"{path}: ")
            continue
        if was_named or has_directives(script.text):
            found.read.append(script)
        else:
            found.others.append(str(path))
    return found


def _files(paths: Iterable[str], unreadable: dict[str, str]) -> dict[Path, bool]:
    """With whether each was named itself. Hidden folders, such as .git, are passed over."""

    def note(error: OSError) -> None:
        unreadable[error.filename] = error.strerror or "cannot be listed"

    files: dict[Path, bool] = {}
    seen: set[str] = set()
    for path in paths:
        if not os.path.isdir(path):
            files[Path(path)] = True
            continue
        for folder, folders, names in os.walk(path, onerror=note, followlinks=True):
            is_new = os.path.realpath(folder) not in seen  # links may form a loop
            seen.add(os.path.realpath(folder))
            folders[:] = sorted(name for name in folders if is_new and not name.startswith("."))
            files.update({Path(folder, name): files.get(Path(folder, name), False) for name in sorted(names) if is_new})
            if len(files) > MOST_FILES:
                raise UsageError(f"--scripts: {path} has more than the limit of {MOST_FILES:,} files")
    return files
