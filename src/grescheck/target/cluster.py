"""The cluster that this machine is configured for, on which we are one user among others."""

from __future__ import annotations

import dataclasses

from grescheck.model.cluster import Cluster
from grescheck.model.scope import Scope
from grescheck.model.site import Submit
from grescheck.slurm.client import Client
from grescheck.slurm.discovery import discover_restrictions, is_federated
from grescheck.target.base import Target
from grescheck.target.connection import Connection
from grescheck.target.leases import Leases


class ClusterTarget(Target):
    kind = "cluster"
    is_shared = True
    default_max_jobs = 8
    default_queue_timeout = 300
    look_interval = 1
    longest_step_patience = 30

    @property
    def label(self) -> str:
        if not self.is_open:
            return "the configured cluster"
        cluster = self.scope.cluster
        if self.options.read_only:
            return f"cluster {cluster.name} (Slurm {cluster.version})"
        return f"cluster {cluster.name} (partition {self.scope.partition.name}, Slurm {cluster.version})"

    def connect(self) -> None:
        self.leases = Leases(Connection(Client(), self.queue_timeout, self.stop))

    def _scope_of(self, cluster: Cluster, config: dict[str, str]) -> Scope:
        site, submit = self.options.site, self.options.submit
        if site:
            submit = Submit(
                **{name: getattr(submit, name) or getattr(site.submit, name) for name in Submit.__struct_fields__}
            )
        scope = self._plain_scope(cluster, submit, site)
        return dataclasses.replace(
            scope,
            whole_cluster=self.options.whole_cluster,
            federated=cluster.settings.accounting and is_federated(self.client),
            restrictions=discover_restrictions(self.client, config, scope.partition),
        )
