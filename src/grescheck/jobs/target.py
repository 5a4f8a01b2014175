"""Chooses between the cluster and a sandbox, and opens the one chosen."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import os
import re
import shlex
import shutil
import threading
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from grescheck.errors import NoEvidence, UsageError
from grescheck.jobs.lanes import Lane, Lanes
from grescheck.model import hostlist
from grescheck.model.cluster import Cluster
from grescheck.model.policy import Policy
from grescheck.model.scope import Restrictions, Scope, choose_partition
from grescheck.model.site import Site, Submit
from grescheck.sandbox.daemons import Sandbox
from grescheck.sandbox.installation import check_choice, find_installation
from grescheck.sandbox.layouts import DEFAULT_LAYOUT, load_layout, load_site
from grescheck.slurm.client import Client
from grescheck.slurm.discovery import discover, discover_restrictions, is_federated, reservation_nodes
from grescheck.slurm.preemption import preemption_risk

_CONFIGURATION_FILES = ("/etc/slurm", "/etc/slurm-llnl", "/usr/local/etc", "/run/slurm/conf")
_NOT_CONFIGURED = re.compile(
    "Could not establish a configuration source|Unable to (establish controller|process configuration)"
)
_NODES_IN_ALL_COPIES = 48
_COPIES_WITH_A_DATABASE = 6


@dataclass(frozen=True)
class TargetOptions:
    target: str = "auto"
    slurm: str | None = None
    layout: str | None = None
    submit: Submit = field(default_factory=Submit)
    site: Site | None = None
    max_jobs: int | None = None
    queue_timeout: float | None = None
    whole_cluster: bool = False
    allow_preemption: bool = False


class Target:
    """Starts nothing until it is opened."""

    def __init__(self, options: TargetOptions) -> None:
        self.options = options
        if options.target == "cluster" and (options.slurm or options.layout):
            raise UsageError("--slurm and --layout describe a sandbox, so they cannot go with --target cluster")
        self.is_sandbox = bool(options.slurm or options.layout) or (
            not cluster_is_configured() if options.target == "auto" else options.target == "sandbox"
        )
        check_choice(options.slurm)
        self.layout = load_layout(options.layout) if self.is_sandbox else None
        self.max_jobs = options.max_jobs or (12 if self.is_sandbox else 8)
        self.queue_timeout = options.queue_timeout or (30 if self.is_sandbox else 300)
        self.stop = threading.Event()
        self.sandbox: Sandbox | None = None
        self._scope: Scope | None = None
        self._risks: dict[tuple[str | None, str], str | None] = {}
        self._exit = contextlib.ExitStack()

    def __enter__(self) -> Target:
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
        try:
            self._scope = self._scope_of(discover(self.client))
        except NoEvidence as error:
            raise NoEvidence(f"the {'sandbox' if self.is_sandbox else 'cluster'} does not answer: {error}") from error

    def connect(self) -> None:
        """Makes `client` usable, without choosing a partition."""
        if self.layout:
            sandbox = self.sandbox = Sandbox(self.layout, find_installation(self.options.slurm))
            self._exit.enter_context(sandbox)
            most = min(self.max_jobs, _NODES_IN_ALL_COPIES // len(self.layout.nodes))
            most = min(most, _COPIES_WITH_A_DATABASE) if self.layout.settings.accounting else most
            self.lanes = Lanes(self._lane(sandbox.start_copy()), lambda: self._lane(sandbox.start_copy()), max(most, 1))
        else:
            self.lanes = Lanes(self._lane(Client()))

    def close(self) -> None:
        self._exit.close()

    @property
    def client(self) -> Client:
        return self.lanes.all[0].client

    @property
    def scope(self) -> Scope:
        assert self._scope
        return self._scope

    @property
    def is_open(self) -> bool:
        return self._scope is not None

    @property
    def layout_name(self) -> str:
        return (self.options.layout or DEFAULT_LAYOUT) if self.is_sandbox else ""

    @property
    def sandbox_command(self) -> str:
        """What goes before a command to run it on this target."""
        options = [f"--{name}={value}" for name in ("slurm", "layout") if (value := getattr(self.options, name))]
        return f"{shlex.join(['grescheck', 'sandbox', *options])} -- " if self.is_sandbox else ""

    @property
    def notes(self) -> list[str]:
        return [f"the sandbox does not mirror {what}" for what in self.layout.not_mirrored] if self.layout else []

    @property
    def label(self) -> str:
        version = self.sandbox.installation.version if self.sandbox else self.options.slurm
        version = self._scope.cluster.version if self._scope else version
        slurm = f", Slurm {version}" if version else ""
        if self.is_sandbox:
            return f"sandbox with fake GPUs (layout {Path(self.layout_name).name}{slurm})"
        if not self._scope:
            return "the configured cluster"
        return f"cluster {self._scope.cluster.name} (partition {self._scope.partition.name}{slurm})"

    @property
    def must_not_preempt(self) -> bool:
        return not (self.is_sandbox or self.options.allow_preemption)

    def preemption_risk(self, partition_name: str | None, qos: str | None = None) -> str | None:
        """Why no job may be sent to that partition."""
        key = (partition_name, qos or self.scope.submit.qos)
        partition = self.scope.cluster.partition(partition_name)
        if key not in self._risks and partition and self.must_not_preempt:
            risk = preemption_risk(self.client, self.scope.cluster, partition, key[1])
            advice = "Choose a --partition or --qos that preempts nobody, or pass --allow-preemption"
            self._risks[key] = risk and f"no job was sent, because {risk}. {advice} if no such job is running."
        return self._risks.get(key)

    def _lane(self, client: Client) -> Lane:
        return Lane(client, self.queue_timeout, self.stop, is_ours=self.is_sandbox)

    def _scope_of(self, cluster: Cluster) -> Scope:
        site, submit = self.options.site or self.layout, self.options.submit
        if self.is_sandbox and site:
            # A twin has none of the site's accounts or reservations.
            submit = replace(submit, partition=submit.partition or site.submit.partition)
        elif site:
            submit = Submit(
                **{name: getattr(submit, name) or getattr(site.submit, name) for name in Submit.__struct_fields__}
            )
        partition = choose_partition(cluster, submit)
        return Scope(
            cluster,
            partition,
            submit,
            site.policy if site else Policy(),
            reservation_nodes(self.client, submit.reservation) if submit.reservation else frozenset(),
            sandbox=self.is_sandbox,
            whole_cluster=self.is_sandbox or self.options.whole_cluster,
            federated=cluster.settings.accounting and not self.is_sandbox and is_federated(self.client),
            restrictions=Restrictions() if self.is_sandbox else discover_restrictions(self.client, partition),
        )


def cluster_is_configured() -> bool:
    if os.environ.get("SLURM_CONF") or os.environ.get("SLURM_CONF_SERVER"):
        return True
    if any(Path(folder, "slurm.conf").exists() for folder in _CONFIGURATION_FILES):
        return True
    if not shutil.which("scontrol"):
        return False
    # Only the client knows its built-in path, and whether DNS names a controller.
    return not _NOT_CONFIGURED.search(Client().run("scontrol", "ping").stderr)


def target_from(arguments: argparse.Namespace) -> Target:
    """From whichever of the shared options a command has."""
    given = {name: value for name, value in vars(arguments).items() if value not in (None, False)}
    if empty := [
        name
        for name in (*Submit.__struct_fields__, "slurm", "layout", "site", "out", "payload", "baseline")
        if not str(given.get(name, "-")).strip()
    ]:
        raise UsageError(f"--{empty[0]} is empty")
    try:
        hostlist.expand(given.get("nodelist", ""))
    except ValueError as error:
        raise UsageError(f"--nodelist: {error}") from error
    submit = Submit(**{name: given[name] for name in Submit.__struct_fields__ if name in given})
    site = load_site(Path(given["site"])) if "site" in given else None
    plain = {field.name: given[field.name] for field in dataclasses.fields(TargetOptions) if field.name in given}
    return Target(TargetOptions(**{**plain, "submit": submit, "site": site}))
