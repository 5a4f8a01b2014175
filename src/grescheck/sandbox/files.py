"""Writes the files of one copy of a layout."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from pathlib import Path

from msgspec.structs import asdict

from grescheck.errors import UsageError
from grescheck.files import read_text
from grescheck.model.hardware_keys import GENERIC
from grescheck.sandbox import munge
from grescheck.sandbox.conf.lua import JOB_SUBMIT
from grescheck.sandbox.configuration import PLAIN_FILES, Configuration


def make_folders(configuration: Configuration) -> None:
    (configuration.folder / "state").mkdir(parents=True)
    for node in configuration.layout.nodes:
        (configuration.folder / "nodes" / node.name).mkdir(parents=True)
    make_devices(configuration, configuration.gres_conf())


def make_devices(configuration: Configuration, gres_conf: str) -> None:
    """The copies share these."""
    for device in configuration.device_files(gres_conf):
        device.parent.mkdir(exist_ok=True)
        with contextlib.suppress(FileExistsError):
            device.touch() if device.parent.name == PLAIN_FILES else device.symlink_to(os.devnull)


def link_programs(configuration: Configuration) -> None:
    installation = configuration.installation
    shutil.rmtree(configuration.programs, ignore_errors=True)
    configuration.programs.mkdir()
    for name, program in installation.programs.items():
        (configuration.programs / name).symlink_to(program)
    if configuration.plugins and installation.plugins:
        with contextlib.suppress(FileExistsError):
            configuration.plugins.symlink_to(installation.plugins)
    if configuration.needs_own_lua_plugin and installation.plugins:
        _copy_lua_plugin(installation.plugins / "job_submit_lua.so", configuration.folder / "plugins")


def _copy_lua_plugin(plugin: Path, folder: Path) -> None:
    """The copy reads the script from the controller's working folder, and never the host's own."""
    name = JOB_SUBMIT.encode()
    code = plugin.read_bytes() if plugin.exists() else b""
    code, count = re.subn(rb"/[!-~]*/job_submit\.lua(?=\0)", lambda path: name.ljust(len(path[0]), b"\0"), code)
    if not count:
        raise UsageError(f"this Slurm cannot run the layout's {JOB_SUBMIT}; use 21.08 or later")
    folder.mkdir(exist_ok=True)
    (folder / plugin.name).write_bytes(code)


def rendered(configuration: Configuration) -> dict[str, str]:
    """The text of each file that the layout gives, by name."""
    files = {
        "slurm.conf": configuration.slurm_conf(munge.socket_in(configuration.sandbox_folder)),
        "gres.conf": configuration.gres_conf(),
    }
    if text := configuration.cgroup_conf():
        files["cgroup.conf"] = text
    for key, source in asdict(configuration.layout.scripts).items():
        if source:
            files[JOB_SUBMIT if key == "job_submit" else key] = read_text(Path(source))
    return {**files, **configuration.own.files} if configuration.own else files


def write(configuration: Configuration, files: dict[str, str]) -> None:
    shared_socket = f"AuthInfo=socket={munge.socket_in(configuration.sandbox_folder)}"
    has_own_munge = not configuration.installation.multiple_slurmd
    for name, text in files.items():
        path = configuration.folder / name
        earlier = int(path.stat().st_mtime) if path.exists() else 0
        path.write_text(text, encoding="utf-8")
        # The controller loads the script again only if it is newer by a whole second.
        if name == JOB_SUBMIT and path.stat().st_mtime < earlier + 1:
            os.utime(path, (earlier + 1, earlier + 1))
        if path.suffix not in (".conf", ".yaml"):
            path.chmod(0o700)
            continue
        for folder in _folders_with_own_files(configuration):
            own_socket = f"AuthInfo=socket={munge.socket_in(folder)}" if has_own_munge else shared_socket
            (folder / name).write_text(text.replace(shared_socket, own_socket), encoding="utf-8")


def remove(configuration: Configuration, name: str) -> None:
    for folder in (configuration.folder, *_folders_with_own_files(configuration)):
        (folder / name).unlink(missing_ok=True)


def has_own_files(configuration: Configuration, node: str) -> bool:
    """Whether the node needs a slurm.conf of its own.

    Without multiple-slurmd support, Slurm rejects a credential that the same munged has decoded before. And it looks
    for a node's fake GPUs beside slurm.conf.
    """
    made_up = configuration.hardware.get(node)
    return not configuration.installation.multiple_slurmd or bool(made_up and made_up.autodetect == GENERIC)


def _folders_with_own_files(configuration: Configuration) -> list[Path]:
    names = configuration.layout.nodes_by_name
    return [configuration.folder / "nodes" / name for name in names if has_own_files(configuration, name)]
