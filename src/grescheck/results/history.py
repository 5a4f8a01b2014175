"""Reads a folder of runs as people keep it, and keeps an outline of each. A year of whole records is too much."""

from __future__ import annotations

import datetime
import functools
import operator
import os
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Optional, TypeVar, Union

import msgspec
from msgspec import Raw, Struct

from grescheck.errors import ExitCode, UsageError
from grescheck.model.cluster import Partition, Settings
from grescheck.model.node import Hardware, Node
from grescheck.results import record
from grescheck.results.record import Excuse, Finding, GpuChange, Verdict

H = TypeVar("H", bound=Hashable)

_DEEPEST = 12  # folders
_EXECUTED = (Verdict.PASS, Verdict.KNOWN, Verdict.FAIL)


class Setup(Struct, frozen=True, cache_hash=True):
    """A cluster, without what changes from minute to minute."""

    name: str
    version: str
    settings: Settings
    partitions: tuple[Partition, ...]
    nodes: tuple[Hardware, ...]


class Outcome(Struct, gc=False):
    """A check's result, without its jobs."""

    id: str
    verdict: Verdict
    findings: tuple[Finding, ...] = ()
    flaky: tuple[Verdict, ...] = ()


@dataclass(eq=False)
class Past:
    """One run."""

    file: Path
    started: datetime.datetime
    seconds: float
    finished: bool
    exit_code: int
    grescheck: str
    sandbox: bool
    selection: dict[str, str]
    setup: Setup | None  # None if the cluster did not answer
    out_of_service: dict[str, str]  # with the reasons
    counts: Counter[Verdict]
    executed: frozenset[str]  # the ids of the checks
    failed: list[Outcome]
    excuses: list[Excuse]
    gpu_changes: list[GpuChange]
    swept: frozenset[str]  # the nodes about whose GPUs it says anything

    @functools.cached_property
    def failed_ids(self) -> frozenset[str]:
        return frozenset(each.id for each in self.failed)

    @functools.cached_property
    def kind(self) -> str:
        return record.kind_of(self.selection)


class History(NamedTuple):
    runs: list[Past]  # the oldest first
    problems: list[str]  # about the files that could not be read


class _Cluster(Struct):
    nodes: Raw
    name: str = ""
    version: str = ""
    settings: Settings = Settings()
    partitions: tuple[Partition, ...] = ()


class _State(Struct, gc=False):
    name: str
    state: str = ""
    reason: str = ""


class Coverage(Struct, gc=False):
    """A NodeCoverage whose details are yet to be read."""

    name: str
    proven: tuple[int, ...] = ()
    failed: tuple[int, ...] = ()
    details: Raw = Raw()


class _Outline(Struct):
    grescheck: str
    started: str
    sandbox: bool
    seconds: float = 0
    finished: bool = False
    exit_code: ExitCode = ExitCode.INTERRUPTED
    selection: dict[str, str] = {}
    cluster: Optional[_Cluster] = None
    results: list[Outcome] = []
    excuses: list[Excuse] = []
    coverage: list[Coverage] = []
    gpu_changes: Union[list[GpuChange], None] = None


def read_history(folder: Path, changed_since: float = 0) -> History:
    """A run counts once, however many links lead to it and however often it was copied."""
    reader = _Reader()
    problems: list[str] = []
    runs: dict[object, Past] = {}
    for file in _candidates(folder, problems):
        try:
            if file.stat().st_mtime >= changed_since:
                run = reader.read(file)
                key = (run.started, run.seconds, run.exit_code, run.setup, run.executed, run.swept)
                runs.setdefault((key, *run.selection.items(), run.failed_ids), run)
        except (UsageError, OSError) as error:
            if file.name.startswith(record.FILE_NAME):  # any other JSON file need not be a run
                problems.append(str(error))
    return History(sorted(runs.values(), key=lambda run: (run.started, run.seconds)), problems)


def _candidates(folder: Path, problems: list[str]) -> Iterator[Path]:
    """Links are followed last, so that a run is known by its own name and not as `latest`."""
    visited: set[str] = set()
    waiting = [(folder, 0)]

    def note(error: OSError) -> None:
        problems.append(f"{error.filename}: {error.strerror}")

    for top, depth in waiting:  # it grows
        for parent, folders, files in os.walk(top, onerror=note):
            real = os.path.realpath(parent)
            if real in visited:
                folders.clear()
                continue
            visited.add(real)
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            links = [path for name in folders if (path := Path(parent, name)).is_symlink() and depth < _DEEPEST]
            # A link to a folder above would lead to everybody's files.
            waiting += [(path, depth + 1) for path in links if path.resolve() not in folder.resolve().parents]
            named = (Path(parent, name) for name in sorted(files) if name.endswith((".json", ".json.gz")))
            yield from (file for file in named if file.is_file() and not file.name.startswith("."))


@dataclass
class _Reader:
    """Most runs have the same cluster and the same checks, so one copy of each is kept."""

    _shared: dict[Any, Any] = field(default_factory=dict)
    _in_service: dict[str, bool] = field(default_factory=dict)

    def read(self, file: Path) -> Past:
        run = record.load_as(_Outline, file)
        try:
            started = datetime.datetime.fromisoformat(run.started.replace("Z", "+00:00"))
            started = started if started.tzinfo else started.astimezone()
            if not (1971 < started.year < 9999 and 0 <= run.seconds < 1e9):
                raise ValueError("its time is impossible")
            setup, out_of_service = self._cluster(run.cluster) if run.cluster else (None, {})
        except (ValueError, OverflowError, msgspec.DecodeError) as error:
            raise UsageError(f"{file}: a damaged run record: {error}") from error
        failed = [each for each in run.results if each.verdict is Verdict.FAIL]
        swept = {node.name for node in run.coverage if node.proven or node.failed or node.details}
        swept.update(filter(None, (record.swept_node(each.id) for each in failed)))
        return Past(
            file=file,
            started=started,
            seconds=run.seconds,
            finished=run.finished,
            exit_code=run.exit_code,
            grescheck=run.grescheck,
            sandbox=run.sandbox,
            selection=run.selection,
            setup=setup,
            out_of_service=out_of_service,
            counts=Counter(map(operator.attrgetter("verdict"), run.results)),
            executed=self._share(frozenset(each.id for each in run.results if each.verdict in _EXECUTED)),
            failed=failed,
            excuses=[self._share(each) for each in run.excuses],
            gpu_changes=run.gpu_changes or [],
            swept=self._share(frozenset(swept)),
        )

    def _cluster(self, cluster: _Cluster) -> tuple[Setup, dict[str, str]]:
        nodes = msgspec.json.decode(cluster.nodes, type=tuple[Hardware, ...])
        states = msgspec.json.decode(cluster.nodes, type=list[_State])
        for state in {each.state for each in states} - self._in_service.keys():
            self._in_service[state] = Node(name="", cores_per_socket=1, memory=1, state=state).in_service
        setup = Setup(cluster.name, cluster.version, cluster.settings, cluster.partitions, nodes)
        out_of_service = {each.name: each.reason or each.state for each in states if not self._in_service[each.state]}
        return self._share(setup), out_of_service

    def _share(self, value: H) -> H:
        shared: H = self._shared.setdefault(value, value)
        return shared
