"""Lends each history a cluster that no other work uses: a copy of the run's layout, or of one with some features."""

from __future__ import annotations

import contextlib
import functools
import shlex
import threading
from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from grescheck.errors import GrescheckError, NotApplicable, UsageError
from grescheck.histories.administrator import Administrator
from grescheck.model.cluster import Cluster
from grescheck.model.scope import Scope
from grescheck.model.site import Site
from grescheck.rules.admission import fits
from grescheck.sandbox import features
from grescheck.sandbox.cluster import SandboxCluster
from grescheck.sandbox.daemons import Sandbox
from grescheck.sandbox.features import SITE
from grescheck.sandbox.installation import find_installation
from grescheck.slurm.discovery import discover, read_config
from grescheck.target.connection import Connection
from grescheck.target.sandbox import SandboxTarget

_NODES_IN_ALL_COPIES = 48
_PLAIN, _WITH_A_DATABASE = "plain", "database"


class Stages:
    def __init__(self, target: SandboxTarget) -> None:
        self._target = target
        self._exit = contextlib.ExitStack()
        self._sandboxes: dict[str, Sandbox | NotApplicable] = {SITE: target.sandbox}
        self._stopped: dict[str, list[SandboxCluster]] = defaultdict(list)
        self._scopes: dict[str, Scope] = {SITE: target.scope}
        self._locks = {kind: threading.Lock() for kind in (SITE, _PLAIN, _WITH_A_DATABASE)}
        self._room_for_the_site = threading.Semaphore(max(1, _NODES_IN_ALL_COPIES // len(target.layout.nodes)))

    def close(self) -> None:
        self._exit.close()

    def scope(self, stage: str) -> Scope:
        """Of a stage that has been started."""
        return self._scopes[stage]

    def command_prefix(self, stage: str) -> str:
        if stage == SITE:
            return self._target.command_prefix
        slurm = [f"--slurm={self._target.options.slurm}"] if self._target.options.slurm else []
        return shlex.join(["grescheck", "sandbox", *slurm, f"--layout={features.PREFIX}{stage}", "--"]) + " "

    @contextlib.contextmanager
    def administrator(self, stage: str) -> Iterator[Administrator]:
        """On a cluster that has just started. Its daemons are stopped afterwards, and its state is thrown away."""
        layout = self._target.layout if stage == SITE else layout_of(stage)
        kind = SITE if stage == SITE else _WITH_A_DATABASE if layout.settings.accounting else _PLAIN
        with self._room_for_the_site if stage == SITE else contextlib.nullcontext():
            copy = self._started(kind, layout)
            try:
                connection = Connection(copy.client, self._target.queue_timeout, self._target.stop, stays_down=True)
                if stage not in self._scopes:
                    self._scopes[stage] = _scope_of(discover(copy.client, read_config(copy.client)))
                with contextlib.closing(Administrator(self._scopes[stage], connection, copy)) as administrator:
                    yield administrator
            finally:
                with contextlib.suppress(GrescheckError):  # such a copy is not lent again
                    copy.shut_down()
                    self._stopped[kind].append(copy)

    def _started(self, kind: str, layout: Site) -> SandboxCluster:
        with self._locks[kind]:
            copy = self._stopped[kind].pop() if self._stopped[kind] else None
            if kind not in self._sandboxes:
                try:
                    installation = find_installation(self._target.options.slurm, layout.settings.accounting)
                    if installation.version != self._target.sandbox.installation.version:
                        raise UsageError(f"Slurm {self._target.scope.cluster.version} has no slurmdbd here")
                    sandbox = self._exit.enter_context(Sandbox(layout, installation))
                    copy = sandbox.start_copy()  # the first makes what the others share
                except UsageError as error:
                    self._sandboxes[kind] = NotApplicable(f"the sandbox cannot have an accounting database: {error}")
                    if kind == _PLAIN:
                        del self._sandboxes[kind]
                        raise
                else:
                    self._sandboxes[kind] = sandbox
                    return copy
        if isinstance(found := self._sandboxes[kind], NotApplicable):
            raise found
        if not copy:
            return found.start_copy(layout)
        copy.start_afresh(layout)
        return copy


layout_of = functools.cache(features.layout_with)


def planned_scope(stage: str, version: str) -> Scope:
    """That of a stage with features, before it has started."""
    return _scope_of(replace(layout_of(stage), version=version))


def _scope_of(cluster: Cluster) -> Scope:
    partition = cluster.partition(None)
    assert partition
    return Scope(cluster, partition, sandbox=True, whole_cluster=True, fits=fits)
