"""What every target offers."""

from __future__ import annotations

import contextlib
import threading
import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar, TypeVar

from grescheck.errors import NoEvidence, UsageError
from grescheck.model.cluster import Cluster
from grescheck.model.occupancy import Occupancy
from grescheck.model.policy import Policy
from grescheck.model.scope import Scope, choose_partition
from grescheck.model.site import Site, Submit
from grescheck.model.snapshot import Snapshot
from grescheck.rules.admission import fits
from grescheck.slurm.client import Client
from grescheck.slurm.discovery import discover, read_config, reservation_nodes
from grescheck.slurm.read_only import read_only
from grescheck.slurm.records import readable_nodes
from grescheck.slurm.snapshot import may_see_all_jobs, read_snapshot
from grescheck.target.connection import Connection
from grescheck.target.leases import Leases
from grescheck.target.options import TargetOptions

T = TypeVar("T", bound="Target")


class Target(ABC):
    """Starts nothing until it is opened."""

    kind: ClassVar[str]  # for messages
    is_shared: ClassVar[bool]  # with other users and administrators. Otherwise each job has a cluster to itself
    default_max_jobs: ClassVar[int]
    default_queue_timeout: ClassVar[float]
    look_interval: ClassVar[float]  # seconds between looks at the queue
    longest_step_patience: ClassVar[int]  # seconds that a step may wait for its job's resources

    layout: Site | None = None  # the nodes, where they are known before the target is opened
    leases: Leases

    def __init__(self, options: TargetOptions) -> None:
        self.options = options
        self.max_jobs = options.max_jobs or self.default_max_jobs
        self.queue_timeout = options.queue_timeout or self.default_queue_timeout
        # A job whose step never starts keeps its resources for this long, and our next job may be waiting for them.
        self.step_patience = min(self.longest_step_patience, max(10, int(self.queue_timeout / 3)))
        self.created = time.time()
        self.stop = threading.Event()
        self._scope: Scope | None = None
        self.sees_all_jobs = False
        self.unreadable_nodes: list[str] = []  # why, for each. Only a target that just reads goes on without them
        self._exit = contextlib.ExitStack()

    def __enter__(self: T) -> T:
        try:
            self.open()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def open(self) -> None:
        if self._scope:
            return
        self.connect()
        if self.options.read_only:
            self.leases = Leases(Connection(read_only(self.client), self.queue_timeout, self.stop))
        try:
            config = read_config(self.client)
            if self.options.read_only:
                nodes, self.unreadable_nodes = readable_nodes(self.client)
                cluster = discover(self.client, config, nodes)
                self._scope = Scope(cluster, cluster.partitions[0], self.options.submit)
            else:
                self._scope = self._scope_of(discover(self.client, config), config)
            self.sees_all_jobs = may_see_all_jobs(config)
        except NoEvidence as error:
            raise NoEvidence(f"the {self.kind} does not answer: {error}", error.cause, error.said) from error

    def close(self) -> None:
        self._exit.close()

    def occupy(self, connection: Connection, occupancy: Occupancy) -> None:
        """Replaces the holder jobs on a cluster that the caller has to itself."""
        raise UsageError("holder jobs are started only in a sandbox")

    def snapshot(self, connection: Connection) -> Snapshot:
        """Waits through a passing outage."""
        return connection.patiently(lambda: self.snapshot_at_once(connection))

    def snapshot_at_once(self, connection: Connection) -> Snapshot:
        snapshot = read_snapshot(connection.client, self.scope.cluster, self.sees_all_jobs)
        connection.last_snapshot = (time.monotonic(), snapshot)
        return snapshot

    @property
    def connection(self) -> Connection:
        return self.leases.connections[0]

    @property
    def client(self) -> Client:
        return self.connection.client

    @property
    def scope(self) -> Scope:
        assert self._scope
        return self._scope

    @property
    def is_open(self) -> bool:
        return self._scope is not None

    @property
    def most_jobs_in_a_scenario(self) -> int:
        return self.max_jobs

    @property
    def folder(self) -> Path | None:
        """One that all nodes share, and that is removed with the target."""
        return None

    @property
    def command_prefix(self) -> str:
        """What a person types before a command to run it on this target."""
        return ""

    @property
    def notes(self) -> list[str]:
        return []

    @property
    @abstractmethod
    def label(self) -> str: ...

    @abstractmethod
    def connect(self) -> None:
        """Makes `leases` and `client` usable, without choosing a partition."""

    @abstractmethod
    def _scope_of(self, cluster: Cluster, config: dict[str, str]) -> Scope: ...

    def _plain_scope(self, cluster: Cluster, submit: Submit, site: Site | None) -> Scope:
        partition = choose_partition(cluster, submit)
        reserved = reservation_nodes(self.client, submit.reservation) if submit.reservation else frozenset()
        return Scope(cluster, partition, submit, site.policy if site else Policy(), reserved, fits=fits)
