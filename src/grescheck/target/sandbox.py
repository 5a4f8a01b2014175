"""A private sandbox, which starts a copy of its layout for each job that is under way."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from grescheck.model.cluster import Cluster
from grescheck.model.occupancy import Occupancy, spelt
from grescheck.model.scope import Scope
from grescheck.model.site import Site
from grescheck.sandbox.cluster import SandboxCluster
from grescheck.sandbox.conf.folder import SLURM_CONF
from grescheck.sandbox.conf.own import own_lines
from grescheck.sandbox.daemons import Sandbox
from grescheck.sandbox.installation import Installation, check_choice, find_installation
from grescheck.sandbox.layouts import DEFAULT_LAYOUT, load_layout, refusals, shipped_layouts, whole_site
from grescheck.sandbox.room import Room
from grescheck.target.base import Target
from grescheck.target.connection import Connection
from grescheck.target.leases import Leases
from grescheck.target.options import TargetOptions

NOT_MIRRORED = "the sandbox does not mirror"
_NODES_IN_ALL_COPIES = 48
_COPIES_WITH_A_DATABASE = 6
_JOBS_IN_A_SCENARIO = 64


class SandboxTarget(Target):
    kind = "sandbox"
    is_shared = False
    default_max_jobs = 12
    default_queue_timeout = 30
    look_interval = 0.4
    longest_step_patience = 5

    layout: Site
    is_twin: bool  # of somebody's site, so that its names mean what they mean there
    first_copy: SandboxCluster  # the one that `client` reaches

    def __init__(self, options: TargetOptions) -> None:
        super().__init__(options)
        check_choice(options.slurm)
        self.layout = load_layout(options.layout, options.occupancy, options.further_nodes)
        self.is_twin = (options.layout or DEFAULT_LAYOUT) not in shipped_layouts()
        self._copies: dict[Connection, SandboxCluster] = {}
        self._sandbox: Sandbox | None = None

    @property
    def most_jobs_in_a_scenario(self) -> int:
        return _JOBS_IN_A_SCENARIO

    @property
    def sandbox(self) -> Sandbox:
        assert self._sandbox
        return self._sandbox

    @property
    def folder(self) -> Path:
        return self.sandbox.folder

    @property
    def command_prefix(self) -> str:
        names = ("slurm", "layout", "occupancy")
        options = [f"--{name}={value}" for name in names if (value := getattr(self.options, name))]
        return f"{shlex.join(['grescheck', 'sandbox', *options])} -- "

    @property
    def refusals(self) -> list[str]:
        """Why this Slurm would not start on the site itself. The twin does without those settings."""
        return refusals(self.layout, self._installation.release) if own_lines(self.layout) else []

    @functools.cached_property
    def whole_site(self) -> Site:
        return whole_site(self.options.layout) if self.layout.left_out_nodes else self.layout

    @functools.cached_property
    def room(self) -> Room:
        return Room(self.whole_site, self.layout.left_out_nodes)

    def with_nodes(self, further: frozenset[str]) -> SandboxTarget:
        """A larger twin, which is not yet open."""
        return SandboxTarget(dataclasses.replace(self.options, further_nodes=further))

    @functools.cached_property
    def _installation(self) -> Installation:
        return find_installation(self.options.slurm, self.layout.settings.accounting)

    @property
    def notes(self) -> list[str]:
        notes = [*self.refusals, *(f"{NOT_MIRRORED} {what}" for what in self.layout.not_mirrored)]
        return [*notes, f"other jobs hold: {spelt(self.layout.occupancy)}"] if self.layout.occupancy else notes

    @property
    def label(self) -> str:
        version = self._sandbox.installation.version if self._sandbox else self.options.slurm
        slurm = f", Slurm {version}" if version else ""
        used = ", partly used" if self.layout.occupancy else ""
        path = Path(os.path.abspath(self.options.layout or DEFAULT_LAYOUT))
        name = f"{path.parent.name}/{path.name}" if path.name == SLURM_CONF else path.name
        return f"sandbox with fake GPUs (layout {name}{used}{slurm})"

    def connect(self) -> None:
        has_database = self.layout.settings.accounting
        sandbox = self._sandbox = Sandbox(self.layout, self._installation)
        self._exit.enter_context(sandbox)
        most = min(self.max_jobs, _NODES_IN_ALL_COPIES // len(self.layout.nodes))
        if has_database:
            most = min(most, _COPIES_WITH_A_DATABASE)
        self.first_copy = sandbox.start_copy()
        first = self._connection_to(self.first_copy)
        self.leases = Leases(first, lambda: self._connection_to(sandbox.start_copy()), max(most, 1))

    def occupy(self, connection: Connection, occupancy: Occupancy) -> None:
        if occupancy != connection.occupancy:
            _note_holders(connection, ())  # which is what a failure leaves
            self._copies[connection].occupy(occupancy)
            _note_holders(connection, occupancy)

    def copy_behind(self, connection: Connection) -> SandboxCluster:
        return self._copies[connection]

    @contextlib.contextmanager
    def distrustful_copy(self) -> Iterator[SandboxCluster]:
        """A further copy, which is lent to nobody else."""
        assert self._sandbox
        copy = self._sandbox.start_distrustful_copy()
        try:
            yield copy
        finally:
            copy.stop_all()

    def _connection_to(self, copy: SandboxCluster) -> Connection:
        connection = Connection(copy.client, self.queue_timeout, self.stop, stays_down=True)
        assert self._sandbox
        connection.rest = functools.partial(self._sandbox.slurmrestd.api, copy.folder, copy.client)
        self._copies[connection] = copy
        _note_holders(connection, self.layout.occupancy)
        return connection

    def _scope_of(self, cluster: Cluster, config: dict[str, str]) -> Scope:
        site, submit = self.options.site or self.layout, self.options.submit
        # A twin has none of the site's accounts or reservations.
        submit = replace(submit, partition=submit.partition or site.submit.partition)
        return dataclasses.replace(self._plain_scope(cluster, submit, site), sandbox=True, whole_cluster=True)


def _note_holders(connection: Connection, occupancy: Occupancy) -> None:
    connection.occupancy = occupancy
    connection.nodes_at_rest = connection.nodes_now(0) if occupancy else ()
