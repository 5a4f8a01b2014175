"""Reads what the probe and the job's script printed. Site plugins print in between, so only marked lines count."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from dataclasses import dataclass
from importlib import resources

from grescheck.model.evidence import Task

MARK = "@grescheck"
DONE = f"{MARK} done"
# The probe travels in a variable, which needs no shared file system and keeps job records short.
RUN_PROBE = ("/bin/sh", "-c", 'eval "$GRESCHECK_PROBE"')

_TASK_LINE = re.compile(rf"{MARK} task (\S*:\d+) (\w+) ?(.*)")
_SECTION = re.compile(rf"{MARK} begin (\w+) (\d+)\r?\n(.*?){MARK} exit (\d+)", re.DOTALL)


@dataclass(frozen=True)
class Section:
    """The output of one command in a job's script."""

    kind: str  # script, own or step
    number: int
    status: int
    text: str


@functools.cache
def source() -> str:
    text = resources.files(__package__).joinpath("probe.sh").read_text(encoding="utf-8")
    return re.sub(r"(?m)^\s*#.*\n", "", text)


def read_tasks(output: str) -> tuple[Task, ...]:
    """The tasks that reported to the end, by rank."""
    said: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for line in output.split("\n"):
        if match := _TASK_LINE.search(line):
            said[match[1]][match[2]].append(match[3].rstrip("\r"))
    tasks = [_task(facts) for facts in said.values() if "end" in facts]
    return tuple(sorted(tasks, key=lambda task: task.rank))


def all_tasks_reported(output: str) -> bool:
    ended = len(re.findall(rf"{MARK} task \S+ end ", output))
    expected = re.search(r" var SLURM_STEP_NUM_TASKS=(\d+)", output)
    # After an error some may never report.
    return ended > 0 and (not expected or ended >= int(expected[1]) or "srun: error:" in output)


def job_id_in(output: str) -> int | None:
    match = re.search(rf"{MARK} task \S+ var SLURM_JOB_ID=(\d+)\s", output)
    return int(match[1]) if match else None


def sections(output: str) -> list[Section]:
    return [Section(kind, int(number), int(status), text) for kind, number, text, status in _SECTION.findall(output)]


def messages_in(output: str) -> str:
    """What the launcher and the site's plugins printed."""
    lines = (line.partition(MARK)[0].rstrip() for line in output.split("\n"))
    return "\n".join(filter(None, lines))


def _task(facts: dict[str, list[str]]) -> Task:
    return Task(
        variables={name: value for name, _, value in (entry.partition("=") for entry in facts["var"])},
        device_files=tuple(sorted(facts["open"] + facts["denied"])),
        opened=tuple(sorted(facts["open"])),
        memory_limits=tuple(int(limit) if limit.isdigit() else 2**63 for limit in facts["limit"]),
        listed_gpus=_listed(facts["tool"], facts["listed"]),
        payload_status=int(facts["payload"][0]) if facts["payload"] else None,
        log=tuple(facts["log"]),
        listing=tuple(facts["tool"] + facts["listed"]),
    )


def _listed(tools: list[str], lines: list[str]) -> int | None:
    """A GPU that is cut into MIG slices counts as its slices."""
    if not tools:
        return None
    if not any(tool.startswith("0 ") for tool in tools):
        return -1
    kinds = "".join(
        "m" if re.match(r"\s+MIG ", line) else "g" for line in lines if re.match(r"GPU \d+:|\s+MIG |card\d+,", line)
    )
    return len(kinds.replace("gm", "m"))
