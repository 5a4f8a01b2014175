"""The nodes that the report's map shows."""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple

from grescheck.model.gpu import Proof, SweptGpu
from grescheck.results.gpu_rows import GpuRow, GpuVerdict, rows_by_node
from grescheck.results.record import NodeCoverage, Run
from grescheck.results.text import crowd_of_busy_nodes, decisive_findings, is_node_name

_BY_LEVEL = {
    None: "",
    Proof.BOOKED: "undecided",
    Proof.SEEN: "seen",
    Proof.OPENED: "opened",
    Proof.PAYLOAD_PASSED: "payload",
}


class Tile(NamedTuple):
    node: NodeCoverage
    is_gap: bool  # the sweep was to prove all of its GPUs, and did not
    failures: int  # how many checks failed on it
    gpus: list[GpuRow]

    @property
    def has_changed(self) -> bool:
        return any(row.fate for row in self.gpus)


def tiles(run: Run) -> list[Tile]:
    """The swept nodes, and those on which a check failed. Without a sweep, the latter stand among all GPU nodes."""
    failures = Counter(
        name
        for result in run.results
        for name in {finding.node for finding in decisive_findings(result)}
        if is_node_name(name)
    )
    swept = {node.name: node for node in run.coverage}
    gpus = {node.name: node.gpu_count for node in run.cluster.nodes if node.gpu_count} if run.cluster else {}
    rows, busy = rows_by_node(run), crowd_of_busy_nodes(run)
    shown = {*(rows or (gpus if failures else ())), *failures}
    return [
        Tile(
            swept.get(name) or NodeCoverage(name=name, gpus=gpus.get(name, 0)),
            name in swept and not swept[name].is_complete and name not in busy,
            failures[name],
            rows[name] if name in rows else _untested(name, gpus.get(name, 0)),
        )
        for name in sorted(shown, key=natural_order)
    ]


def square_style(row: GpuRow) -> str:
    """The classes of a GPU's square; see page.html."""
    if row.verdict is GpuVerdict.PROVEN_EARLIER:
        style = "earlier"
    elif row.verdict is GpuVerdict.PROVEN:
        style = _BY_LEVEL[row.level]
    else:
        style = "untested" if row.verdict is GpuVerdict.NOT_TESTED else row.verdict.value
    return f"{style} changed".strip() if row.fate and row.verdict is not GpuVerdict.LOST else style


def square_title(row: GpuRow) -> str:
    gpu = row.gpu
    name = gpu.node if gpu.index is None else f"{gpu.node} GPU {gpu.index}"
    where = f"sockets: {sockets(gpu)}" if sockets(gpu) else ""
    return "\n".join(filter(None, (f"{name}: {state(row)}", gpu.uuid, gpu.pci, gpu.model, where)))


def state(row: GpuRow) -> str:
    """Such as `proven, opened` or `failed, seen, replaced`."""
    words = ", ".join(dict.fromkeys(word.value for word in (row.verdict, row.level, row.fate) if word))
    return f"{words}, {row.proven_on}" if row.proven_on else words


def sockets(gpu: SweptGpu) -> str:
    paired = "" if gpu.paired_socket is None else f"paired with {gpu.paired_socket}"
    local = f"local to {','.join(map(str, gpu.local_sockets))}" if gpu.local_sockets else ""
    return ", ".join(filter(None, (paired, local)))


def _untested(node: str, gpus: int) -> list[GpuRow]:
    return [GpuRow(SweptGpu(node=node, index=index), GpuVerdict.NOT_TESTED) for index in range(gpus)]


def natural_order(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)
