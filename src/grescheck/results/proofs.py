"""When each GPU was last proven, by the runs of one cluster. The latest word on a GPU counts."""

from __future__ import annotations

import datetime
import functools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Optional, Union

import msgspec
from msgspec import Struct

from grescheck.errors import UsageError
from grescheck.model.gpu import Gpu, SweptGpu
from grescheck.model.identities import uuid_key
from grescheck.model.node import Hardware
from grescheck.results import record
from grescheck.results.gpu_rows import GpuVerdict
from grescheck.results.history import Coverage, Past, Setup

CLOCK_SLACK = datetime.timedelta(minutes=1)  # between the hosts that write the runs


class Standing(NamedTuple):
    verdict: GpuVerdict  # lost, if a later run found it at another place
    started: datetime.datetime  # the run that says so
    gpu: SweptGpu


class _Sweep(Struct):
    coverage: list[Coverage] = []
    payload_digest: Union[str, None] = None


class Proofs:
    """Reads the runs from the latest backwards, and only until every GPU has a standing."""

    def __init__(
        self, runs: Sequence[Past], nodes: Iterable[Hardware], now: datetime.datetime, payload: Optional[str] = None
    ) -> None:
        """`nodes` are today's. With `payload`, which is a digest, only a run with that one proves a GPU."""
        self._nodes, self._payload = {node.name: node for node in nodes if node.gpu_count}, payload
        self.standings: dict[str, dict[int, Standing]] = {name: {} for name in self._nodes}
        self.problems: list[str] = []
        self._open = set(self._nodes)  # those on which an older run could still say something
        self._latest: dict[str, dict[Optional[int], SweptGpu]] = {name: {} for name in self._nodes}
        self._places: dict[str, tuple[str, Optional[int]]] = {}  # where each UUID was last seen
        self._load = functools.lru_cache(maxsize=2)(self._read)
        self._rebuilt = functools.cache(self._with_other_gpus)
        # Runs can overlap, so a failure counts from its run's end, and a proof from its run's start.
        # Times are stored to the second, and the next run may start within the last one.
        events = [(run.started + datetime.timedelta(seconds=max(0, run.seconds - 1)), True, run) for run in runs]
        events += [(run.started, False, run) for run in runs if run.started <= now + CLOCK_SLACK]
        for _, is_end, run in sorted(events, key=lambda event: event[:2], reverse=True):
            if not is_end and run.setup:
                self._open -= self._rebuilt(run.setup)
            if not self._open.isdisjoint(run.swept) and (sweep := self._load(run.file)):
                self._note_failures(run, sweep) if is_end else self._note_proofs(run, sweep)

    def has_changed(self, node: str, gpus: Iterable[SweptGpu]) -> bool:
        """Whether one of these is another GPU than the later runs found at its index.

        The node has then been opened or renumbered, so no older proof of its other GPUs holds either.
        """
        latest = self._latest.get(node, {})
        return any(gpu.index in latest and _differ(gpu, latest[gpu.index]) for gpu in gpus)

    def _note_failures(self, run: Past, sweep: _Sweep) -> None:
        failed_nodes = {record.swept_node(each.id) for each in run.failed}
        for node in (node for node in sweep.coverage if node.name in self._open):
            every = range(self._nodes[node.name].gpu_count)
            for index in node.failed or (every if node.name in failed_nodes else ()):
                self._settle(GpuVerdict.FAILED, run, SweptGpu(node=node.name, index=index))

    def _note_proofs(self, run: Past, sweep: _Sweep) -> None:
        counts = self._payload in (None, sweep.payload_digest)
        for node in [node for node in sweep.coverage if node.name in self._open]:
            details = self._details(run, node)
            if details is None or self.has_changed(node.name, details):
                self._open.discard(node.name)
                continue
            by_index = {gpu.index: gpu for gpu in details}
            for index in {*by_index, *node.proven}:
                gpu = by_index.get(index) or SweptGpu(node=node.name, index=index)
                if gpu.uuid or gpu.pci:
                    self._latest[node.name].setdefault(index, gpu)
                place = (node.name, index)
                if gpu.uuid and self._places.setdefault(uuid_key(gpu.uuid), place) != place:
                    self._settle(GpuVerdict.LOST, run, gpu)
                elif index not in node.proven:
                    self._settle(GpuVerdict.UNDECIDED, run, gpu)
                elif counts:
                    self._settle(GpuVerdict.PROVEN, run, gpu)
            if len(self.standings[node.name]) == self._nodes[node.name].gpu_count:
                self._open.discard(node.name)

    def _settle(self, verdict: GpuVerdict, run: Past, gpu: SweptGpu) -> None:
        standings = self.standings[gpu.node]
        if gpu.index is not None and gpu.index not in standings and 0 <= gpu.index < self._nodes[gpu.node].gpu_count:
            standings[gpu.index] = Standing(verdict, run.started, gpu)

    def _with_other_gpus(self, then: Setup) -> set[str]:
        """The nodes whose GPUs were of another number or type. Their indexes meant other GPUs."""
        return {
            node.name
            for node in then.nodes
            if (now := self._nodes.get(node.name)) and node.gres != now.gres and _kinds(node) != _kinds(now)
        }

    def _details(self, run: Past, node: Coverage) -> list[SweptGpu] | None:
        try:
            return msgspec.json.decode(node.details, type=list[SweptGpu]) if node.details else []
        except msgspec.DecodeError as error:
            self.problems.append(f"{run.file}: a damaged run record: {error}")
            return None

    def _read(self, file: Path) -> _Sweep | None:
        try:
            return record.load_as(_Sweep, file)
        except UsageError as error:  # it has moved since, and may have had a failure
            self.problems.append(str(error))
            self._open.clear()
            return None


def _kinds(node: Hardware) -> list[tuple[str | None, int]]:
    return [(item.type, item.count) for item in node.gpus]


def _differ(one: Gpu, other: Gpu) -> bool:
    if one.uuid and other.uuid and uuid_key(one.uuid) != uuid_key(other.uuid):
        return True
    return bool(one.pci and other.pci and one.pci != other.pci)
