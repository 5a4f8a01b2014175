"""Reads the Key=Value files of a Slurm configuration as Slurm does. No message quotes a line: it may hold a secret."""

from __future__ import annotations

import bisect
import codecs
import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from grescheck.errors import UsageError
from grescheck.files import MAX_TEXT_BYTES, read_text

MAX_INCLUDES = 2000
MAX_DEPTH = 50
MAX_IN_ALL_FILES = 4 * MAX_TEXT_BYTES

_BEFORE_A_COMMENT = re.compile(r"(?:[^\\#]+|\\.?)*")
_INCLUDE = re.compile(r"(\s*)include\s+(\S+)\s*(\S?)", re.IGNORECASE | re.ASCII)
_PAIR = re.compile(r'\s*([\w.]+)\s*[-*+/]?=\s*(?:"([^"]*)"|(\S+))(?=\s|\Z)', re.ASCII)
_PASTED = re.compile("[\xa0\u2000-\u201f\u202f\ufeff]")
_BLANK = " \t\f\v"
_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


@dataclass(frozen=True)
class Setting:
    key: str
    value: str
    file: str
    line: int

    @property
    def where(self) -> str:
        return f"{self.file} line {self.line}"

    def error(self, problem: object) -> UsageError:
        return UsageError(f"{self.where}: {self.key}: {problem}")

    @contextlib.contextmanager
    def to_blame(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise self.error(error) from error


Line = dict[str, Setting]  # by key. The first, such as NodeName, says what the line is about


def head(line: Line) -> Setting:
    return next(iter(line.values()))


def value_of(line: Line, key: str, default: str = "") -> str:
    return line[key].value if key in line else default


def in_folder(folder: Path, path: str) -> Path | None:
    """The file of a checkout that has this path on the site: /etc/slurm/a/b.conf may be a/b.conf or b.conf."""
    parts = [part for part in path.split("/") if part]
    candidates = (folder.joinpath(*parts[at:]) for at in range(len(parts)) if ".." not in parts[at:])
    return next(filter(os.path.isfile, candidates), None)


class Reader:
    """Of one configuration. Every relative Include counts from the folder of slurm.conf."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.notes: list[str] = []
        self._cluster_name = ""
        self._includes = self._size = 0

    def statements(self, path: Path, within: tuple[Path, ...] = ()) -> Iterator[list[Setting]]:
        """The settings of each line, with those of the included files in their places."""
        name = self.name_of(path)
        for code, starts, first in _joined_lines(self.text(path)):
            if include := _INCLUDE.match(code):
                setting = Setting("Include", include[2], name, first)
                if include[1] or include[3]:
                    raise setting.error("Slurm reads it only at the start of a line, and with one file")
                chain = (*within, path.resolve())
                yield from self.statements(self._included(setting, chain), chain)
            elif settings := _settings(code, name, starts, first):
                if settings[0].key.lower() == "clustername":
                    self._cluster_name = settings[0].value.lower()
                yield settings

    def text(self, path: Path) -> str:
        if path.exists() and not path.is_file():  # a pipe or a device could keep us waiting
            raise UsageError(f"{path} is not a plain file")
        text = read_text(path, errors="replace")  # Slurm takes any bytes in a comment
        self._size += len(text)
        if self._size > MAX_IN_ALL_FILES:
            raise UsageError(f"{path}: the files add up to more than the limit of {MAX_IN_ALL_FILES // 2**20} MiB")
        with path.open("rb") as file:
            if file.read(3).startswith(_MARKS):
                self.notes.append(f"the byte order mark of {self.name_of(path)}: Slurm cannot read a file that has one")
        return text

    def name_of(self, path: Path) -> str:
        return str(path.relative_to(self.folder) if path.is_relative_to(self.folder) else path)

    def _included(self, include: Setting, chain: tuple[Path, ...]) -> Path:
        name = include.value
        if "*" in name:
            raise include.error("Slurm does not expand *, and would not start; name each file")
        if "%c" in name and not self._cluster_name:
            raise include.error("%c needs a ClusterName on an earlier line")
        self._includes += 1
        if self._includes > MAX_INCLUDES or len(chain) > MAX_DEPTH:
            raise include.error(f"more than the limit of {MAX_INCLUDES:,} included files, or of {MAX_DEPTH} deep")
        path = self._located(name.replace("%c", self._cluster_name))
        if not os.path.isfile(path):
            raise include.error(f"there is no file {name[:200]}; put it in {self.folder}")
        if path.resolve() in chain:
            raise include.error(f"{self.name_of(path)} includes itself")
        if not path.resolve().is_relative_to(self.folder.resolve()) and os.path.isabs(name):
            self.notes.append(f"the folder alone: {include.where} includes {path}, which was read from this machine")
        return path

    def _located(self, name: str) -> Path:
        if not os.path.isabs(name):
            return self.folder / name
        copy = in_folder(self.folder, name)
        if not (copy and os.path.isfile(name)):
            return copy or Path(name)
        # Both exist. The checkout's stands for the other only if that belongs to an installed configuration.
        installed = Path(name).parents[len(copy.relative_to(self.folder).parts) - 1] / "slurm.conf"
        return copy if installed.exists() else Path(name)


def _joined_lines(text: str) -> Iterator[tuple[str, list[int], int]]:
    """Without comments and escapes. With each come the offsets at which its lines start, and the first one's number."""
    parts: list[str] = []
    starts = [0]
    for number, raw in enumerate([*text.split("\n"), ""], 1):
        code = _BEFORE_A_COMMENT.match(raw)[0]  # type: ignore[index]  # it matches any text
        trimmed = code.rstrip(_BLANK)
        goes_on = (len(trimmed) - len(trimmed.rstrip("\\"))) % 2
        parts.append(re.sub(r"\\(.)", r"\1", trimmed[:-1] if goes_on else code))
        if goes_on:
            starts.append(starts[-1] + len(parts[-1]))
        else:
            yield "".join(parts), starts, number - len(parts) + 1
            parts, starts = [], [0]


def _settings(code: str, file: str, starts: list[int], first: int) -> list[Setting]:
    def line_at(offset: int) -> int:
        return first + bisect.bisect_right(starts, offset) - 1

    settings, end = [], 0
    while (pair := _PAIR.match(code, end)) and not _PASTED.search(pair[3] or ""):
        settings.append(Setting(pair[1], pair[3] or pair[2], file, line_at(pair.start(1))))
        end = pair.end()
    if rest := code[end:].lstrip(_BLANK):
        after = f" after {settings[-1].key}" if settings else ""
        hint = "; it has a no-break space, or a typographic quote or dash" if _PASTED.search(rest) else ""
        if re.search(r"\{[{%]|<%", code):
            hint = "; this looks like a template, so give the file that it makes"
        raise UsageError(f"{file} line {line_at(len(code) - len(rest))}: expected Key=Value{after}{hint}")
    return settings
