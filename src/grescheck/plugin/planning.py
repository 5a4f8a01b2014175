"""Works out, before any job is sent, what each selected check needs run or why it does not apply."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from dataclasses import dataclass
from typing import Any, Callable

import pytest
from msgspec.structs import replace

from grescheck.errors import HeldByOthers, NotApplicable
from grescheck.model.cluster import Cluster
from grescheck.model.plural import counted
from grescheck.model.request import MEMORY_OPTIONS
from grescheck.model.scope import Scope
from grescheck.model.states import Launcher
from grescheck.model.submission import Submission, as_submission
from grescheck.model.units import parse_indexes
from grescheck.plugin import histories
from grescheck.plugin.declarations import CONS_TRES, EITHER, REFUSAL, RUN, WHOLE_CLUSTER, LaunchedCase
from grescheck.rules.admission import COMPONENTS_MAY_NEVER_START, Decision, admit
from grescheck.rules.claims import BrokenClaims, Code, claim
from grescheck.slurm.rest import ONLY_IN_THE_SANDBOX
from grescheck.workflows.sweep_jobs import Sweep, submissions_for


@dataclass(frozen=True)
class Plan:
    submission: Submission | None = None
    action: Callable[..., object] | None = None  # a check's whole body, which runs in the pool
    launcher: Launcher = Launcher.SRUN
    own_jobs: int = 0  # the most that a scenario sends
    history: histories.PlannedHistory | None = None
    obstacle: BaseException | None = None


def parameters(item: pytest.Item) -> dict[str, Any]:
    return dict(item.callspec.params) if hasattr(item, "callspec") else {}


def expected_outcome(item: pytest.Item) -> str:
    marker = item.get_closest_marker("expects")
    return str(marker.args[0]) if marker else RUN


def plan(item: pytest.Item, scope: Scope, declared: Scope | None, sweep: Sweep) -> Plan:
    if skipped := _skipped(item):  # pytest would skip it only after its jobs had run
        return Plan(obstacle=skipped)
    try:
        return _plan(item, scope, sweep)
    except NotApplicable as reason:
        try:
            if declared:
                _plan(item, declared, sweep)
                return Plan(obstacle=BrokenClaims([claim(Code.DECLARED_FEATURE, False, None, str(reason))]))
        except NotApplicable:
            pass
        return Plan(obstacle=HeldByOthers(str(reason)) if _applies_when_idle(item, scope, sweep) else reason)
    except pytest.UsageError:
        raise
    except Exception as reason:  # no evidence, or a mistake in the check's case, which must not stop the others
        return Plan(obstacle=reason)


def _applies_when_idle(item: pytest.Item, scope: Scope, sweep: Sweep) -> bool:
    """Cases take their nodes and sizes from what is free."""
    if scope.cluster.what_is_free is scope.cluster:
        return False
    try:
        _plan(item, _when_idle(scope), sweep)
    except Exception:  # also a mistake in the check's case
        return False
    return True


@functools.lru_cache(maxsize=1)
def _when_idle(scope: Scope) -> Scope:
    nodes = tuple(replace(node, used_gres="", used_cpus=0, used_memory=0) for node in scope.cluster.nodes)
    return dataclasses.replace(scope, cluster=replace(scope.cluster, nodes=nodes))


def _skipped(item: pytest.Item) -> NotApplicable | None:
    marks = [
        *item.iter_markers("skip"),
        *(
            mark
            for mark in item.iter_markers("skipif")
            if any(not isinstance(each, str) and each for each in mark.args)
        ),
    ]
    return NotApplicable(marks[0].kwargs.get("reason", "skipped")) if marks else None


def declared_scope(site: Cluster, scope: Scope) -> Scope | None:
    """The scope as the site file describes it. Absent and drained nodes are the inventory's to report, once."""
    found = scope.cluster.nodes_by_name
    now = ("state", "used_gres", "used_cpus", "used_memory")  # a case that finds no free node lacks no feature
    present = (node for node in site.nodes if node.name in found)
    nodes = tuple(replace(node, **{key: getattr(found[node.name], key) for key in now}) for node in present)
    cluster = replace(site, version=scope.cluster.version, nodes=nodes)
    partition = cluster.partition(scope.partition.name)
    return dataclasses.replace(scope, cluster=cluster, partition=partition) if partition else None


