"""The programs and libraries in a folder of packages, or in an unpacked tree, by name."""

from __future__ import annotations

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from grescheck.errors import UsageError
from grescheck.sandbox import archives, elf
from grescheck.sandbox.cache import cache_folder

MAX_FILES = 200_000

_NOT_TO_RUN = re.compile(r"-(dbg|dbgsym|debuginfo|debugsource)[-_.]|\.(no)?src\.rpm$")
_LIBRARY = re.compile(r"[\w+-][\w.+-]*\.so(\.[\w.]+)?")


class File(NamedTuple):
    path: PurePosixPath  # in its package or tree
    package: str = ""
    version: str = ""
    source: Path | None = None  # where its bytes are, unless it is a link
    link: str = ""

    def __str__(self) -> str:
        return self.package or str(self.path)


class Contents:
    """Paths and links are only ever looked up here, so no package can lead us to read or write elsewhere."""

    def __init__(self, folder: Path, programs: Collection[str]) -> None:
        self._folder, self._programs = folder, programs
        self._by_name: dict[str, list[File]] = defaultdict(list)
        self.packages: list[Path] = []
        self.foreign: list[str] = []  # what is for another kind of processor
        self._loose: list[Path] = []
        self._list()

    def fingerprint(self) -> str:
        """A file that is replaced has a new ctime, even if its name, size and mtime are kept."""
        try:
            states = [*((path, path.stat()) for path in self.packages), *((path, path.lstat()) for path in self._loose)]
        except OSError as error:
            raise UsageError(f"{error.filename}: {error.strerror}") from error
        facts = [(str(path), each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for path, each in states]
        return hashlib.sha256(ascii([facts, self._programs]).encode()).hexdigest()[:16]

    def read_packages(self, scratch: Path) -> None:
        for package in self.packages:
            label = str(package.relative_to(self._folder))
            for member in archives.members(package, self._is_wanted):
                file = File(PurePosixPath(member.path), label, member.version, link=member.link)
                if member.link:
                    self._add(file)
                elif self._can_run(member.data, file):
                    source = scratch / hashlib.sha256(member.data).hexdigest()
                    source.write_bytes(member.data)
                    self._add(file._replace(source=source))

    def read_tree(self) -> None:
        for path in self._loose:
            file = File(PurePosixPath(path.relative_to(self._folder)))
            try:
                if path.is_symlink():
                    self._add(file._replace(link=os.readlink(path)))
                elif path.is_file() and self._can_run(elf.head(path), file):
                    self._add(file._replace(source=path))
            except OSError as error:
                raise UsageError(f"{path}: {error.strerror}") from error

    def named(self, name: str) -> list[File]:
        """The files of this name, and those that links of this name stand for."""
        names, files = [name], []
        for each in names:
            for file in self._by_name.get(each, []):
                if file.source:
                    files.append(file)
                elif (target := _plain_name(file.link)) not in names:
                    names.append(target)
        return files

    def names_in(self, folder: str) -> list[str]:
        """Of the files in any folder of that name."""
        return [name for name, files in self._by_name.items() if any(f.path.parent.name == folder for f in files)]

    def names(self) -> list[str]:
        return list(self._by_name)

    def _list(self) -> None:
        count, cache = 0, cache_folder().resolve()
        for parent, folders, names in os.walk(self._folder):
            folders[:] = sorted(name for name in folders if name[0] != "." and Path(parent, name).resolve() != cache)
            if (count := count + len(folders) + len(names)) > MAX_FILES:
                raise UsageError(f"{self._folder} holds more than the limit of {MAX_FILES:,} files")
            for path in (Path(parent, name) for name in sorted(names) if name[0] != "."):
                if path.suffix in (".deb", ".rpm"):
                    if not _NOT_TO_RUN.search(path.name) and (path.is_file() or not path.exists()):
                        self.packages.append(path)
                elif self._is_wanted(str(path.relative_to(self._folder))):
                    self._loose.append(path)

    def _is_wanted(self, path: str) -> bool:
        name = _plain_name(path)
        return bool(name in self._programs or _LIBRARY.fullmatch(name)) and "lib/debug/" not in path

    def _can_run(self, data: bytes, file: File) -> bool:
        if elf.is_elf(data) and not elf.is_for_this_machine(data):
            self.foreign.append(str(file))
            return False
        return elf.is_elf(data)

    def _add(self, file: File) -> None:
        self._by_name[_plain_name(str(file.path))].append(file)


def _plain_name(path: str) -> str:
    """Older Debian packages name the daemons slurmd-wlm and so on."""
    return path.rpartition("/")[2].removesuffix("-wlm")
