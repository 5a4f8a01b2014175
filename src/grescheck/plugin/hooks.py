"""The pytest plugin's entry: options, markers, collection and fixtures."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from grescheck import output
from grescheck.arguments import add_run_options
from grescheck.errors import ExitCode, GrescheckError
from grescheck.model.cluster import Cluster
from grescheck.model.gpu import SweptGpu
from grescheck.model.job import Job
from grescheck.model.scope import Scope
from grescheck.model.site import Site
from grescheck.model.states import Launcher
from grescheck.model.submission import Submission
from grescheck.plugin import not_run, selection, site_checks
from grescheck.plugin.declarations import MARKERS, LaunchedCase
from grescheck.plugin.reports import STATUS
from grescheck.plugin.session import Session
from grescheck.signals import interruptible
from grescheck.target.choice import target_from
from grescheck.workflows.sweep_jobs import Sweep

_SESSION = pytest.StashKey[Session]()
_ONLY_PRINT = ("help", "markers", "showfixtures", "show_fixtures_per_test", "cacheshow")


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    group = parser.getgroup("grescheck", "grescheck (and --strict turns known defects into failures)")
    add_run_options(group.addoption)
    group.addoption("--invoked-from", help=argparse.SUPPRESS)
    group.addoption("--audit", dest="read_only", action="store_true", help=argparse.SUPPRESS)
    group.addoption("--since", type=int, help=argparse.SUPPRESS)  # `grescheck audit` gives these two
    if not pluginmanager.has_plugin("xdist"):
        group._addoption("-n", dest="numprocesses", help=argparse.SUPPRESS)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, int, int]:
    if config.option.numprocesses:
        raise pytest.UsageError(
            "-n would send every job several times; checks run in parallel already, so use --max-jobs"
        )
    if not __debug__:
        raise pytest.UsageError("PYTHONOPTIMIZE or -O removes assertions, so that a check could not fail; unset it")
    if config.option.setupplan or config.option.setuponly:
        raise pytest.UsageError("--setup-plan and --setup-only would still send the jobs; --plan is the dry run")
    # plugin/rerun.py takes --lf over.
    config.option.only_owed, config.option.lf = getattr(config.option, "lf", False), False
    with output.guarded():
        try:
            status = yield
        except pytest.UsageError:
            session = config.stash.get(_SESSION, None)
            if not (session and session.recorder):
                not_run.note_in_the_metrics(config)
            raise
    return ExitCode.INTERRUPTED.value if output.is_lost() else status


def pytest_configure(config: pytest.Config) -> None:
    for marker, meaning in MARKERS.items():
        config.addinivalue_line("markers", f"{marker}: {meaning}")
    if not any(getattr(config.option, name, None) for name in _ONLY_PRINT):
        stack = contextlib.ExitStack()
        stack.enter_context(interruptible())
        config.add_cleanup(stack.close)
        with _as_usage_error():
            config.stash[_SESSION] = _kind_of_session(config)(config, target_from(config.option))
        config.pluginmanager.register(config.stash[_SESSION], "grescheck-session")


def _kind_of_session(config: pytest.Config) -> type[Session]:
    if config.option.read_only:
        from grescheck.plugin.audit_session import AuditSession  # a run need not import all that

        return AuditSession
    if config.option.since is not None:
        raise pytest.UsageError("--since is for `grescheck audit`")
    return Session


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_sessionstart() -> Generator[None, None, None]:
    with _as_usage_error():
        return (yield)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    session = metafunc.config.stash.get(_SESSION, None)
    if "swept_node" in metafunc.fixturenames:
        wanted = session and session.rerun.wants_the_sweep
        with contextlib.suppress(GrescheckError):  # the run then ends with that error
            names = list(selection.nodes_to_sweep(session.target)) if session and wanted else []
            return metafunc.parametrize("swept_node", names)
        metafunc.parametrize("swept_node", [])
    if "detecting_node" in metafunc.fixturenames:
        metafunc.parametrize("detecting_node", selection.detecting_nodes(session.target) if session else [])
    if metafunc.definition.get_closest_marker("typical_requests"):
        site = session and (session.target.options.site or session.target.layout)
        typical = {
            f"{launcher}-{each.case}": LaunchedCase(Launcher(launcher), Submission(each.components, is_users=True))
            for each in (site.requests if site else ())
            for launcher in each.launchers
        }
        metafunc.parametrize("job", list(typical.values()), ids=list(typical), indirect=True)
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection(session: pytest.Session) -> None:
    if ours := session.config.stash.get(_SESSION, None):
        session.config.args += map(str, ours.site_checks)


def pytest_collectstart(collector: pytest.Collector) -> None:
    """-k matches the names of all folders above a check. Those above a site's checks must not select them."""
    ours = collector.config.stash.get(_SESSION, None)
    if ours and isinstance(collector, pytest.Dir) and any(collector.path in root.parents for root in ours.site_checks):
        collector.name = ""


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makemodule(module_path: Path, parent: pytest.Collector) -> pytest.Module | None:
    """pytest leaves a file from outside the suite out of its checks' ids, so that two files' checks would merge."""
    session = parent.config.stash.get(_SESSION, None)
    if session and (file_id := site_checks.check_file_id(module_path, session.site_checks)):
        session.site_check_files.append(module_path)
        module = pytest.Module.from_parent(parent, path=module_path, nodeid=file_id)
        module.extra_keyword_matches.add(Path(file_id).parts[0])  # -k passes over the topmost folder
        return module
    if module_path.is_relative_to(parent.config.rootpath) or not parent.session.isinitpath(module_path):
        return None
    return pytest.Module.from_parent(parent, path=module_path, nodeid=module_path.name)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(session: pytest.Session, config: pytest.Config, items: list[pytest.Item]) -> None:
    if ours := config.stash.get(_SESSION, None):
        with _as_usage_error():
            site_checks.require_distinct_modules(ours.site_check_files)
    if ours and not session.testsfailed:
        for root in ours.site_checks:
            if not any(item.path.is_relative_to(root) for item in items):
                raise pytest.UsageError(f"--checks: {root} has no checks; pytest looks for test_* in files test_*.py")
    wanted = selection.asked_for(items, config, with_the_sweep=bool(ours and ours.rerun.wants_the_sweep))
    config.hook.pytest_deselected(items=list(set(items) - set(wanted)))  # or pytest counts them as selected
    items[:] = wanted


