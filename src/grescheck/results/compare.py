"""Sorts the checks of two runs by what changed."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from enum import Enum

from msgspec import Struct, field
from msgspec.structs import replace

from grescheck.defects.shipped import defect_list
from grescheck.errors import ExitCode
from grescheck.model.plural import counted, with_plurals
from grescheck.results.audit_record import AUDIT_FILE
from grescheck.results.behaviour import FATAL
from grescheck.results.gpu_changes import fallen_proofs, gpu_changes
from grescheck.results.granted import difference
from grescheck.results.kept_out import KeptOut
from grescheck.results.losses import losses
from grescheck.results.record import (
    INVENTORY_FILE,
    SWEEP_FILE,
    Excuse,
    Finding,
    GpuChange,
    JobRecord,
    Result,
    Run,
    Verdict,
    swept_node,
)
from grescheck.results.released_wording import code_and_subject
from grescheck.results.setups import setup_changes
from grescheck.results.stricter import is_judged_otherwise
from grescheck.rules.identity import Fate
from grescheck.rules.registry import OWN_ASSERTION
from grescheck.slurm.rest import REFUSES_THE_SANDBOX


class Kind(str, Enum):
    REGRESSION = "regression"
    LOST_COVERAGE = "lost coverage"
    OCCUPANCY = "lost to occupancy"  # other people's jobs were in the way, so the check cannot be compared
    FIX = "fix"
    DOCUMENTED_CHANGE = "documented change"
    NEW_COVERAGE = "new coverage"
    UNCHANGED = "unchanged"


_WORSE = (Kind.REGRESSION, Kind.LOST_COVERAGE)


class Change(Struct, frozen=True, omit_defaults=True):
    id: str
    kind: Kind
    old: str
    new: str
    details: tuple[str, ...] = ()
    request: str = ""
    reproducer: str = ""
    excuses: tuple[Excuse, ...] = ()  # the defects that came or went
    losses: tuple[str, ...] = ()  # each completes "the job ..."


class Comparison(Struct, frozen=True, kw_only=True):
    kind: str = "grescheck comparison"
    format: int = 1
    old: str
    new: str
    caveats: list[str]  # how the runs' selections and clusters differ
    changes: list[Change]
    exit_code: int
    in_place: list[Result] = field(default_factory=list)  # from `grescheck upgrade`
    gpus: list[GpuChange] = field(default_factory=list)  # those that were lost, replaced, moved or added

    @property
    def headline(self) -> str:
        if _is_worse(self.changes, self.gpus):
            return "WORSE THAN BEFORE"
        if self.gpus and self.exit_code == ExitCode.OK:
            return "NO REGRESSION, BUT GPUS HAVE CHANGED"
        return {ExitCode.OK: "NO REGRESSION", ExitCode.FAILED: "FAILED"}.get(ExitCode(self.exit_code), "INCONCLUSIVE")

    def counts(self) -> dict[Kind, int]:
        found = Counter(change.kind for change in self.changes)
        return {kind: found[kind] for kind in Kind if found[kind] or kind is not Kind.OCCUPANCY}

    def groups(self, kind: Kind) -> list[list[Change]]:
        """Changes of one kind, those with the same cause together."""
        grouped: dict[object, list[Change]] = defaultdict(list)
        for change in (change for change in self.changes if change.kind is kind):
            if kind is Kind.OCCUPANCY and not change.excuses:  # on a full cluster there are hundreds
                grouped["", tuple(re.sub(r"\d+", "", each) for each in change.details)].append(change)
                continue
            cause = tuple(excuse.id for excuse in change.excuses) or change.id.partition("[")[0]
            grouped[cause, change.losses if change.excuses else change.details].append(change)
        return list(grouped.values())


_EXECUTED = (Verdict.PASS, Verdict.KNOWN, Verdict.FAIL)  # from best to worst


def compare(old: Run, new: Run) -> Comparison:
    # Where earlier proofs stand in, the node's job was a smaller one, or there was none.
    stood_in = {node.name for run in (old, new) for node in run.coverage if node.earlier}
    before, after = (
        {each.id: replace(each, jobs=()) if swept_node(each.id) in stood_in else each for each in run.results}
        for run in (old, new)
    )
    excuses = {excuse.id: excuse for excuse in (*old.excuses, *new.excuses)}
    changes = [_change(id, before.get(id), after.get(id), excuses) for id in {**before, **after}]
    same_slurm = bool(old.cluster and new.cluster and old.cluster.version == new.cluster.version)
    changes = [
        Change(each.id, Kind.UNCHANGED, each.old, each.new)
        if each.kind in (Kind.FIX, Kind.REGRESSION)
        and each.id in before
        and _is_only_our_change(each, old, before[each.id], after[each.id], same_slurm)
        else each
        for each in changes
    ]
    others, gpus = KeptOut(old, new), gpu_changes(old, new)
    changes = [
        _allowing_for_others(each, before.get(each.id), after.get(each.id), others)
        for each in _with_less_proof(changes, old, new)
    ]
    kept_out = sum(change.kind is Kind.OCCUPANCY for change in changes)
    code = ExitCode.FAILED if _is_worse(changes, gpus) else ExitCode.INCONCLUSIVE if kept_out else ExitCode.OK
    first, second = (f"{run.target}, {run.started}" for run in (old, new))
    caveats = list(_caveats(old, new))
    if code is ExitCode.INCONCLUSIVE:
        caveats.append(
            f"Inconclusive: coverage was lost only to occupancy. Other jobs kept out {counted(kept_out, 'check')}."
        )
    return Comparison(old=first, new=second, caveats=caveats, changes=changes, exit_code=code.value, gpus=gpus)


def _allowing_for_others(change: Change, old: Result | None, new: Result | None, others: KeptOut) -> Change:
    unchanged = Change(change.id, Kind.UNCHANGED, change.old, change.new)
    if old and new and change.id.startswith(AUDIT_FILE):  # each audit judges other jobs
        is_fixed = old.verdict is Verdict.FAIL and change.kind is Kind.FIX and new.verdict is not Verdict.FAIL
        return change if is_fixed or (new.verdict is Verdict.FAIL and change.kind is Kind.REGRESSION) else unchanged
    if change.kind is Kind.LOST_COVERAGE and new is None and others.needs_no_aftermath(change.id):
        return unchanged
    if change.kind is Kind.LOST_COVERAGE and others.explains_lost_coverage(old, new):
        return replace(change, kind=Kind.OCCUPANCY, reproducer="")
    by_the_load = ("the cluster is the same, and its load can decide whether a known defect shows", *change.details)
    if change.kind is Kind.REGRESSION and others.explains_a_known_defect(new, old):
        return replace(change, kind=Kind.OCCUPANCY, details=by_the_load)
    if change.kind in (Kind.FIX, Kind.DOCUMENTED_CHANGE) and others.explains_a_known_defect(old, new):
        change = replace(change, details=by_the_load)
    if (
        change.kind is Kind.FIX
        and new
        and not new.jobs
        and swept_node(change.id)
        and old
        and old.verdict is Verdict.KNOWN
    ):
        return unchanged  # no job was there to show the defect
    return change


def _is_worse(changes: list[Change], gpus: list[GpuChange]) -> bool:
    """A replaced or moved GPU is usually a repair, after which the cluster is as good as before."""
    return any(change.kind in _WORSE for change in changes) or any(gpu.kind is Fate.LOST for gpu in gpus)


def _change(id: str, old: Result | None, new: Result | None, excuses: dict[str, Excuse]) -> Change:
    verdicts = [result.verdict.value if result else "absent" for result in (old, new)]
    ran_before, runs_now = (result is not None and result.verdict in _EXECUTED for result in (old, new))
    broken_before, broken_now = (
        {(_what_broke(id, each), each.excused_by) for each in result.findings} if result else set()
        for result in (old, new)
    )
    details = list(_behaviour_changes(old, new)) if old and new else []
    if _has_payload(old) and runs_now and not _has_payload(new):
        kind, details = Kind.LOST_COVERAGE, ["the payload no longer runs"]
    elif ran_before and not runs_now:
        # A newer slurmrestd refuses every sandbox, which says nothing against the upgrade.
        is_by_design = new and new.reason.startswith(REFUSES_THE_SANDBOX)
        kind = Kind.DOCUMENTED_CHANGE if is_by_design else Kind.LOST_COVERAGE
        details += [new.reason] if new else []
    elif not runs_now:
        kind = Kind.DOCUMENTED_CHANGE if details else Kind.UNCHANGED
    elif not ran_before:
        assert new
        kind = Kind.REGRESSION if new.verdict is Verdict.FAIL else Kind.NEW_COVERAGE
    else:
        assert old
        assert new
        rules_before, rules_now = ({rule for rule, _ in broken} for broken in (broken_before, broken_now))
        worse = _EXECUTED.index(new.verdict) - _EXECUTED.index(old.verdict)
        if worse > 0 or rules_now - rules_before:
            kind = Kind.REGRESSION
        elif rules_before - rules_now or (worse < 0 and new.verdict is Verdict.PASS):
            kind = Kind.FIX
        else:
            kind = Kind.DOCUMENTED_CHANGE if details else Kind.UNCHANGED
    if kind is Kind.UNCHANGED:
        return Change(id, kind, verdicts[0], verdicts[1])
    witness, changed = (old, broken_before - broken_now) if kind is Kind.FIX else (new, broken_now - broken_before)
    seen = witness.findings if witness else ()
    findings = [each for each in seen if (_what_broke(id, each), each.excused_by) in changed]
    was = "before: " if kind is Kind.FIX else ""
    details += [f"{was}expected {each.expected}, got {each.actual}" for each in findings[:1]]
    job = next((result.jobs[0] for result in (new, old) if result and result.jobs), None)
    named = tuple(excuses[name] for name in dict.fromkeys(each.excused_by for each in findings) if name in excuses)
    request, command = (job.request, job.reproducer) if job else ("", "")
    change = Change(id, kind, verdicts[0], verdicts[1], tuple(map(with_plurals, details)), request, command, named)
    return _with_losses(change, losses(old, new)) if old and new and ran_before and runs_now else change


def _is_only_our_change(change: Change, old_run: Run, old: Result, new: Result, same_slurm: bool) -> bool:
    """Whether the jobs came to the same, and only our own rules or list of known defects have changed."""
    if old.verdict not in _EXECUTED or any(_behaviour_changes(old, new)):
        return False
    own = [{_what_broke(old.id, each) for each in side.findings if each.rule == OWN_ASSERTION} for side in (old, new)]
    if (own[0] == own[1] or new.verdict is Verdict.KNOWN) and is_judged_otherwise(old_run, old, new):
        return True
    if change.kind is not Kind.FIX or old.verdict is not Verdict.KNOWN:
        return False
    gone, listed = {excuse.id for excuse in change.excuses}, defect_list()
    if same_slurm and new.verdict is Verdict.KNOWN:
        return not any(name.startswith("waiver-") for name in gone)
    withdrawn = gone & {each.id for each in listed.withdrawn}
    return bool(withdrawn) and (same_slurm or withdrawn == gone)


def _with_losses(change: Change, lost: tuple[str, ...]) -> Change:
    """Users rely on what their jobs get, even by a defect. So a change that takes it away is never a fix."""
    if not lost:
        return change
    notice = f"the job {' and '.join(lost)}"
    if change.kind is Kind.FIX:
        gone = tuple(replace(excuse, workaround="") for excuse in change.excuses)
        change, notice = replace(change, kind=Kind.DOCUMENTED_CHANGE, excuses=gone), f"this fault is gone, but {notice}"
    return replace(change, losses=lost, details=(f"users will notice: {notice}", *change.details))


def _what_broke(check_id: str, finding: Finding) -> tuple[str, ...]:
    """Equal for findings that count as the same. The node counts only in the inventory and the sweep."""
    is_particular = finding.rule == OWN_ASSERTION and check_id.startswith((INVENTORY_FILE, SWEEP_FILE))
    return (finding.rule, finding.node, *code_and_subject(finding)) if is_particular else (finding.rule,)


def _with_less_proof(changes: list[Change], old: Run, new: Run) -> Iterator[Change]:
    """A node's sweep can keep its verdict, and still prove fewer GPUs, or prove them less far."""
    before, after = ({node.name: node.proven_count for node in run.coverage} for run in (old, new))
    earlier = {node.name: node for node in old.coverage}
    fallen = {node.name: fallen_proofs(earlier[node.name], node) for node in new.coverage if node.name in earlier}
    has_earlier = {node.name for run in (old, new) for node in run.coverage if node.earlier}
    for change in changes:
        node = swept_node(change.id)
        lost = fallen.get(node, [])
        if node in has_earlier and "--payload" in old.selection and "--payload" not in new.selection:
            lost = ["the payload no longer runs"]
        if after.get(node, 0) < before.get(node, 0):
            lost = [f"proven GPUs: {before[node]} -> {after.get(node, 0)}", *lost]
        if lost and change.kind not in _WORSE:
            yield replace(change, kind=Kind.LOST_COVERAGE, details=(*change.details, *lost))
        else:
            yield change