def _plan(item: pytest.Item, scope: Scope, sweep: Sweep) -> Plan:
    given = parameters(item)
    if "stage" in given:
        scope = histories.scope_of(given["stage"], scope)
    if {"job", "bench", "stage"} & given.keys():
        CONS_TRES.require(scope)
        scope.widest  # noqa: B018  (raises where there are no GPUs)
    for need in (need for marker in item.iter_markers("needs") for need in marker.args):
        need.require(scope)
    if "job" in given:
        return Plan(_submission(given["job"], scope, expected_outcome(item)))
    if "stage" in given:
        history = histories.planned(
            given["stage"],
            _body(item, scope, sweep)(stage=scope),
            scope,
            lambda job: _submission(LaunchedCase(job.launcher, job), scope, RUN),
        )
        return Plan(history=history, own_jobs=history.job_count)
    if "bench" in given:
        WHOLE_CLUSTER.require(scope)
        _require_launcher(given["bench"], scope)
        marker = item.get_closest_marker("scenario")
        return Plan(
            action=_body(item, scope, sweep),
            launcher=Launcher(given["bench"]),
            own_jobs=marker.args[0] if marker else 1,
        )
    if "swept_node" in given:
        CONS_TRES.require(scope)
        return Plan(submissions_for(scope, given["swept_node"], sweep)[0], _body(item, scope, sweep))
    return Plan()


def _require_launcher(launcher: str, scope: Scope) -> None:
    if launcher not in scope.policy.launchers:
        raise NotApplicable(f"the site's policy does not allow {launcher}")


def _submission(launched: LaunchedCase, scope: Scope, expected: str) -> Submission:
    _require_launcher(launched.launcher, scope)
    if launched.through_rest and not scope.sandbox:
        raise NotApplicable(ONLY_IN_THE_SANDBOX)
    job = launched.case(scope) if callable(launched.case) else launched.case
    for request in as_submission(job).requests:
        if as_text := [name for name in MEMORY_OPTIONS if isinstance(getattr(request, name), str)]:
            raise TypeError(f'{as_text[0]} takes a number of MiB, or a size such as Size("1G")')
    submission = scope.confine(as_submission(job).but(launcher=launched.launcher, through_rest=launched.through_rest))
    requests = scope.effective_requests(submission)
    typed = as_submission(job).requests
    if expected == RUN and any(
        (sent.mem_per_gpu or 0) < (each.mem_per_gpu or 0) for sent, each in zip(requests, typed)
    ):
        raise NotApplicable("the case is larger than the site's policy allows")
    admission = admit(requests, scope.cluster)
    cannot_run = admission.decision is Decision.MUST_BE_REFUSED
    if expected == REFUSAL and not cannot_run:
        raise NotApplicable("on this cluster the request need not be refused")
    if expected not in (REFUSAL, EITHER):
        admission.require_room()
    if (
        admission.decision is Decision.OPEN
        and admit(requests, scope.cluster.as_if_all_in_service).decision is Decision.MUST_RUN
    ):
        raise NotApplicable("the case needs nodes that are out of service")
    if admission == COMPONENTS_MAY_NEVER_START and not scope.sandbox:
        raise NotApplicable(f"the job could wait for ever: {admission.reason}")
    if scope.gpu_limit and sum(request.least_gpus for request in requests) > scope.gpu_limit:
        raise NotApplicable(f"the run's QOS or account limits each job to {counted(scope.gpu_limit, 'GPU')}")
    for request in requests:
        if not cannot_run and (request.exclusive or request.mem == 0):
            WHOLE_CLUSTER.require(scope)
        if scope.policy.min_gpus > (request.gpu_count or int(request.wants_gpus)):
            raise NotApplicable(f"the site's policy demands at least {counted(scope.policy.min_gpus, 'GPU')}")
    return submission


def _body(item: pytest.Item, scope: Scope, sweep: Sweep) -> Callable[..., object]:
    assert isinstance(item, pytest.Function)
    available = {"scope": scope, "cluster": scope.cluster, "sweep": sweep, **parameters(item)}
    names = [name for name in inspect.signature(item.function).parameters if name != "bench"]
    if unknown := set(names) - available.keys():
        raise pytest.UsageError(
            f"{item.nodeid}: a scenario runs before fixtures exist, so it cannot use {', '.join(sorted(unknown))}"
        )
    return functools.partial(item.function, **{name: available[name] for name in names})


def most_gpus(plan: Plan, scope: Scope) -> int:
    """An upper bound on the GPUs that a plan's jobs hold, added up."""
    widest = max(node.gpu_count for node in scope.cluster.nodes)
    if not plan.submission:
        return plan.own_jobs * widest
    total = 0
    for request in plan.submission.requests:
        nodes = (request.node_range or (0, request.ntasks or request.gpu_count or 1))[1]
        whole = request.exclusive or scope.partition.over_subscribe == "exclusive"
        gpus = min(request.gpu_count, nodes * widest) if request.gpu_count and not whole else nodes * widest
        if whole or request.all_gres or request.wants_gpus:
            total += gpus * len(parse_indexes(request.array or "0"))
    return total
