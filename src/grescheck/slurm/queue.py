"""Reads the queue, and watches all of a run's jobs on one cluster with one query."""

from __future__ import annotations

import functools
import re
import secrets
import threading
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from grescheck.errors import NotUnderstood
from grescheck.model import hostlist
from grescheck.model.snapshot import Listing
from grescheck.model.states import JobState
from grescheck.slurm import messages
from grescheck.slurm.client import Client, user_name
from grescheck.slurm.fields import understanding

_MARK = "@job"
_LINE = re.compile(rf"{_MARK}\|(\d+)\|(\w+)\|<([^\s|]*)>\|<([^\s|]*)>\|<(.*)>(?:\|(\d+))?")
_LISTING = re.compile(rf"{_MARK}\|(\d+)\|(\w+)\|<(\S*)>")


@dataclass(frozen=True)
class Entry:
    job_id: int
    name: str
    state: JobState
    reason: str
    nodes: tuple[str, ...]

    @property
    def is_active(self) -> bool:
        """Whether scancel has anything to do."""
        return not self.state.is_over and self.state is not JobState.COMPLETING


def my_jobs(client: Client, *filters: str) -> list[Entry]:
    """The user's jobs that pass squeue's filters."""
    edge = secrets.token_hex(6)  # a job's name can imitate any other end of a column
    columns = f"--format={edge}%A|%T|<%N>{edge}%j{edge}%r{edge}%Q{edge}"
    text = client.output("squeue", "--all", "--noheader", columns, f"--user={user_name()}", *filters)
    lines = [
        f"{_MARK}|{listing}|<{name}>|<{' '.join(reason.split())}>|{priority}"
        for listing, name, reason, priority in re.findall(f"{edge}(.*?)" * 4 + edge, text, re.DOTALL)
        if not re.search(r"[\s|<>]", name)
    ]
    return [entry for line in lines if (entry := parse_entry(line))]


def parse_entry(line: str) -> Entry | None:
    """None for a job with a name that none of ours has."""
    match = _LINE.fullmatch(line)
    if not match:
        if "<grescheck-" in line and " " not in line.partition("<grescheck-")[2].partition(">")[0]:
            raise NotUnderstood("squeue's output", line)
        return None
    with understanding("squeue's output", line):
        job_id, state, nodes, name, reason, priority = match.groups()
        # Slurm holds a job that it cannot place. While one of its nodes is completing, it then overwrites that reason.
        if priority == "0" and state == JobState.PENDING and messages.NO_RESOURCES.search(reason):
            reason = "JobHeldAdmin"
        return Entry(int(job_id), name, JobState(state), reason, _nodes(nodes))


def all_jobs(client: Client, on_nodes: Collection[str] = ()) -> tuple[Listing, ...]:
    """Of every user, ended or not, as far as the controller remembers and shows them. No column is free text."""
    where = [f"--nodelist={hostlist.fold(on_nodes)}"] if on_nodes else []
    return tuple(map(parse_listing, _job_lines(client, "%A|%T|<%N>", "--local", "--states=all", *where)))


def job_count(client: Client) -> int:
    """The visible jobs as they count against MaxJobCount: ended ones too, and each element of an array."""
    return len(_job_lines(client, "%A", "--local", "--states=all", "--array"))


@functools.lru_cache(maxsize=65536)  # an audit may read the same queue several times
def parse_listing(line: str) -> Listing:
    if not (match := _LISTING.fullmatch(line)):
        raise NotUnderstood("squeue's output", line)
    with understanding("squeue's output", line):
        return Listing(int(match[1]), JobState(match[2]), _nodes(match[3]))


def _nodes(text: str) -> tuple[str, ...]:
    return hostlist.expand(text.replace("(null)", ""))


def _job_lines(client: Client, columns: str, *filters: str) -> list[str]:
    """A line for each job, marked to tell it from whatever else is printed."""
    text = client.output("squeue", "--all", "--noheader", f"--format={_MARK}|{columns}", *filters)
    return [line for line in text.splitlines() if line.startswith(_MARK)]


def step_count(client: Client, job_ids: Iterable[int]) -> int:
    """How many of these jobs have a step of their own."""
    ids = ",".join(map(str, job_ids))
    text = client.output("squeue", "--all", "--noheader", "--steps", f"--jobs={ids}", "--format=%i")
    return len(re.findall(r"^[\d+_]+\.\d", text, re.MULTILINE))


class Queue:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._lock = threading.Lock()
        self._names: set[str] = set()
        self._taken = float("-inf")
        self._entries: list[Entry] = []

    def watch(self, name: str) -> None:
        self._names.add(name)

    def forget(self, name: str) -> None:
        self._names.discard(name)

    def entries(self, name: str, since: float) -> list[Entry]:
        """A watched job's components or elements, as they were at that monotonic time or later."""
        with self._lock:
            if self._taken < since:
                started, names = time.monotonic(), ",".join(sorted(self._names.copy()))
                self._entries = my_jobs(self._client, "--states=all", f"--name={names}")
                self._taken = started
            return [entry for entry in self._entries if entry.name == name]
