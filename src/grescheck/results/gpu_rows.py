"""All that a run knows about each GPU, for the report's map and for gpus.csv."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from grescheck.model.gpu import Proof, SweptGpu
from grescheck.model.identities import normal_address, uuid_key
from grescheck.model.states import TextEnum
from grescheck.results import gpu_changes
from grescheck.results.record import SWEEP_FILE, Finding, GpuChange, NodeCoverage, Run
from grescheck.rules.identity import CODES, Fate
from grescheck.rules.registry import OWN_ASSERTION

_FATES = {code.value: fate for fate, code in CODES.items()}


class GpuVerdict(TextEnum):
    PROVEN = "proven"
    PROVEN_EARLIER = "proven earlier"  # within --proven-within; other jobs hold it now
    FAILED = "failed"
    UNDECIDED = "undecided"  # it was allocated, and the evidence could not tell
    NOT_TESTED = "not tested"
    LOST = "lost"


class GpuRow(NamedTuple):
    gpu: SweptGpu  # a lost one has no index
    verdict: GpuVerdict
    level: Proof | None = None  # None where the record has no details of it
    fate: Fate | None = None  # against the site file or the baseline
    problem: str = ""
    proven_on: str = ""  # the date, if an earlier run proved it

    @property
    def needs_attention(self) -> bool:
        return self.verdict is GpuVerdict.FAILED or self.fate is not None


def rows_by_node(run: Run) -> dict[str, list[GpuRow]]:
    """The swept nodes, and any other that has lost GPUs since the baseline."""
    findings, changes = defaultdict(list), defaultdict(list)
    for result in run.results:
        for each in result.findings:
            if result.id.startswith(SWEEP_FILE) or (each.rule == OWN_ASSERTION and each.subject.isdecimal()):
                findings[each.node].append(each)
    for change in run.gpu_changes or ():
        changes[change.node].append(change)
    nodes = {node.name: node for node in run.coverage}
    nodes.update({name: NodeCoverage(name=name, gpus=0) for name in changes if name not in nodes})
    offered = gpu_changes.offered(run, nodes)
    return {
        name: _rows(node, offered.get(name, node.gpus), findings[name], changes[name]) for name, node in nodes.items()
    }


def _rows(node: NodeCoverage, offered: int, findings: Sequence[Finding], changes: Sequence[GpuChange]) -> list[GpuRow]:
    details = {gpu.index: gpu for gpu in node.details if gpu.index is not None}
    lost = _lost(node.name, findings, changes)
    # A site file's count includes the lost GPUs, which have rows of their own.
    count = min(node.gpus, max(offered, node.gpus - len(lost)))
    rows, earlier = [], {each.gpu.index: each for each in node.earlier}
    for index in sorted({*range(count), *details, *node.proven, *node.failed}):
        if proof := earlier.get(index):
            level, date = None if proof.gpu.proof is Proof.BOOKED else proof.gpu.proof, proof.started[:10]
            why_not = f"other jobs hold it; last proven on {date}"
            rows.append(GpuRow(proof.gpu, GpuVerdict.PROVEN_EARLIER, level, None, why_not, date))
            continue
        own = [each for each in findings if each.rule == OWN_ASSERTION and each.subject == str(index)]
        changed = [each for each in changes if each.new and each.new.index == index]
        fates = [*(_FATES[each.code] for each in own if each.code in _FATES), *(each.kind for each in changed)]
        verdict = _verdict(node, index, index in details)
        if verdict is GpuVerdict.FAILED and not own:
            own = [each for each in findings if not (each.subject.isdecimal() or each.code in _FATES)]
        why = [*map(_finding_in_words, own)] or ([] if verdict is GpuVerdict.PROVEN else [node.note])
        problem = ". ".join(filter(None, dict.fromkeys([*why, *map(_change_in_words, changed)])))
        gpu = details.get(index)
        blank = SweptGpu(node=node.name, index=index)
        rows.append(GpuRow(gpu or blank, verdict, gpu.proof if gpu else None, next(iter(fates), None), problem))
    return rows + lost


def _verdict(node: NodeCoverage, index: int, was_allocated: bool) -> GpuVerdict:
    if index in node.failed:
        return GpuVerdict.FAILED
    if index in node.proven:
        return GpuVerdict.PROVEN
    return GpuVerdict.UNDECIDED if was_allocated else GpuVerdict.NOT_TESTED


def _lost(node: str, findings: Sequence[Finding], changes: Sequence[GpuChange]) -> list[GpuRow]:
    """The site file and the baseline may miss the same GPU."""
    gone = list(_lost_since_the_baseline(node, changes))
    known = {uuid_key(name) for gpu, _ in gone for name in (gpu.uuid, gpu.pci) if name}
    for each in findings:
        if _FATES.get(each.code) is Fate.LOST and uuid_key(each.subject) not in known:
            pci = normal_address(each.subject)
            gone.append((SweptGpu(node=node, pci=pci, uuid=None if pci else each.subject), _finding_in_words(each)))
    return [GpuRow(gpu, GpuVerdict.LOST, None, Fate.LOST, problem) for gpu, problem in gone]


def _lost_since_the_baseline(node: str, changes: Sequence[GpuChange]) -> Iterator[tuple[SweptGpu, str]]:
    for change in (change for change in changes if change.kind is Fate.LOST):
        old = change.old
        gpu = SweptGpu(node=node, uuid=old.uuid, pci=old.pci, model=old.model) if old else SweptGpu(node=node)
        yield from [(gpu, _change_in_words(change))] * change.number


def _finding_in_words(finding: Finding) -> str:
    excuse = f" (known as {finding.excused_by})" if finding.excused_by else ""
    return f"Expected {finding.expected}; got {finding.actual}{excuse}"


def _change_in_words(change: GpuChange) -> str:
    return f"Against the baseline: {gpu_changes.in_words(change)}"
