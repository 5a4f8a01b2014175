"""Keeps a run's record as results arrive, and works out its exit code."""

from __future__ import annotations

import datetime
import time
from collections import defaultdict

from msgspec.structs import replace

from grescheck import __version__
from grescheck.errors import Cause, ExitCode, UsageError, exit_code_after_saving
from grescheck.jobs.work import Work
from grescheck.model import hostlist
from grescheck.model.cluster import Cluster
from grescheck.model.gpu import SweptGpu
from grescheck.model.identities import uuid_key
from grescheck.model.node import Node
from grescheck.plugin.rerun import Rerun
from grescheck.results import folder
from grescheck.results.compare import compare
from grescheck.results.folder import Folder
from grescheck.results.proven_within import ProvenWithin, payload_digest
from grescheck.results.record import FILE_NAME, NodeCoverage, Result, Run, Verdict, swept_node
from grescheck.results.text import PARTIAL_SWEEP, short_id
from grescheck.results.verdicts import Assessor
from grescheck.target.base import Target

_SAVE_EVERY = 15  # seconds; what has finished survives a KILL


class Recorder:
    def __init__(
        self, target: Target, assessor: Assessor, out: Folder, selection: dict[str, str], rerun: Rerun, rounds: int
    ) -> None:
        self._rerun, self._rounds_wanted, self._out = rerun, rounds, out
        self.folder, self._target, self._assessor = out.path, target, assessor
        self._began = self._saved = time.monotonic()
        started = datetime.datetime.now().astimezone().isoformat(timespec="seconds")
        self.run = Run(
            grescheck=__version__,
            started=started,
            target=target.label,
            sandbox=not target.is_shared,
            selection=selection,
        )
        self.run.notes += target.notes
        today = datetime.date.today()
        self.run.notes += [
            f"a waiver expired on {each.expires}: {each.reason}" for each in assessor.waivers if each.expires < today
        ]
        self.write_error = ""
        self._rounds: dict[str, list[Result]] = defaultdict(list)
        self._not_run: dict[str, Result] = {}
        self._coverage: dict[str, NodeCoverage] = {}
        self._covered: set[str] = set()
        self._remarks: dict[str, set[str]] = defaultdict(set)  # with their nodes
        self._earlier: ProvenWithin | None = None
        self._unsaved_logs: dict[str, str] = {}
        # Saved now, so that a folder that takes no files stops the run before its first job.
        if error := folder.save(out.path, folder.files_for_programs(self.run)):
            raise UsageError(error)

    def expect(self, blanks: list[Result], swept: list[Node]) -> None:
        unreached = {"verdict": Verdict.INCONCLUSIVE, "reason": "the run ended first", "cause": Cause.STOPPED.value}
        self._not_run = {blank.id: replace(blank, **unreached) for blank in blanks}
        self._coverage = {
            node.name: NodeCoverage(name=node.name, gpus=node.gpu_count, note="not tried") for node in swept
        }

    def note_unswept(self, cluster: Cluster) -> None:
        """A narrowed sweep must not read as a whole one."""
        left_out = [node.name for node in cluster.nodes if node.gpu_count and node.name not in self._coverage]
        if self._coverage and left_out:
            self._note_partial(f"the selection leaves out {hostlist.fold(left_out)}")
        elif left_out and self._target.options.site:
            self.run.notes.append("no GPU was swept: the selection leaves out the sweep")
        if self._coverage and (hidden := self._target.scope.cluster.hidden_nodes - self._coverage.keys()):
            self._note_partial(f"Slurm hides {hostlist.fold(hidden)}, which may have GPUs")

    def note_payload(self, command: str | None) -> None:
        if command:
            self.run.payload_digest = payload_digest(command)

    def read_earlier_proofs(self) -> ProvenWithin:
        self._earlier = ProvenWithin(self.run, self._target.scope.cluster, self._target.options.site, self._out.home)
        self.run.notes += self._earlier.notes
        return self._earlier

    def add(self, result: Result, work: Work, node: str = "") -> Result:
        """`node` is the one that the check swept. Returns the result as it is recorded."""
        if result.verdict is Verdict.PASS and result.reason and not self._rounds[result.id]:
            self.run.notes.append(f"{short_id(result.id)} was {result.reason}")
        if node:
            self._cover(node, result, work)
            if self._earlier and result.cause == Cause.OTHER_JOBS:
                self._coverage[node], result = self._earlier.completed(self._coverage[node], result)
        self._rounds[result.id].append(result)
        self._note_for_a_rerun(result.id, work)
        for name in work.logs:
            self._unsaved_logs.pop(name, None)
        if folder.save(self.folder, work.logs):
            self._unsaved_logs.update(work.logs)
        # A failed GPU is saved sooner: after a KILL, the next run would count its last proof.
        if time.monotonic() - self._saved > (_SAVE_EVERY / 30 if work.gpus_failed else _SAVE_EVERY):
            self._update()
            folder.save(self.folder, folder.record_file(self.run))
            self._save_for_a_rerun()
            self._saved = time.monotonic()
        return result

    def swept_gpus(self) -> list[SweptGpu]:
        gpus = [gpu for node in self._coverage.values() for gpu in node.details]
        self._withdraw_moved({uuid_key(gpu.uuid) for gpu in gpus if gpu.uuid})
        gpus += [each.gpu for node in self._coverage.values() for each in node.earlier]
        return self._rerun.with_remembered(gpus)

    def withdraw_proof(self, result: Result) -> None:
        """From the GPUs that a comparison of the nodes names."""
        for finding in result.findings:
            if finding.node in self._coverage and finding.subject.isdecimal():
                node, index = self._coverage[finding.node], int(finding.subject)
                proven, failed = (each for each in node.proven if each != index), sorted({*node.failed, index})
                earlier = tuple(each for each in node.earlier if each.gpu.index != index)
                self._coverage[node.name] = replace(node, proven=tuple(proven), failed=tuple(failed), earlier=earlier)

    def compare_with(self, baseline: Run) -> dict[str, str]:
        """For a concluded run, whose exit code it may change. Returns the comparison's files."""
        from grescheck.results import pages  # see folder.report_file

        run, compared = self.run, compare(baseline, self.run)
        run.gpu_changes = compared.gpus
        if compared.exit_code and run.exit_code in (ExitCode.OK, ExitCode.INCONCLUSIVE):
            run.exit_code = compared.exit_code
            run.notes.append(
                "a regression, lost coverage or a lost GPU against the baseline fails this run"
                if compared.exit_code == ExitCode.FAILED
                else "against the baseline, coverage was lost only to occupancy, so this run is inconclusive"
            )
        return {
            "comparison.txt": pages.comparison(compared, "text"),
            "comparison.html": pages.comparison(compared, "html"),
        }

    def save_first_report(self) -> None:
        """It says that the run has not finished, in case the run is killed."""
        folder.save(self.folder, folder.report_file(self.run))

    def save(self, more: dict[str, str]) -> None:
        """The last save, and the only one whose failure counts: it writes all that the others did not."""
        run = self.run
        self._save_for_a_rerun()
        run.notes += filter(None, [self._rerun.error])
        files = {**self._unsaved_logs, **more, **self._files()}
        # run.json comes last, so that it never has exit code 0 beside a file that is missing.
        last = {FILE_NAME: files.pop(FILE_NAME)}
        self.write_error = (
            folder.save(self.folder, files) or folder.save_metrics(self._out, run) or folder.save(self.folder, last)
        )
        if self.write_error:
            run.exit_code_if_saved = run.exit_code
            run.exit_code = exit_code_after_saving(run.exit_code, self.write_error)
            run.notes.append(self.write_error)
            folder.save(self.folder, self._files())  # those that were written tell another exit code
            folder.save_metrics(self._out, run)

    def conclude(self, status: int) -> None:
        """`status` is pytest's own exit code."""
        self._update()
        run, counts = self.run, self.run.counts()
        run.notes += [f"{hostlist.fold(nodes)}: {remark}" for remark, nodes in self._remarks.items()]
        run.finished = status not in (ExitCode.INTERRUPTED, ExitCode.INTERNAL_ERROR, ExitCode.USAGE)
        if status in (ExitCode.USAGE, ExitCode.NOTHING_SELECTED):
            self._rerun.account.note_mistake()
        owed, notes = self._rerun.still_owed()
        if owed and run.finished:
            run.still_owed = owed
            run.notes += notes
        executed = any(each.verdict in (Verdict.PASS, Verdict.KNOWN) and each.jobs for each in run.results) or (
            counts[Verdict.PASS] and not counts[Verdict.NOT_APPLICABLE]
        )
        if self._earlier and run.coverage and all(node.is_complete for node in run.coverage):
            executed = True
        if run.audit:
            executed = run.audit.is_enough
        if status not in (ExitCode.OK, ExitCode.FAILED):
            run.exit_code = status
        elif counts[Verdict.FAIL] or status == ExitCode.FAILED:
            run.exit_code = ExitCode.FAILED.value
        elif any(result.is_our_error for result in run.results):
            run.exit_code = ExitCode.INTERNAL_ERROR.value
        elif counts[Verdict.INCONCLUSIVE] or not executed or run.still_owed:
            run.exit_code = ExitCode.INCONCLUSIVE.value
        else:
            run.exit_code = ExitCode.OK.value

    def _files(self) -> dict[str, str | bytes]:
        return {**folder.files_for_programs(self.run), **folder.report_file(self.run)}

    def _save_for_a_rerun(self) -> None:
        if self._covered:
            self._rerun.remember(self.swept_gpus())
        self._rerun.save()

    def _note_for_a_rerun(self, check_id: str, work: Work) -> None:
        account, results = self._rerun.account, self._rounds[check_id]
        account.note_nodes(
            check_id, (name for job in work.jobs for part in job.parts for name in part.allocation.node_list)
        )
        merged = _merged(results, self._target.is_shared)
        if len(results) >= self._rounds_wanted or merged.verdict is Verdict.FAIL:
            account.note_result(merged)

    def _withdraw_moved(self, seen: set[str]) -> None:
        """A GPU that this run has seen elsewhere is not where an earlier run proved it."""
        reason = "other jobs hold GPUs of it, and one that was proven there has moved since"
        for check_id, results in self._rounds.items():
            node = self._coverage.get(swept_node(check_id))
            if node and any(each.gpu.uuid and uuid_key(each.gpu.uuid) in seen for each in node.earlier):
                self._coverage[node.name] = replace(node, earlier=(), note=reason)
                open_again = {"verdict": Verdict.INCONCLUSIVE, "reason": reason, "cause": Cause.OTHER_JOBS.value}
                results[-1] = replace(results[-1], **open_again)
                self._rerun.account.note_result(_merged(results, self._target.is_shared))

    def _note_partial(self, why: str) -> None:
        self.run.sweep_is_partial = True
        self.run.notes.append(f"{PARTIAL_SWEEP}: {why}")

    def _update(self) -> None:
        run = self.run
        run.target, run.seconds = self._target.label, round(time.monotonic() - self._began, 1)
        run.cluster = self._target.scope.cluster if self._target.is_open else None
        run.results = list(
            {
                **self._not_run,
                **{id: _merged(results, self._target.is_shared) for id, results in self._rounds.items()},
            }.values()
        )
        run.excuses = list(self._assessor.excuses.values())
        run.coverage = list(self._coverage.values())

    def _cover(self, name: str, result: Result, work: Work) -> None:
        proven, failed, note = sorted(set(work.gpus_proven)), sorted(set(work.gpus_failed)), result.reason
        if result.cause == Cause.CONTROLLER_RESTARTED:
            proven, failed = [], []
        elif result.verdict is Verdict.FAIL and not failed:
            proven, note = [], f"its job broke {result.findings[0].rule}: {result.findings[0].actual}"
        for remark in work.remarks:
            self._remarks[remark].add(name)
        earlier = self._coverage[name]
        if name not in self._covered or len(proven) < len(earlier.proven):
            found = {"proven": tuple(proven), "failed": tuple(failed), "details": tuple(work.gpus)}
            self._coverage[name] = replace(earlier, note=note, earlier=(), **found)
        self._covered.add(name)


def _merged(results: list[Result], is_shared: bool) -> Result:
    """The worst of a check's repeats. Verdicts that contradict each other are a failure."""
    verdicts = tuple(result.verdict for result in results)
    worst = min(results, key=lambda result: list(Verdict).index(result.verdict))
    if len(set(verdicts)) == 1:
        return worst
    # Beside other people's jobs, a known defect shows in one round and not in the next.
    decided = {
        Verdict.PASS
        if each.verdict is Verdict.KNOWN and is_shared and any(job.others for job in each.jobs)
        else each.verdict
        for each in results
        if each.verdict is not Verdict.INCONCLUSIVE and each.cause != Cause.OTHER_JOBS
    }
    contradictory = len(decided) > 1
    reason = "; ".join(filter(None, [f"flaky: {', '.join(verdict.value for verdict in verdicts)}", worst.reason]))
    return replace(worst, verdict=Verdict.FAIL if contradictory else worst.verdict, flaky=verdicts, reason=reason)
