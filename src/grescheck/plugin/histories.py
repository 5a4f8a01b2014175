"""Plans the checks that are histories, and hands them to the pool."""

from __future__ import annotations

import functools
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Callable

from grescheck.errors import NotApplicable
from grescheck.histories import checking
from grescheck.histories.player import submission_of
from grescheck.histories.stages import Stages, planned_scope
from grescheck.jobs.pool import Pool
from grescheck.jobs.scenario import scenario_of
from grescheck.jobs.work import Work
from grescheck.model import operations as op
from grescheck.model.scope import Scope
from grescheck.model.states import Launcher
from grescheck.model.submission import Submission
from grescheck.sandbox.features import SITE


@dataclass(frozen=True)
class PlannedHistory:
    stage: str
    operations: tuple[op.Operation, ...]

    @property
    def job_count(self) -> int:
        return sum(isinstance(each, op.Submit) for each in self.operations)


def scope_of(stage: str, scope: Scope) -> Scope:
    if stage == SITE:
        return scope
    if not scope.sandbox:
        raise NotApplicable("it runs only in the sandbox")
    return planned_scope(stage, scope.cluster.version)


def planned(stage: str, operations: object, scope: Scope, require: Callable[[Submission], object]) -> PlannedHistory:
    """`require` raises where the site cannot take a job."""
    if not (isinstance(operations, list) and operations and all(isinstance(each, op.KINDS) for each in operations)):
        raise TypeError("a history returns a list of operations, such as [Submit(...), Cancel(...)]")
    if not scope.sandbox:
        checking.own_operations(operations, scope)
    for operation in operations:
        if isinstance(operation, op.Submit) and stage == SITE:
            require(submission_of(operation, scope))
    return PlannedHistory(stage, tuple(operations))


def send(history: PlannedHistory, pool: Pool, stages: Stages | None, strict: bool) -> Future[Work]:
    if stages:
        action = functools.partial(checking.in_the_sandbox, stages, history.stage, history.operations, strict)
        return pool.on_its_own_cluster(action, is_slow=any(isinstance(each, op.TimeOut) for each in history.operations))
    own = checking.own_operations(history.operations, pool.scope)
    return pool.scenario(lambda bench: checking.on_a_cluster(pool, own, scenario_of(bench)), Launcher.SBATCH, True)
