"""A site's job_submit.lua, which runs where it is, behind `guard.lua`."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from grescheck.sandbox.conf.folder import Folder
from grescheck.sandbox.conf.lines import in_folder

JOB_SUBMIT = "job_submit.lua"
UNSEEN = "lines that test a job's name, array, user or the like"
_MOST_NEIGHBOURS = 200
_TOKEN = re.compile(
    r"""(?P<comment>--\[(=*)\[.*?(?:\]\2\]|\Z)|--[^\n]*)|(?P<text>"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')"""
    r"|\[(=*)\[.*?(?:\]\4\]|\Z)|\w+|\S",
    re.DOTALL,
)
_HELD_BACK = re.compile(
    r"\b(?:os\s*\.\s*(?:execute|remove|rename)|io\s*\.\s*popen)\b|\bio\.open\b.*[\"'][wa]\+?b?[\"']"
)
# The fields in which a probe differs from the job that it stands for. Any batch job has some script.
_NOT_OF_A_PROBE = re.compile(
    r"""\bjob\w*\s*(?:\.|\[\s*["'])(?:name|array_inx|work_dir|environment|dependency|begin_time|requeue|mail_\w+"""
    r"""|std_\w+|user_name|group_id|default_\w+|script(?=["'\]]*\s*[:,)]))\b"""
)


def guarded(folder: Folder) -> str:
    """The text of the twin's own job_submit.lua."""
    place = folder.path.absolute()
    guard = Path(__file__).with_name("guard.lua").read_text(encoding="utf-8")
    return f"local folder, script = {_literal(place)}, {_literal(place / JOB_SUBMIT)}\n{guard}"


def sources(folder: Folder) -> dict[str, str]:
    """The text of the script, and of each file in the folder that it or such a file names."""
    texts: dict[str, str] = {}
    waiting = [folder.path / JOB_SUBMIT]
    while waiting and len(texts) < _MOST_NEIGHBOURS:
        path = waiting.pop()
        name = folder.reader.name_of(path)
        if name in texts or not (path.is_file() and os.access(path, os.R_OK)):
            continue
        texts[name] = folder.reader.text(path)
        for token in _TOKEN.finditer(texts[name]) if path.suffix == ".lua" else ():
            if re.fullmatch(r"/?[\w-][\w./-]{0,200}", word := (token["text"] or "")[1:-1]):
                module = word.replace(".", "/")
                found = [in_folder(folder.path, each) for each in (word, f"{module}.lua", f"{module}/init.lua")]
                if not module.startswith("/"):  # package.path may name a folder below
                    found += [
                        each for below in ("*", "*/*") for each in sorted(folder.path.glob(f"{below}/{module}.lua"))
                    ]
                waiting += [each for each in found if each and each.suffix not in (".conf", ".key")]
    return texts


def held_back(texts: dict[str, str]) -> list[str]:
    """Where the scripts would start a program or change a file."""
    return [place for place, line in _code(texts) if _HELD_BACK.search(line)]


def unseen(texts: dict[str, str]) -> dict[str, str]:
    """The lines that would treat a user's job otherwise than a probe, by their places."""
    return {place: line for place, line in _code(texts) if _NOT_OF_A_PROBE.search(line.partition("slurm.log_")[0])}


def _code(texts: dict[str, str]) -> Iterator[tuple[str, str]]:
    for name in (name for name in texts if name.endswith(".lua")):
        for number, line in enumerate(_TOKEN.sub(_unless_a_comment, texts[name]).split("\n"), 1):
            yield f"{name} line {number}", line[:1000]


def digest(text: str) -> str:
    """The same for scripts that differ only in comments and spacing."""
    code = [token[0] for token in _TOKEN.finditer(text) if not token["comment"]]
    return hashlib.sha256("\n".join(code).encode()).hexdigest()[:8]


def _unless_a_comment(token: re.Match[str]) -> str:
    return "\n" * token[0].count("\n") if token["comment"] else token[0]


def _literal(path: Path) -> str:
    return '"' + "".join(f"\\{byte:03}" for byte in os.fsencode(path)) + '"'
