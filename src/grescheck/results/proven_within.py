"""--proven-within: what the earlier runs in the results folder proved of the GPUs that other jobs hold now."""

from __future__ import annotations

import datetime
import hashlib
import math
from collections import defaultdict
from pathlib import Path

from msgspec.structs import replace

from grescheck.model.cluster import Cluster
from grescheck.model.duration import parse_duration
from grescheck.model.gres import GPU, parse_gres
from grescheck.model.plural import counted
from grescheck.model.site import Site
from grescheck.results.gpu_rows import GpuVerdict
from grescheck.results.history import read_history
from grescheck.results.proofs import CLOCK_SLACK, Proofs, Standing
from grescheck.results.record import EarlierProof, NodeCoverage, Result, Run, Verdict
from grescheck.results.text import FAILED_EARLIER
from grescheck.rules.identity import declared_differences, unverified
from grescheck.rules.wording import listed

OPTION = "--proven-within"
_FOR_THE_ORDER = datetime.timedelta(days=60)  # proofs that expired longer ago than this count as never made
_MOST_NOTES = 5


def payload_digest(command: str) -> str:
    return hashlib.sha256(command.strip().encode(errors="surrogateescape")).hexdigest()[:16]


class ProvenWithin:
    def __init__(self, run: Run, cluster: Cluster, site: Site | None, folder: Path) -> None:
        """`run` is the one that has just begun."""
        self._cluster, self._site, self._within = cluster, None if run.sandbox else site, run.selection[OPTION]
        now = datetime.datetime.now().astimezone()
        self._earliest = now - datetime.timedelta(seconds=parse_duration(self._within))
        history = read_history(folder, changed_since=(self._earliest - _FOR_THE_ORDER).timestamp())
        ours = [
            each
            for each in history.runs
            if each.setup and (each.sandbox, each.setup.name) == (run.sandbox, cluster.name)
        ]
        self._proofs = Proofs(ours, cluster.nodes, now, run.payload_digest or None)
        problems = [*history.problems, *self._proofs.problems]
        problems += [f"{each.file}: it is dated in the future" for each in ours if each.started > now + CLOCK_SLACK]
        self.notes = [f"{OPTION} counts no proof from {problem}" for problem in problems[:_MOST_NOTES]]
        if problems[_MOST_NOTES:]:
            self.notes.append(f"nor from {counted(len(problems) - _MOST_NOTES, 'more file')}; `trend` names them")
        if not any(each.swept for each in ours):
            self.notes.append(f"{folder} has no earlier sweep of this cluster; {OPTION} needs the same --out each time")

    def last_proven(self, name: str) -> float:
        """The time of the oldest proof among the node's free GPUs, for ordering the nodes."""
        node, standings = self._cluster.nodes_by_name.get(name), self._proofs.standings.get(name, {})
        if node is None:
            return -math.inf
        held = {index for item in parse_gres(node.used_gres) if item.name == GPU for index in item.indexes}
        free = (standings.get(index) for index in range(node.gpu_count) if index not in held)
        times = (each.started.timestamp() if each and each.verdict is GpuVerdict.PROVEN else -math.inf for each in free)
        return min(times, default=math.inf)

    def completed(self, node: NodeCoverage, result: Result) -> tuple[NodeCoverage, Result]:
        """For a node on which only other jobs were in the way."""
        tried = {*node.proven, *node.failed, *(gpu.index for gpu in node.details)}
        standings = self._proofs.standings.get(node.name, {})
        has_changed = self._proofs.has_changed(node.name, node.details)
        earlier, lacking = [], defaultdict(list)
        for index in (index for index in range(node.gpus) if index not in tried):
            standing = standings.get(index)
            why = "not proven since another GPU of the node changed" if has_changed else self._objection(standing)
            if standing and not why:
                earlier.append(EarlierProof(started=standing.started.isoformat(), gpu=standing.gpu))
            else:
                lacking[why].append(index)
        node = replace(node, earlier=tuple(earlier))
        if node.is_complete:
            reason = f"every GPU is proven within {self._within}, {len(earlier)} by earlier runs: {result.reason}"
            verdict = Verdict.KNOWN if result.findings else Verdict.PASS
            return replace(node, note=""), replace(result, verdict=verdict, reason=reason, cause="")
        reason = "; ".join([result.reason, *(f"GPU {listed(indexes)} {why}" for why, indexes in lacking.items())])
        return replace(node, note=reason), replace(result, verdict=Verdict.INCONCLUSIVE, reason=reason)

    def _objection(self, standing: Standing | None) -> str:
        if standing and standing.verdict is GpuVerdict.FAILED:
            return f"failed on {standing.started:%Y-%m-%d} {FAILED_EARLIER}"
        if not standing or standing.verdict is not GpuVerdict.PROVEN or standing.started < self._earliest:
            return f"not proven within {self._within}"
        site, gpu = self._site, standing.gpu
        if site and (list(declared_differences(site, gpu.node, [gpu], False)) or unverified(site, gpu.node, [gpu])):
            return "not proven as the site file declares it"
        return ""
