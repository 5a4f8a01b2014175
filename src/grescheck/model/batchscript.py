"""Reads the directives of a batch script as sbatch does."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from grescheck.errors import UsageError
from grescheck.model.release import Release

_DIRECTIVE = re.compile(r"#(SBATCH|SLURM)(\s*(?:hetjob|packjob)(?!\S))?(?P<options>.*)", re.IGNORECASE | re.ASCII)
_OF_OTHER_SYSTEMS = ("#BSUB", "#PBS")  # sbatch obeys only the first of these that a script has
_OTHER_SYSTEMS_END = 100  # after this many lines that are no comments
_SPACE_CAN_BE_ESCAPED = Release(24, 5)
_QUOTED = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""


class Mistake(UsageError):
    """In a user's script. It says nothing about the cluster."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}" if line else problem)
        self.line, self.problem = line, problem


class Word(NamedTuple):
    text: str
    line: int


@dataclass
class Header:
    components: list[list[Word]] = field(default_factory=lambda: [[]])
    foreign_lines: dict[int, str] = field(default_factory=dict)  # the #PBS or #BSUB lines, by number
    notes: list[str] = field(default_factory=list)  # on lines that sbatch does not read as they seem


def has_directives(script: str) -> bool:
    return bool(re.search(r"^[ \t]*#+ ?SBATCH|^#(SLURM|PBS|BSUB)\s", script, re.MULTILINE))


def read_header(script: str, release: Release) -> Header:
    if not script.startswith("#!"):
        raise Mistake(1, "sbatch refuses a script whose first line does not start with #!")
    if "\0" in script:
        raise Mistake(script.count("\n", 0, script.index("\0")) + 1, "sbatch refuses a script with a NUL character")
    lines = dict(enumerate(script.split("\n"), 1))
    header, first_command = Header(foreign_lines=_foreign_lines(lines)), 0
    for number, line in lines.items():
        if line.startswith(("#SBATCH", "#SLURM")) and not first_command:
            match = _DIRECTIVE.match(line)
            assert match
            if match[2]:
                header.components.append([])
            if match[1] == "SLURM":
                header.notes.append(f"line {number}: sbatch reads #SLURM as #SBATCH, and prints an error about it")
            header.components[-1] += (Word(text, number) for text in _words(match["options"], number, release))
        elif re.match(r"\s*# ?SBATCH\s+-", line, re.IGNORECASE):
            why = "it follows the first command" if first_command else "it does not start with exactly #SBATCH"
            header.notes.append(f"line {number}: sbatch ignores {line.strip()}, because {why}")
        elif re.match(r"\s*[^#\s]", line, re.ASCII):
            first_command = first_command or number
    return header


def _words(text: str, line: int, release: Release) -> Iterator[str]:
    """Unlike a shell, sbatch takes any # for a comment, drops a last backslash, and stops at an empty word."""
    escape = r"\\[\S ]?" if release >= _SPACE_CAN_BE_ESCAPED else r"\\\S?"
    word = re.compile(rf"""\s*((?:{_QUOTED}|{escape}|[^\s"'#\\])*)""", re.ASCII)
    position = 0
    while match := word.match(text, position):
        if match[1].startswith(":"):
            raise Mistake(line, "sbatch refuses a : in a directive; start a further component with #SBATCH hetjob")
        if text[match.end() :].startswith(("'", '"')):
            raise Mistake(line, f"a {text[match.end()]} is not closed")
        if not (plain := re.sub(rf"{_QUOTED}|\\.?", _unquoted, match[1])):
            return
        position = match.end()
        yield plain


def _unquoted(piece: re.Match[str]) -> str:
    return re.sub(r"\\(.?)", r"\1", piece[0] if piece[0].startswith("\\") else piece[0][1:-1])


def _foreign_lines(lines: dict[int, str]) -> dict[int, str]:
    others = [number for number, line in lines.items() if not line.startswith("#")]
    end = others[_OTHER_SYSTEMS_END] if len(others) > _OTHER_SYSTEMS_END else len(lines)
    for start in _OF_OTHER_SYSTEMS:
        if found := {number: line for number, line in lines.items() if number <= end and line.startswith(start)}:
            return found
    return {}