@pytest.hookimpl(tryfirst=True)
def pytest_collection_finish(session: pytest.Session) -> None:
    """Applies --lf and adds the implied checks here, after every plugin has deselected."""
    ours = session.config.stash.get(_SESSION, None)
    if ours and session.items:
        chosen, ours.console.about_the_rerun = ours.rerun.chosen(session.items)
        session.config.hook.pytest_deselected(items=list(set(session.items) - set(chosen)))
        session.items[:] = chosen
    if session.items:
        session.items[:] = selection.with_implied(session.items, session)


def pytest_report_collectionfinish(config: pytest.Config) -> list[str]:
    ours = config.stash.get(_SESSION, None)
    return [ours.console.about_the_rerun] if ours and ours.console.about_the_rerun else []


@pytest.hookimpl(tryfirst=True)
def pytest_report_teststatus(report: pytest.TestReport) -> Any:
    return STATUS.get(dict(getattr(report, "user_properties", ())).get("verdict"))  # type: ignore[arg-type]


@pytest.hookimpl(tryfirst=True)
def pytest_keyboard_interrupt(excinfo: pytest.ExceptionInfo[BaseException]) -> None:
    """A signal can land on an instruction that has no line, and pytest crashes on such a traceback."""
    entry = excinfo.tb
    while following := entry.tb_next:
        if following.tb_lineno:
            entry = following
        else:
            entry.tb_next = following.tb_next


@contextlib.contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except GrescheckError as error:
        raise pytest.UsageError(str(error)) from error


@pytest.fixture
def job(pytestconfig: pytest.Config) -> Job:
    """The `Job` of this check's case."""
    return pytestconfig.stash[_SESSION].work.jobs[0]


@pytest.fixture
def bench() -> None:
    """The `Bench` through which a scenario sends its jobs."""
    # The pool passes the real one, since the check's body runs there.


@pytest.fixture
def stage() -> None:
    """The `Scope` of the cluster on which a history is to run."""
    # Planning passes the real one, since the check's body runs there.


@pytest.fixture
def scope(pytestconfig: pytest.Config) -> Scope:
    """The `Scope`: the partition and nodes that the run may use."""
    return pytestconfig.stash[_SESSION].target.scope


@pytest.fixture
def cluster(scope: Scope) -> Cluster:
    """The `Cluster`, as it was discovered."""
    return scope.cluster


@pytest.fixture
def site(pytestconfig: pytest.Config) -> Site | None:
    """The `Cluster` that --site declares, or None."""
    return pytestconfig.stash[_SESSION].target.options.site


@pytest.fixture
def swept_gpus(pytestconfig: pytest.Config) -> list[SweptGpu]:
    """Each `SweptGpu` of the sweep, which runs first."""
    recorder = pytestconfig.stash[_SESSION].recorder
    assert recorder
    return recorder.swept_gpus()


@pytest.fixture
def sweep(pytestconfig: pytest.Config) -> Sweep:
    """The `Sweep`: what to do on each node."""
    return pytestconfig.stash[_SESSION].sweep
