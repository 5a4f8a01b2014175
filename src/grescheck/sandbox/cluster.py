"""One copy of a layout, and what only its administrator can do to it. A real cluster has none of this."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
import secrets
import shutil
import signal
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from grescheck.errors import GrescheckError, NoEvidence, NotApplicable, UsageError
from grescheck.model.hardware_keys import GENERIC
from grescheck.model.made_up import MadeUpNode
from grescheck.model.node import Node
from grescheck.model.occupancy import Occupancy
from grescheck.model.release import Release
from grescheck.model.site import Site
from grescheck.model.states import TextEnum
from grescheck.polling import poll
from grescheck.sandbox import accounting, detection, enforcement, files, holders, munge, node_view, registration
from grescheck.sandbox.conf.lua import JOB_SUBMIT
from grescheck.sandbox.configuration import Configuration
from grescheck.sandbox.installation import Installation
from grescheck.sandbox.isolation import Isolation
from grescheck.sandbox.waiting import wait_for_start
from grescheck.slurm import control
from grescheck.slurm.client import Client, clean_environment
from grescheck.slurm.queue import my_jobs

_TIME_TO_END_JOBS = 10  # seconds
_RECONFIGURE_RESTARTS = Release(23, 11)
_ACCEPTS_ALL = "".join(f"function slurm_job_{hook}() return slurm.SUCCESS end\n" for hook in ("submit", "modify"))


class Daemon(TextEnum):
    SLURMCTLD = "slurmctld"
    SLURMD = "slurmd"


class SandboxCluster:
    """Where a method takes `nodes`, it acts on the slurmd of those, or else of all."""

    def __init__(self, configuration: Configuration, isolation: Isolation) -> None:
        self._configuration, self._isolation = configuration, isolation
        self._written: set[str] = set()
        self._holders: list[int] = []
        self._silent: set[str] = set()
        self._database_lock: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
        self.hardware = dict(configuration.hardware)  # by node, as its next slurmd will find it
        self.folder = configuration.folder
        self.client = Client(_environment(configuration), isolation.client_prefix)

    @property
    def installation(self) -> Installation:
        return self._configuration.installation

    def create(self, database_lock: contextlib.AbstractContextManager[object]) -> None:
        configuration = self._configuration
        files.make_folders(configuration)
        files.link_programs(configuration)
        self.write(files.rendered(configuration))
        self._require_readable_files()
        if configuration.layout.settings.accounting:
            self._database_lock = database_lock
            with database_lock:
                if configuration.copy == 0:
                    self._start_slurmdbd()
                accounting.add_cluster(configuration, self.client)
        self.start_all()
        if configuration.layout.settings.accounting:
            with database_lock:
                accounting.add_limits(configuration, self.client)
        self._apply_node_states()
        self.occupy(configuration.layout.occupancy)

    def occupy(self, occupancy: Occupancy) -> None:
        """Starts these holder jobs, in place of any earlier ones."""
        earlier, self._holders = self._holders, []
        holders.end_holders(self.client, earlier)
        if occupancy:
            with self._without_job_submit():
                self._holders = holders.start_holders(self.client, self._configuration.layout, occupancy)

    def read(self, name: str) -> str:
        return (self.folder / name).read_text(encoding="utf-8")

    def write(self, texts: Mapping[str, str]) -> None:
        """Replaces files such as slurm.conf, by name. The daemons are not told."""
        if strange := [name for name in texts if not re.fullmatch(r"\w[\w.-]*", name)]:
            raise UsageError(f"{strange[0]!r} is not the name of a file beside slurm.conf")
        self._written.update(texts)
        files.write(self._configuration, dict(texts))

    def reconfigure(self, texts: Mapping[str, str]) -> None:
        """Replaces these files, and runs `scontrol reconfigure`. For what that cannot change, write and restart."""
        # If another copy changes the database meanwhile, 24.11's slurmdbd and this controller wait for each other.
        with self._database_lock, self._replacing_slurmds(does=self.installation.release >= _RECONFIGURE_RESTARTS):
            self.write(texts)
            control.reconfigure(self.client)

    def restart(self, daemon: Daemon, nodes: Sequence[str] = (), as_backup: bool = False) -> None:
        """On the same state, so jobs run on. Returns once the nodes have registered."""
        with self._replacing_slurmds(nodes, does=daemon == Daemon.SLURMD):
            self.stop(daemon, nodes)
            self._start_controller("-D -R") if as_backup else self.start(daemon, nodes)

    def restart_with(self, texts: Mapping[str, str]) -> None:
        """Stops all daemons, replaces these files, and starts them again on the same state."""
        with self._replacing_slurmds():
            self.stop_all()
            self.write(texts)
            self.start_all()

    def silence(self, node: str, is_silent: bool) -> None:
        """A silent node answers nothing, and is not waited for."""
        self.send_signal(signal.SIGSTOP if is_silent else signal.SIGCONT, Daemon.SLURMD, [node])
        self._silent.add(node) if is_silent else self._silent.discard(node)
        self.wait_for_nodes()

    def controller_lives(self) -> bool:
        try:
            self.send_signal(signal.SIGCONT, Daemon.SLURMCTLD)
        except (GrescheckError, OSError, ValueError):
            return False
        return True

    def controller_dies_within(self, seconds: float) -> bool:
        """A crashed controller's connections close before it is gone."""
        return bool(poll(lambda: not self.controller_lives(), seconds))

    def node(self, name: str) -> Node:
        """As the layout has it."""
        return self._configuration.layout.node(self._node_names([name])[0])

    def gres_conf_of(self, node: Node) -> str:
        """The lines for a node that differs from the layout's. Their device files are made."""
        text = self._configuration.gres_lines(node)
        files.make_devices(self._configuration, text)
        return text

    def list_gres(self, node: str) -> str:
        """What `slurmd -G` prints on that node."""
        [name] = self._node_names([node])
        command, listing = self._slurmd(name, "-G"), self.folder / "nodes" / name / "gres.txt"
        if self._configuration.enforces:  # even this sets up cgroups, which must not be the host's
            command = enforcement.confined(command, f"{name}-{secrets.token_hex(4)}", self._configuration)
        self._isolation.start_daemons(f"{command} >{listing} 2>&1 || :", self.client.variables())
        return listing.read_text(errors="replace")

    def stop(self, daemon: Daemon, nodes: Sequence[str] = ()) -> None:
        if daemon == Daemon.SLURMD:
            self.require_restartable_nodes()
        self._isolation.stop_daemons(self._pid_files(daemon, nodes))

    def start(self, daemon: Daemon, nodes: Sequence[str] = (), forget_jobs: bool = False) -> None:
        """Returns once the daemon listens, which is before the nodes have registered."""
        options = "-D -c" if forget_jobs else "-D"
        if Daemon(daemon) is Daemon.SLURMCTLD:
            self._start_controller(options)
        else:
            self._start_nodes(options, nodes)

    def start_all(self, forget_jobs: bool = False) -> None:
        # The controller first: a slurmd that finds none waits a second before it tries again.
        try:
            for daemon in Daemon:
                self.start(daemon, forget_jobs=forget_jobs)
            self.wait_for_nodes()
        except GrescheckError as error:
            if (own := self._configuration.own) and "fatal:" in str(error):
                raise own.failure_to_start(self.installation.version, str(error)) from error
            raise

    def stop_all(self) -> None:
        self.require_restartable_nodes()
        for daemon in Daemon:
            self.stop(daemon)

    def send_signal(self, number: signal.Signals, daemon: Daemon, nodes: Sequence[str] = ()) -> None:
        self._isolation.send_signal(number, self._pid_files(daemon, nodes))

    def reset(self) -> None:
        """Back to the layout: no reservations, changed files, or jobs but its holders. The database is not reset."""
        self.shut_down()
        self.start_afresh(self._configuration.layout)

    def shut_down(self) -> None:
        """Ends the jobs and the daemons, which save nothing."""
        self.require_restartable_nodes()
        while self._silent:
            self.send_signal(signal.SIGCONT, Daemon.SLURMD, [self._silent.pop()])
        with contextlib.suppress(NoEvidence):  # without a controller, each slurmd ends its jobs as it starts
            if self.controller_lives() and (job_ids := [entry.job_id for entry in my_jobs(self.client)]):
                control.cancel(self.client, job_ids)
                poll(lambda: not my_jobs(self.client), _TIME_TO_END_JOBS)
        self._isolation.stop_daemons([file for daemon in Daemon for file in self._pid_files(daemon, ())])

    def start_afresh(self, layout: Site) -> None:
        """After shut_down. The layout may be another one, with the same nodes' names and the same database."""
        self._configuration = dataclasses.replace(self._configuration, layout=layout)
        files.make_devices(self._configuration, self._configuration.gres_conf())
        for credentials in self.folder.glob("nodes/*/cred_state*"):  # the job ids start again
            credentials.unlink()
        for log in self.folder.glob("nodes/*/*.log"):  # an old `fatal:` would end the wait for a slow start
            log.unlink()
        shutil.rmtree(self.folder / "state")
        (self.folder / "state").mkdir()
        while self._written:
            files.remove(self._configuration, self._written.pop())
        self.write(files.rendered(self._configuration))
        self.hardware = dict(self._configuration.hardware)
        self.start_all(forget_jobs=True)
        self._apply_node_states()
        self._holders = []
        self.occupy(self._configuration.layout.occupancy)

    def install(self, installation: Installation) -> None:
        """Between stop_all and start_all: changes to another Slurm, with the layout's files and the same state."""
        self._configuration = dataclasses.replace(self._configuration, installation=installation)
        files.link_programs(self._configuration)
        self.write(files.rendered(self._configuration))
        if self._configuration.layout.settings.accounting:  # the copies share slurmdbd, which must be the newest
            self._isolation.stop_daemons([self._configuration.sandbox_folder / "accounting/slurmdbd.pid"])
            self._start_slurmdbd()

    def require_restartable_nodes(self) -> None:
        if self._configuration.enforces:
            raise NotApplicable(
                "the sandbox cannot restart nodes inside their cgroups; leave out `enforce` to try this"
            )

    def wait_for_nodes(self) -> None:
        wait_for_start(self._nodes_are_up, "nodes", self.folder)

    def _require_readable_files(self) -> None:
        """Any client reads slurm.conf first, and this one needs no daemon."""
        if own := self._configuration.own:
            done = self.client.run("scontrol", "show", "hostnames", "n1")
            if done.returncode:
                raise own.failure_to_start(self.installation.version, done.stderr)

    @contextlib.contextmanager
    def _without_job_submit(self) -> Iterator[None]:
        """The site's plugin could refuse a holder, or change its size."""
        if not (self.folder / JOB_SUBMIT).exists():
            yield
            return
        script = self.read(JOB_SUBMIT)
        files.write(self._configuration, {JOB_SUBMIT: _ACCEPTS_ALL})
        try:
            yield
        finally:
            files.write(self._configuration, {JOB_SUBMIT: script})

    def _pid_files(self, daemon: Daemon, nodes: Sequence[str]) -> list[Path]:
        if Daemon(daemon) is Daemon.SLURMCTLD:
            return [self.folder / "slurmctld.pid"]
        return [self.folder / "nodes" / name / "slurmd.pid" for name in self._node_names(nodes)]

    def _node_names(self, nodes: Sequence[str]) -> Sequence[str]:
        known = self._configuration.layout.nodes_by_name
        if unknown := [name for name in nodes if name not in known]:
            raise UsageError(f"the sandbox has no node {unknown[0]!r}")
        return nodes or list(known)

    def _start_slurmdbd(self) -> None:
        socket = munge.socket_in(self._configuration.sandbox_folder)
        accounting.start_slurmdbd(self._isolation, self._configuration, socket, self.client)

    def _start_controller(self, options: str) -> None:
        log = self.folder / "slurmctld.log"
        if log.exists():
            log.replace(log.with_suffix(".before"))
        # Only this copy's logs may end the wait: another's daemon can have died of what its history did.
        command = f"cd {self.folder}; slurmctld {options} 2>controller-start.log &"
        self._isolation.start_daemons(command, self.client.variables())
        wait_for_start(lambda: log.exists() and b"Running as primary" in log.read_bytes(), "controller", self.folder)

    def _start_nodes(self, options: str, nodes: Sequence[str]) -> None:
        # Node names and the folder hold no character that a shell gives meaning to.
        configuration, lines = self._configuration, []
        for name in self._node_names(nodes):
            command, folder = self._slurmd(name, options), self.folder / "nodes" / name
            if not (self.installation.multiple_slurmd or munge.socket_in(folder).exists()):
                lines.append(munge.command(self.installation, configuration.sandbox_folder, folder))
            if name in self.hardware:
                command = f"{command} 2>>{folder}/start.log"  # where a wait for the nodes looks
            if configuration.enforces:
                command = enforcement.confined(command, name, configuration)
            lines.append(f"{command} &")
        script = self.folder / "start-nodes"
        script.write_text("\n".join(lines) + "\n")
        self._isolation.start_daemons(f". {script}", self.client.variables())

    def _slurmd(self, name: str, options: str) -> str:
        programs, folder = self._configuration.programs, self.folder / "nodes" / name
        command = f"{programs}/slurmd {options} -N {name} -d {programs}/slurmstepd"
        if files.has_own_files(self._configuration, name):
            command = f"env SLURM_CONF={folder}/slurm.conf {command}"
        return self._on_made_up_hardware(command, self.hardware[name]) if name in self.hardware else command

    def _on_made_up_hardware(self, command: str, made_up: MadeUpNode) -> str:
        configuration, folder = self._configuration, self.folder / "nodes" / made_up.node.name
        if made_up.autodetect == GENERIC:
            found = detection.fake_gpus_conf(made_up, self.installation.release)
            (folder / detection.FAKE_GPUS).write_text(found, encoding="utf-8")
        major = enforcement.unused_major() if configuration.enforces else 0
        return node_view.showing(command, made_up, folder, major, configuration.layout.sandbox.task_affinity)

    @contextlib.contextmanager
    def _replacing_slurmds(self, nodes: Sequence[str] = (), does: bool = True) -> Iterator[None]:
        """Ends once the new ones have registered."""
        names = self._node_names(nodes)
        earlier = registration.past_start_times(self.client, names) if does else set()
        yield
        if earlier:
            wait_for_start(lambda: registration.are_new(self.client, names, earlier), "nodes", self.folder)
        self.wait_for_nodes()

    def _nodes_are_up(self) -> bool:
        up = registration.registered(self.client, self.installation.release) | self._silent
        return up.issuperset(self._node_names(())) and all(map(Path.exists, self._pid_files(Daemon.SLURMD, ())))

    def _apply_node_states(self) -> None:
        for node in (node for node in self._configuration.layout.nodes if not node.in_service):
            state = "drain" if "drain" in node.state else "down"
            control.take_out_of_service(self.client, node.name, state, node.reason or "as in the layout")


def _environment(configuration: Configuration) -> dict[str, str]:
    inherited = {name: value for name, value in clean_environment().items() if not name.startswith("SLURM_")}
    path = os.pathsep.join([str(configuration.programs), *os.get_exec_path()])
    conf = str(configuration.folder / "slurm.conf")
    # A job that is killed with the sandbox cannot remove its temporary files, so they go in the sandbox's folder.
    return {**inherited, "PATH": path, "SLURM_CONF": conf, "TMPDIR": str(configuration.sandbox_folder)}
