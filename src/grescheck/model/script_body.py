"""Finds the srun lines in the body of a batch script. The body is parsed, and never run."""

from __future__ import annotations

import functools
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from grescheck.model.option_names import WITHHELD_FROM_STEPS, BadOption, Getopt, Option

MOST_STEPS = 16
_SHELL = re.compile(r"#!.*\b(ba|da|k|z)?sh\b")
_SRUN = re.compile(r"(?<![\w.-])srun(?![\w./-])")
_WRAPPERS = ("time", "exec", "command", "nohup", "env")  # they run the command that follows them
_OWN_LAUNCHERS = ("mpirun", "mpiexec", "mpiexec.hydra", "mpiexec.mpich", "horovodrun")
_PRINTING = ("echo", "printf")
_CHOOSES_GPUS = re.compile(r"(CUDA|ROCR|HIP)_VISIBLE_DEVICES|ZE_AFFINITY_MASK|GPU_DEVICE_ORDINAL")
_STEERS_SRUN = re.compile(
    r"S(RUN|LURM)_((JOB_)?(NUM_)?NODES|NNODES|NPROCS|(NTASKS|CPUS_PER|GPU|GRES|TRES|MEM_PER|THREADS_PER)\w*"
    r"|EXACT|WHOLE|EXCLUSIVE|OVERLAP|OVERCOMMIT|HINT|DISTRIBUTION|HOSTFILE|JOB_?ID)"
)
_UNKNOWN = "\0"  # stands for what only a running shell could tell


class SrunLine(NamedTuple):
    line: int
    options: tuple[Option, ...]


@dataclass
class Body:
    steps: list[list[SrunLine]] = field(default_factory=list)  # those of one group run at the same time
    unjudged: dict[int, str] = field(default_factory=dict)  # why, by line
    has_unjudged_steps: bool = False


def read_body(script: str, getopt: Getopt) -> Body:
    reader = _Reader(getopt)
    if _SHELL.match(script):
        reader.read(_parser().parse(script.encode()).root_node)
    for number, line in enumerate(script.split("\n"), 1):
        if _SRUN.search(line.partition("#")[0]) and number not in reader.lines_read:
            reader.give_up(number, "srun is not a plain shell command here")
    return reader.body


@functools.cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))


class _Reader:
    def __init__(self, getopt: Getopt) -> None:
        self.body, self._getopt = Body(), getopt
        self.lines_read: set[int] = set()
        self._steered = ""  # why the srun lines from here on get options that they do not show
        self._in_background = False  # whether the last group of steps is still running

    def read(self, root: Node) -> None:
        for node in _walk(root):
            if node.type == "command":
                self._read_command(node)
            elif node.type == "variable_name" and _is_changed(node):
                self._read_variable(node)

    def give_up(self, line: int, why: str) -> None:
        self.body.unjudged.setdefault(line, why)
        self.body.has_unjudged_steps = True

    def _read_variable(self, node: Node) -> None:
        name, line = _text(node), node.start_point.row + 1
        if _CHOOSES_GPUS.fullmatch(name):
            self.body.unjudged[line] = f"it changes {name}, so a program may see other GPUs than those shown"
        elif _STEERS_SRUN.fullmatch(name) and not _is_for_one_command(node):
            self._steered = f"line {line} changes {name}, which srun reads"

    def _read_command(self, node: Node) -> None:
        parts = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
        words, line = [_literal(part) for part in parts], node.start_point.row + 1
        variables = [_text(child).partition("=")[0] for child in node.children if child.type == "variable_assignment"]
        while words and (words[0].rpartition("/")[2] in _WRAPPERS or re.match(r"\w+=", words[0])):
            variables.append(words.pop(0).partition("=")[0])
        program = words[0].rpartition("/")[2] if words else ""
        if program in ("srun", *_PRINTING):
            self.lines_read.update(range(line, node.end_point.row + 2))
        if program == "wait":
            self._in_background = False
        elif program in _OWN_LAUNCHERS:
            self.body.unjudged[line] = f"{program} starts its tasks in its own way"
        elif program == "srun" and (steering := [name for name in variables if _STEERS_SRUN.fullmatch(name)]):
            self.give_up(line, f"it sets {steering[0]}, which srun reads")
        elif program == "srun":
            self._read_srun(words[1:], line, _runs_in_background(node))

    def _read_srun(self, words: list[str], line: int, in_background: bool) -> None:
        try:
            options, end = self._getopt.leading_options(words)
        except BadOption as error:
            return self.give_up(line, str(error).replace(_UNKNOWN, "..."))
        if why := self._steered or self._why_not(options, words[end:]):
            return self.give_up(line, why)
        if sum(map(len, self.body.steps)) == MOST_STEPS:
            return self.give_up(line, f"only a script's first {MOST_STEPS} steps are judged")
        if not self._in_background:
            self.body.steps.append([])
        self.body.steps[-1].append(SrunLine(line, tuple(options)))
        self._in_background = in_background
        return None

    def _why_not(self, options: list[Option], command: list[str]) -> str:
        for option in options:
            if _UNKNOWN in str(option) and (option.name not in WITHHELD_FROM_STEPS or option.name == "jobid"):
                return "its options have variables"
            if not self._getopt.has(option.name):
                return f"srun has no option --{option.name}, unless a plugin adds it"
            if option.name in ("jobid", "no-allocate", "test-only", "help", "usage", "version"):
                return f"with --{option.name} it starts no step of this job"
        if not command:
            return "it names no program"
        # $DIR/train is a program, but $ARGS may be further options.
        if command[0].startswith(_UNKNOWN) and "/" not in command[0]:
            return "a variable before its program may hold options"
        return "it is a heterogeneous step" if ":" in command else ""


def _walk(root: Node) -> Iterator[Node]:
    """In the order of the text. A loop, since a script may nest deeper than Python can recurse."""
    stack = [root]
    while stack:
        yield (node := stack.pop())
        stack += reversed(node.children)


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def _literal(word: Node) -> str:
    """As the shell would pass it on, with a mark in place of each expansion."""
    data, start = word.text or b"", word.start_byte
    pieces, position = [], 0
    for node in _walk(word):
        is_open = node.type.endswith(("expansion", "substitution")) or node.type in ("ansi_c_string", "ERROR")
        if is_open and node.start_byte - start >= position:
            pieces += [data[position : node.start_byte - start], _UNKNOWN.encode()]
            position = node.end_byte - start
    try:
        return "".join(shlex.split(b"".join([*pieces, data[position:]]).decode(errors="replace").replace("\\\n", "")))
    except ValueError:
        return _UNKNOWN


def _is_changed(name: Node) -> bool:
    return name.parent is not None and name.parent.type in ("variable_assignment", "unset_command")


def _is_for_one_command(name: Node) -> bool:
    return bool(name.parent and name.parent.parent and name.parent.parent.type == "command")


def _runs_in_background(command: Node) -> bool:
    node: Node | None = command
    while node:
        if node.next_sibling and node.next_sibling.type == "&":
            return True
        node = node.parent
    return False
