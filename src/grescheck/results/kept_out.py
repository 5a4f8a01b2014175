"""Which differences between two runs are only the doing of other people's jobs."""

from __future__ import annotations

import functools

from grescheck.errors import Cause
from grescheck.jobs.others import is_in_use
from grescheck.results.gpu_changes import fallen_proofs, offered
from grescheck.results.record import AFTERMATH_ID, SWEEP_FILE, Result, Run, Verdict, swept_node
from grescheck.results.setups import setup_changes


class KeptOut:
    def __init__(self, old: Run, new: Run) -> None:
        self._old, self._new = old, new
        self._before, self._after = ({node.name: node for node in run.coverage} for run in (old, new))
        self._theirs = {result.id for result in new.results if result.cause == Cause.OTHER_JOBS}
        self._has_no_payload = "--payload" in old.selection and "--payload" not in new.selection

    def explains_lost_coverage(self, old: Result | None, new: Result | None) -> bool:
        if old is None or new is None:
            return False
        if node := swept_node(new.id):
            return self._explains_fewer_proofs(new, node)
        if new.verdict is not Verdict.NOT_APPLICABLE or new.id in self._theirs:
            return new.id in self._theirs
        if new.id.startswith(SWEEP_FILE):  # too few nodes were swept to compare them
            return any(map(swept_node, self._theirs))
        # What a check can tell may depend on the node that its job got.
        outcomes = ([job.behaviour.get("outcome") for job in side.jobs] for side in (old, new))
        return bool(new.jobs) and next(outcomes) == next(outcomes) and self._only_the_load_differs(old, new)

    def explains_a_known_defect(self, known: Result | None, other: Result | None) -> bool:
        """Many defects show only on some nodes, or on one that is partly used."""
        if known is None or other is None or known.verdict is not Verdict.KNOWN:
            return False
        is_waived = any(finding.excused_by.startswith("waiver-") for finding in known.findings)
        return not is_waived and self._only_the_load_differs(known, other)

    def needs_no_aftermath(self, check_id: str) -> bool:
        """A run that had to send no job has left nothing to look at."""
        is_full = self._theirs or any(node.earlier for node in self._new.coverage)
        return check_id == AFTERMATH_ID and bool(is_full) and not any(result.jobs for result in self._new.results)

    def _explains_fewer_proofs(self, new: Result, name: str) -> bool:
        before, after = self._before.get(name), self._after.get(name)
        if not (before and after) or self._has_no_payload or fallen_proofs(before, after):
            return False
        if offered(self._new, [name]).get(name, 0) < before.proven_count:
            return False
        if new.verdict is Verdict.FAIL and self._new.cluster:  # it has no cause, since it failed
            node = self._new.cluster.node(name)
            return len(after.proven) + len(after.failed) == node.free_gpus < node.gpu_count
        return new.id in self._theirs

    def _only_the_load_differs(self, old: Result, new: Result) -> bool:
        if self._old.sandbox or self._new.sandbox:
            is_loaded = self._old.selection.get("--occupancy") != self._new.selection.get("--occupancy")
        else:
            is_loaded = self._was_in_use or any(job.others for job in (*old.jobs, *new.jobs))
        return is_loaded and self._is_the_same_cluster

    @functools.cached_property
    def _was_in_use(self) -> bool:
        return any(is_in_use(node) for run in (self._old, self._new) if run.cluster for node in run.cluster.nodes)

    @functools.cached_property
    def _is_the_same_cluster(self) -> bool:
        """On most nights some node is drained. A check that needs it is lost for that reason."""
        old, new = self._old, self._new
        changes = setup_changes(old, new, with_service=False)
        return bool(old.cluster and new.cluster) and old.sandbox == new.sandbox and not any(changes)
