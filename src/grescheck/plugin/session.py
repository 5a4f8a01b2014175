"""Runs the selected checks: opens the target, sends their jobs ahead, and gives each check its verdict."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import shlex
from collections.abc import Generator
from concurrent import futures
from pathlib import Path

import pytest

from grescheck import output
from grescheck.errors import ExitCode, GrescheckError
from grescheck.histories.stages import Stages
from grescheck.jobs.aftermath import Aftermath
from grescheck.jobs.pool import Pool
from grescheck.jobs.work import Work
from grescheck.plugin import histories, planning, selection, site_checks
from grescheck.plugin.assertions import has_nothing_to_assert_on, passes_without
from grescheck.plugin.console import Console, wait_showing
from grescheck.plugin.recorder import Recorder
from grescheck.plugin.reports import blank_result, explained, restate
from grescheck.plugin.rerun import Rerun
from grescheck.results import folder, record
from grescheck.results.record import Result, Verdict
from grescheck.results.verdicts import Assessor
from grescheck.signals import uninterrupted
from grescheck.target.base import Target
from grescheck.target.sandbox import SandboxTarget
from grescheck.workflows.hurry import Hurry
from grescheck.workflows.sweep_jobs import Sweep

AFTERMATH = Result(
    id=record.AFTERMATH_ID,
    verdict=Verdict.PASS,
    promise="Our jobs leave their nodes in service, and leave no resources allocated.",
)


class Session:
    def __init__(self, config: pytest.Config, target: Target) -> None:
        option, site = config.option, target.options.site
        self.config, self.target, self.console = config, target, Console(config)
        self.directory = Path(option.invoked_from or config.invocation_params.dir)
        self.site_checks = site_checks.locate(option.checks or (), self.directory)
        self.site_check_files: list[Path] = []  # as pytest finds them
        self.baseline = record.load(Path(option.baseline)) if option.baseline else None
        self.assessor = Assessor(site.waivers if site else (), selection.is_strict(config), target.command_prefix)
        payload = f"cd {shlex.quote(str(self.directory))} 2>/dev/null; {option.payload}" if option.payload else ""
        self.sweep = Sweep(payload, option.payload_timeout, site)
        self.work = Work()  # that of the check which pytest is reporting
        self.recorder: Recorder | None = None
        self._in_pool = False  # whether the pool has already run that check's body
        self._problem: GrescheckError | None = None
        self._aftermath: futures.Future[Aftermath] | None = None
        self.rerun = Rerun(config, target)
        self._folder_lock = contextlib.ExitStack()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        option, notice = self.config.option, ""
        if not (option.collectonly or option.plan):
            self.rerun.require_the_same_demands()
            out = self._folder_lock.enter_context(folder.claimed(option.out, self.directory, folder.RUN_FILES))
            chosen, notice = selection.description(self.config), out.notice
            self.rerun.begin()
            self.recorder = Recorder(self.target, self.assessor, out, chosen, self.rerun, option.repeat)
            self.recorder.note_payload(option.payload)
        # Without a layout, only the cluster can name its nodes. Slurm then answers while pytest collects.
        if not (self.target.layout or option.collectonly) and self._open() and self.recorder:
            self._note_the_nodes()
        self.console.line(f"grescheck: checking {self.target.label}")
        if notice:
            self.console.line(f"grescheck: {notice}")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if self.recorder and not session.testsfailed:
            self.rerun.note_checks(session.items)
        if self.config.option.collectonly or session.testsfailed or not session.items:
            return None
        if self.recorder:
            names = [planning.parameters(item).get("swept_node") for item in session.items]
            nodes = selection.nodes_to_sweep(self.target) if any(names) else {}
            self.recorder.expect(
                [blank_result(item) for item in session.items], [nodes[name] for name in names if name]
            )
        output.stop_if_lost()
        if self._open():
            site, scope = self.target.options.site, self.target.scope
            if self.recorder:
                self.recorder.note_unswept(site or scope.cluster)
            if self.config.option.proven_within:
                self._prepare_proven_within(session.items)
            declared = planning.declared_scope(site, scope) if site else None
            plans = {item: planning.plan(item, scope, declared, self.sweep) for item in session.items}
            if self.config.option.plan:
                self.console.plan(plans, self.target)
                return True
            try:
                aftermath = self._aftermath.result() if self._aftermath else Aftermath(self.target)
                for _ in range(self.config.option.repeat):
                    self._round(session, plans, aftermath)
                self.rerun.look_again(aftermath)
            except GrescheckError as error:
                self._problem = error
        return True

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        # Earlier proofs may turn a node's error into a pass. After a setup that passed, pytest calls the check.
        if self.work.error and not (self.config.option.proven_within and selection.sweeps_a_node(item)):
            raise self.work.error

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        """A check's own assertions run only on a job that gives them something to look at."""
        if self.work.error:
            raise self.work.error
        if self._in_pool:
            return True
        if "job" in planning.parameters(pyfuncitem):
            return has_nothing_to_assert_on(self.work.jobs[0], planning.expected_outcome(pyfuncitem)) or None
        return None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        raised = call.excinfo
        is_verdict = call.when == "call" or (call.when == "setup" and raised)
        if self.recorder and is_verdict:
            call.excinfo = None  # or pytest spends a third of the run on tracebacks that we replace
        report = yield
        call.excinfo = raised
        if self.recorder and is_verdict:
            work = dataclasses.replace(self.work, error=explained(raised), version=self.target.scope.cluster.version)
            if call.when == "call" and isinstance(item, pytest.Function) and "job" in planning.parameters(item):
                work.passes_without = functools.partial(passes_without, item, work.jobs[0])
            result = self._assess(item, work)
            result = self.recorder.add(result, self.work, planning.parameters(item).get("swept_node", ""))
            if selection.compares_nodes(item):
                self.recorder.withdraw_proof(result)
            restate(report, result, item)
        return report

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> Generator[None, None, None]:
        with uninterrupted():
            self.target.close()
            # pytest reports a stop by -x as a failure, and a failed collection as an interruption.
            status = self._problem.exit_code if self._problem and exitstatus != ExitCode.INTERRUPTED else exitstatus
            session.exitstatus = self._conclude(self.recorder, int(status)) if self.recorder else int(status)
        with contextlib.suppress(OSError):  # on a full disk, pytest cannot write its own files either
            return (yield)

    def pytest_terminal_summary(self) -> None:
        if self.recorder:
            self.console.summary(self.recorder.run)

    def pytest_unconfigure(self) -> None:
        with uninterrupted():
            self.target.close()
        self.console.last_lines(self.recorder, self.target, self._problem)
        self._folder_lock.close()

    def _note_the_nodes(self) -> None:
        self._aftermath = futures.ThreadPoolExecutor(1).submit(Aftermath, self.target)

    def _assess(self, item: pytest.Item, work: Work) -> Result:
        return self.assessor.assess(blank_result(item), work)

    def _open(self) -> bool:
        try:
            if not self._problem:
                self.target.open()
        except GrescheckError as error:
            self._problem = error
        return not self._problem

    def _prepare_proven_within(self, items: list[pytest.Item]) -> None:
        if self.recorder:
            items[:] = selection.in_turn(items, self.recorder.read_earlier_proofs().last_proven)
        if self.target.is_shared and selection.only_sweeps(items):  # or our other jobs would pass for other people's
            self.sweep = dataclasses.replace(self.sweep, hurry=Hurry(self.target.queue_timeout))

    def _round(self, session: pytest.Session, plans: dict[pytest.Item, planning.Plan], aftermath: Aftermath) -> None:
        pool, is_interrupted = Pool(self.target), False
        stages = Stages(self.target) if isinstance(self.target, SandboxTarget) else None
        try:
            order = sorted(plans.items(), key=lambda entry: pool.must_wait_for_others(entry[1].submission))
            with pool.gathering():
                awaited = {
                    item: histories.send(plan.history, pool, stages, self.assessor.strict)
                    if plan.history
                    else _send(pool, plan)
                    for item, plan in order
                }
            assert self.recorder
            self.recorder.save_first_report()
            for item, following in zip(session.items, [*session.items[1:], None]):
                output.stop_if_lost()
                future = awaited.pop(item)
                self.work = (
                    wait_showing(future, pool.progress, self.console.line)
                    if future
                    else Work(error=plans[item].obstacle)
                )
                self._in_pool = bool(plans[item].action or plans[item].history)
                item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
                if session.shouldfail or session.shouldstop:
                    raise (
                        session.Failed(session.shouldfail)
                        if session.shouldfail
                        else session.Interrupted(session.shouldstop)
                    )
        except KeyboardInterrupt:
            is_interrupted = True
            raise
        finally:
            with contextlib.closing(stages) if stages else contextlib.nullcontext():
                self._close(pool, None if is_interrupted else aftermath)

    def _close(self, pool: Pool, aftermath: Aftermath | None) -> None:
        assert self.recorder
        notes = self.recorder.run.notes
        with uninterrupted():
            pool.close()
        if pool.left_behind:
            notes.append(pool.left_behind)
        if aftermath and pool.jobs_sent:
            work, remarks = aftermath.examine(pool)
            notes += [note for note in remarks if note not in notes]
            self.console.aftermath = self.assessor.assess(AFTERMATH, work)
            self.recorder.add(self.console.aftermath, work)

    def _conclude(self, recorder: Recorder, status: int) -> int:
        if self._problem:
            recorder.run.notes.append(str(self._problem))
        recorder.conclude(status)
        run = recorder.run
        files = recorder.compare_with(self.baseline) if self.baseline and run.finished else {}
        self.console.comparison = files.get("comparison.txt", "")
        recorder.save(files)
        return run.exit_code


def _send(pool: Pool, plan: planning.Plan) -> futures.Future[Work] | None:
    if action := plan.action:
        return pool.scenario(lambda bench: action(bench=bench), plan.launcher, alone=plan.submission is None)
    return pool.job(plan.submission) if plan.submission else None
