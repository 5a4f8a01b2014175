"""Runs an audit: reads the cluster, and gives each rule's check its verdict. There is no pool, so no job is sent."""

from __future__ import annotations

import pytest
from msgspec.structs import replace

from grescheck.errors import GrescheckError
from grescheck.jobs.work import Work
from grescheck.model.job import Job
from grescheck.model.plural import counted
from grescheck.model.recorded import Accounted
from grescheck.model.snapshot import Snapshot
from grescheck.plugin import planning
from grescheck.plugin.audit_checks import BrokenRule
from grescheck.plugin.recorder import Recorder
from grescheck.plugin.reports import blank_result
from grescheck.plugin.session import Session
from grescheck.results.audit_causes import Causes
from grescheck.results.audit_record import AUDIT_FILE, FINDINGS_FILE, AuditRecord, Count
from grescheck.results.record import Result
from grescheck.rules.judge import all_rules
from grescheck.rules.registry import Rule
from grescheck.target.base import Target
from grescheck.workflows.audit import Audit, audit
from grescheck.workflows.recorded_jobs import rules_on_records

_ONLY_FOR_A_RUN = ("payload", "checks", "plan", "whole_cluster", "allow_preemption", "max_jobs", "proven_within")


class AuditSession(Session):
    def __init__(self, config: pytest.Config, target: Target) -> None:
        given = [name for name in _ONLY_FOR_A_RUN if getattr(config.option, name, None)]
        for name in [*given, *(["repeat"] if config.option.repeat > 1 else [])]:
            raise pytest.UsageError(f"--{name.replace('_', '-')} is for `grescheck run`; an audit sends no job")
        super().__init__(config, target)
        self.audit = Audit()
        self._causes = Causes(self.assessor)
        self._counts: dict[str, tuple[Rule, Count]] = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        if self.config.args_source is not pytest.Config.ArgsSource.ARGS:
            self.config.args[:] = [AUDIT_FILE]

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        for item in (item for item in items if not item.nodeid.startswith(f"{AUDIT_FILE}::")):
            raise pytest.UsageError(f"{item.nodeid.partition('::')[0]} is no part of an audit; use `grescheck run`")
        if self.config.option.since is None:
            items[:] = [item for item in items if _judges(item) is not Accounted]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        """pytest's own loop then runs the checks."""
        if not self.recorder or session.testsfailed or not session.items:
            return None
        self.recorder.expect([_blank(item) for item in session.items], [])
        if self._open():
            wants_ended = any(_judges(item) is Accounted for item in session.items)
            try:
                self.audit = audit(self.target, self.config.option.since if wants_ended else None)
            except GrescheckError as error:
                self._problem = error
        return True if self._problem else None

    @pytest.fixture(name="audit")
    def _audit(self) -> Audit:
        return self.audit

    def _note_the_nodes(self) -> None:
        """An audit has no aftermath."""

    def _assess(self, item: pytest.Item, work: Work) -> Result:
        if rule := _rule(item):
            tallies = {Job: self.audit.running, Snapshot: self.audit.nodes, Accounted: self.audit.ended}[rule.judges]
            tally = tallies.by_rule[rule.id]
            count = Count(judged=tally.kept + tally.broken, broken=tally.broken, not_judged=dict(tally.not_judged))
            self._counts[item.nodeid] = (rule, count)
        if not isinstance(work.error, BrokenRule):
            self.work = Work()
            return self.assessor.assess(_blank(item), work)
        result = self._causes.assess(_blank(item), work.error.violations, work.error.doubt)
        self.work = Work(logs={FINDINGS_FILE: self._causes.as_csv()})
        return result

    def _conclude(self, recorder: Recorder, status: int) -> int:
        judged = {
            kind: max((count.judged for rule, count in self._counts.values() if rule.judges is kind), default=None)
            for kind in (Job, Snapshot, Accounted)
        }
        running, nodes, ended = (each or 0 for each in judged.values())
        only_nodes_are_selected = judged[Job] is None and judged[Accounted] is None
        recorder.run.audit = AuditRecord(
            running_jobs=running,
            ended_jobs=ended,
            nodes=nodes,
            is_enough=bool(running or ended or (nodes and only_nodes_are_selected)),
            counts={check_id: count for check_id, (_, count) in self._counts.items()},
            causes=self._causes.groups(),
        )
        if self._counts:
            recorder.run.notes += self._notes(recorder.run.audit)
        return super()._conclude(recorder, status)

    def _notes(self, record: AuditRecord) -> list[str]:
        notes, submit = [], self.target.options.submit
        if not record.is_enough:
            notes.append("no job was judged, so this audit cannot pass")
        if not self.target.sees_all_jobs:
            notes.append("PrivateData=jobs hides other users' jobs from all but operators and administrators")
        if self.audit.changing:
            notes.append(f"{counted(self.audit.changing, 'job')} started or ended while we read, and went unjudged")
        if ignored := [f"--{name}" for name in ("account", "qos", "reservation") if getattr(submit, name)]:
            notes.append(f"an audit submits nothing, and is not narrowed by {' or '.join(ignored)}")
        others = sum(rule.judges is Job for rule in all_rules()) - len(rules_on_records(Job))
        return [*notes, f"no record can decide {counted(others, 'further rule')} on jobs; `grescheck run` checks those"]


def _rule(item: pytest.Item) -> Rule | None:
    return planning.parameters(item).get("rule")


def _judges(item: pytest.Item) -> type | None:
    return rule.judges if (rule := _rule(item)) else None


def _blank(item: pytest.Item) -> Result:
    blank, rule = blank_result(item), _rule(item)
    return replace(blank, promise=rule.promise, source=rule.source) if rule else blank