def _has_payload(result: Result | None) -> bool:
    return result is not None and any(job.payload for job in result.jobs)


def _behaviour_changes(old: Result, new: Result) -> Iterator[str]:
    if Verdict.INCONCLUSIVE not in (old.verdict, new.verdict):
        for before, after in zip(old.jobs, new.jobs):
            was, now = before.behaviour, after.behaviour
            if before.request != after.request == before.request.replace(" --", " --nodes=1 --", 1):
                # The check has since said that it means one node, so its GPUs are counted in all.
                was = {key: value.removesuffix(" per node") if key == "GPUs" else value for key, value in was.items()}
            keys = [key for key in was if key in now and was[key].removesuffix(FATAL) != now[key].removesuffix(FATAL)]
            yield from (f"{key}: {was[key]} -> {now[key]}" for key in (["outcome"] if "outcome" in keys else keys))
            yield from _absolute_changes(before, after)


def _absolute_changes(before: JobRecord, after: JobRecord) -> Iterator[str]:
    """Only for the same request, placed alike. On a busy cluster the numbers also follow from where a job lands."""
    if _on_any_node(before.request) == _on_any_node(after.request):
        pairs = (pair for pair in zip(before.granted, after.granted) if pair[0].placement == pair[1].placement)
        yield from filter(None, dict.fromkeys(difference(*pair) for pair in pairs))


def _on_any_node(request: str) -> str:
    return re.sub(r" --(nodelist|exclude)=\S+", "", request)


def _caveats(old: Run, new: Run) -> Iterator[str]:
    for name, run in (("old", old), ("new", new)):
        if not run.finished:
            yield f"The {name} run did not finish."
    for key in {**old.selection, **new.selection}:
        if old.selection.get(key) != new.selection.get(key):
            yield (
                f"The selections differ in {key}: {old.selection.get(key, 'none')} -> {new.selection.get(key, 'none')}"
            )
    if old.sandbox != new.sandbox:
        yield "The clusters differ: one is a sandbox."
    yield from (f"The clusters differ in {change}" for change in setup_changes(old, new))
