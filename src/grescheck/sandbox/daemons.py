"""Starts and stops a sandbox: what its copies of a layout share."""

from __future__ import annotations

import itertools
import secrets
import threading

from msgspec.structs import replace

from grescheck.model.site import Site
from grescheck.sandbox import accounting, munge
from grescheck.sandbox.cluster import SandboxCluster
from grescheck.sandbox.configuration import Configuration
from grescheck.sandbox.installation import Installation, host_or_debian_program
from grescheck.sandbox.isolation import Isolation
from grescheck.sandbox.slurmrestd import Slurmrestd
from grescheck.slurm.client import clean_environment


class Sandbox:
    """Use as a context manager. Nothing of it outlives the block, or the process."""

    def __init__(self, layout: Site, installation: Installation) -> None:
        self.layout = layout
        self.installation = installation
        self.slurmrestd = Slurmrestd(installation)
        self._copies = itertools.count()
        self._database_lock = threading.Lock()
        self._mariadbd = layout.settings.accounting and host_or_debian_program("mariadbd", "mariadb-server-core")
        self.isolation = Isolation()
        self.folder = self.isolation.folder

    def __enter__(self) -> Sandbox:
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.isolation.close()

    def start_copy(self, layout: Site | None = None) -> SandboxCluster:
        """Starts another cluster of this layout, with its holders. The first must be ready before others start.

        Another layout must have as many nodes, and the same limits in the database.
        """
        return self._start(layout or self.layout, trusts_nodes=True)

    def start_distrustful_copy(self) -> SandboxCluster:
        """Without config_overrides, as a real cluster. Its nodes claim no memory, which the host might lack."""
        nodes = tuple(replace(node, memory=1, reserved_memory=0) for node in self.layout.nodes)
        return self._start(replace(self.layout, nodes=nodes, occupancy=()), trusts_nodes=False)

    def _start(self, layout: Site, trusts_nodes: bool) -> SandboxCluster:
        configuration = Configuration(layout, self.installation, self.folder, next(self._copies), trusts_nodes)
        cluster = SandboxCluster(configuration, self.isolation)
        cluster.create(self._database_lock)
        return cluster

    def _prepare(self) -> None:
        key = self.folder / munge.KEY_FILE
        key.touch(mode=0o600)
        key.write_bytes(secrets.token_bytes(128))
        self.isolation.start_daemons(munge.command(self.installation, self.folder, self.folder), clean_environment())
        if self._mariadbd:
            accounting.start_database(self.isolation, self._mariadbd, clean_environment())
