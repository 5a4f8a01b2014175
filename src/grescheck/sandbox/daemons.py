"""Starts and stops a sandbox: one or more independent copies of a layout."""

from __future__ import annotations

import dataclasses
import itertools
import os
import re
import secrets
import shutil
import threading
from pathlib import Path
from typing import Callable

from msgspec.structs import asdict

from grescheck.files import read_text
from grescheck.model.site import Site
from grescheck.sandbox import accounting, enforcement
from grescheck.sandbox.configuration import PLAIN_FILES, Configuration
from grescheck.sandbox.installation import Installation, host_or_debian_program
from grescheck.sandbox.isolation import Isolation
from grescheck.sandbox.waiting import wait_until
from grescheck.slurm.client import Client, clean_environment


class Sandbox:
    """Use as a context manager. Nothing of it outlives the block, or the process."""

    def __init__(self, layout: Site, installation: Installation) -> None:
        self.layout = layout
        self.installation = installation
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

    def start_copy(self) -> Client:
        """Starts another idle cluster of this layout. The first must be ready before others start."""
        configuration = Configuration(self.layout, self.installation, self.folder, next(self._copies))
        client = Client(self._environment(configuration), self.isolation.client_prefix)
        self._write_files(configuration)
        if self._mariadbd:
            with self._database_lock:
                if configuration.copy == 0:
                    accounting.start_slurmdbd(self.isolation, configuration, self._munge_socket(self.folder), client)
                accounting.add_cluster(configuration, client)
        self._start_daemons(configuration, client)
        if self._mariadbd:
            with self._database_lock:
                accounting.add_limits(configuration, client)
        for node in self.layout.nodes:
            if not node.in_service:
                state = "drain" if "drain" in node.state else "down"
                reason = f"Reason={node.reason or 'as in the layout'}"
                client.output("scontrol", "update", f"NodeName={node.name}", f"State={state}", reason)
        return client

    def upgrade(self, installation: Installation, while_stopped: Callable[[Path], None]) -> None:
        """Restarts the first copy's daemons from another Slurm, on the same state. Its jobs run on meanwhile."""
        configuration = Configuration(self.layout, self.installation, self.folder, 0)
        client = Client(self._environment(configuration), self.isolation.client_prefix)
        pid_files = [configuration.folder / "slurmctld.pid", *configuration.folder.glob("nodes/*/slurmd.pid")]
        self.isolation.stop_daemons([*pid_files, *self.folder.glob("accounting/slurmdbd.pid")])
        while_stopped(configuration.folder / "state")
        self.installation = installation
        configuration = dataclasses.replace(configuration, installation=installation)
        self._link_programs()
        self._write_configuration(configuration, configuration.folder, self._munge_socket(self.folder))
        (configuration.folder / "slurmctld.log").rename(configuration.folder / "slurmctld.before")
        if self._mariadbd:
            accounting.start_slurmdbd(self.isolation, configuration, self._munge_socket(self.folder), client)
        self._start_daemons(configuration, client)

    def _start_daemons(self, configuration: Configuration, client: Client) -> None:
        # A slurmd that finds no controller waits a second before it tries again.
        self.isolation.start_daemons("slurmctld -D &", client.variables())
        log = configuration.folder / "slurmctld.log"
        wait_until(lambda: log.exists() and b"Running as primary" in log.read_bytes(), "controller", self.folder)
        self._start_nodes(configuration, client)
        wait_until(lambda: self._nodes_are_up(client), "nodes", configuration.folder)

    def _link_programs(self) -> None:
        """A running slurmstepd keeps loading its own release's plugins, so each release has its own link."""
        shutil.rmtree(self.folder / "bin", ignore_errors=True)
        (self.folder / "bin").mkdir()
        for name, program in self.installation.programs.items():
            (self.folder / "bin" / name).symlink_to(program)
        plugins = Configuration(self.layout, self.installation, self.folder, 0).plugins
        if plugins and self.installation.plugins and not plugins.exists():
            plugins.symlink_to(self.installation.plugins)

    def _prepare(self) -> None:
        self._link_programs()
        key = self.folder / "munge.key"
        key.touch(mode=0o600)
        key.write_bytes(secrets.token_bytes(128))
        self.isolation.start_daemons(self._munged(self.folder), clean_environment())
        if self._mariadbd:
            accounting.start_database(self.isolation, self._mariadbd, clean_environment())

    def _environment(self, configuration: Configuration) -> dict[str, str]:
        inherited = {name: value for name, value in clean_environment().items() if not name.startswith("SLURM_")}
        path = os.pathsep.join([str(self.folder / "bin"), *os.get_exec_path()])
        conf = str(configuration.folder / "slurm.conf")
        # A job that is killed with the sandbox cannot remove its temporary files.
        return {**inherited, "PATH": path, "SLURM_CONF": conf, "TMPDIR": str(self.folder)}

    def _write_files(self, configuration: Configuration) -> None:
        folder = configuration.folder
        (folder / "state").mkdir(parents=True)
        self._write_configuration(configuration, folder, self._munge_socket(self.folder))
        for node in self.layout.nodes:
            (folder / "nodes" / node.name).mkdir(parents=True)
        if configuration.copy == 0 and not configuration.enforces:
            for device in configuration.device_files():
                device.parent.mkdir(exist_ok=True)
                device.touch() if device.parent.name == PLAIN_FILES else device.symlink_to(os.devnull)
        for key, source in asdict(self.layout.scripts).items():
            if source:
                script = folder / ("job_submit.lua" if key == "job_submit" else key)
                script.write_text(read_text(Path(source)), encoding="utf-8")
                script.chmod(0o700)

    @staticmethod
    def _write_configuration(configuration: Configuration, folder: Path, munge_socket: Path) -> None:
        (folder / "slurm.conf").write_text(configuration.slurm_conf(munge_socket))
        (folder / "gres.conf").write_text(configuration.gres_conf())
        if text := configuration.cgroup_conf():
            (folder / "cgroup.conf").write_text(text)

    def _start_nodes(self, configuration: Configuration, client: Client) -> None:
        # Node names and the folder hold no character that a shell gives meaning to.
        lines = []
        for node in self.layout.nodes:
            command = f"{self.folder}/bin/slurmd -D -N {node.name} -d {self.folder}/bin/slurmstepd"
            if not self.installation.multiple_slurmd:
                # Such a build takes a credential that another node has decoded for a replay.
                folder = configuration.folder / "nodes" / node.name
                self._write_configuration(configuration, folder, self._munge_socket(folder))
                lines += [self._munged(folder)] * (not self._munge_socket(folder).exists())
                command = f"env SLURM_CONF={folder}/slurm.conf {command}"
            lines.append(
                f"{enforcement.confined(command, node, configuration) if configuration.enforces else command} &"
            )
        script = configuration.folder / "start-nodes"
        script.write_text("\n".join(lines) + "\n")
        self.isolation.start_daemons(f". {script}", client.variables())

    def _nodes_are_up(self, client: Client) -> bool:
        """Each has registered, from the release that is meant to run."""
        lines = client.run("scontrol", "--all", "--oneliner", "show", "nodes").stdout.splitlines()
        up = [
            line
            for line in lines
            if f" Version={self.installation.release}" in line and not re.search(r"State=(UNKNOWN|\S*\*)", line)
        ]
        return len(up) == len(self.layout.nodes)

    def _munged(self, folder: Path) -> str:
        """--force lets the socket stay in a folder that only this user can enter."""
        files = " ".join(f"--{kind}-file={folder}/munged.{kind}" for kind in ("pid", "log", "seed"))
        key = f"--key-file={self.folder}/munge.key"
        return (
            f"{self.folder}/bin/munged --force --group-update-time=-1 {key} --socket={self._munge_socket(folder)} "
            f"{files}"
        )

    @staticmethod
    def _munge_socket(folder: Path) -> Path:
        return folder / "munge"
