"""What a program or library needs in order to load, and where it looks for that."""

from __future__ import annotations

import functools
import importlib.metadata
import os
import re
import subprocess
from pathlib import Path

from grescheck.errors import UsageError


def is_elf(data: bytes) -> bool:
    return data.startswith(b"\x7fELF")


def is_for_this_machine(data: bytes) -> bool:
    return _machine(data) == _machine(head(Path("/proc/self/exe")))


def head(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(20)


def needed(file: Path) -> list[str]:
    return _patchelf(file, "--print-needed").split()


def loader(program: Path) -> Path:
    return Path(_patchelf(program, "--print-interpreter"))


def set_loader(program: Path, path: Path) -> None:
    _patchelf(program, "--set-interpreter", str(path))


def search_path(file: Path) -> str:
    return _patchelf(file, "--print-rpath")


def search_first(file: Path, folder: Path) -> None:
    """Before the file's own search path, which may hold another Slurm, and before LD_LIBRARY_PATH."""
    path = ":".join(filter(None, [str(folder), search_path(file)]))
    _patchelf(file, "--remove-rpath")
    _patchelf(file, "--force-rpath", "--set-rpath", path)


def missing(file: Path, loader: Path, own_libraries: Path) -> list[str]:
    """The libraries, and versions of them, that the loader cannot find. This is how ldd asks."""
    environment = {**os.environ, "LD_TRACE_LOADED_OBJECTS": "1", "LC_ALL": "C"}
    try:
        done = subprocess.run([loader, file], env=environment, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise UsageError(f"cannot run {loader}, which loads {file.name}: {error.strerror}") from error
    listing = done.stdout + done.stderr
    absent = [
        name
        for name, place in re.findall(r"^\t(\S+) => (.*)", listing, re.MULTILINE)
        # The host's copy of Slurm's own library belongs to another build.
        if place == "not found" or (name.startswith("libslurm") and not place.startswith(str(own_libraries)))
    ]
    too_old = re.findall(r"([^/\s]+): version `(\S+)' not found", listing)
    return list(dict.fromkeys([*absent, *(f"{name} with {version}" for name, version in too_old)]))


def _machine(data: bytes) -> bytes:
    """Word size, byte order and processor."""
    return data[4:6] + data[18:20]


@functools.cache
def _patchelf_program() -> str:
    return next(str(file.locate()) for file in importlib.metadata.files("patchelf") or () if file.name == "patchelf")


def _patchelf(file: Path, *options: str) -> str:
    done = subprocess.run([_patchelf_program(), *options, file], capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise UsageError(f"{file.name} is damaged, or is linked statically: {done.stderr.strip()}")
    return done.stdout.rstrip("\n")
