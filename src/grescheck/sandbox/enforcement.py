"""Gives each node of an enforcing sandbox its own cgroups and its own /dev, with GPUs that no driver answers."""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path

from grescheck.errors import UsageError
from grescheck.model.cluster import Node
from grescheck.sandbox.configuration import Configuration

_CGROUPS = Path("/sys/fs/cgroup")
_CONTROLLERS = ("cpuacct", "cpuset", "devices", "freezer", "memory")
_EXPERIMENTAL_MAJORS = (*range(60, 64), *range(120, 128))
_STANDARD_DEVICES = {"null": (1, 3), "zero": (1, 5), "random": (1, 8), "urandom": (1, 9), "tty": (5, 0), "ptmx": (5, 2)}


def check_host() -> None:
    if os.geteuid():
        raise UsageError("this layout constrains jobs with cgroups, which needs root")
    if not all((_CGROUPS / name / "tasks").exists() for name in _CONTROLLERS):
        raise UsageError(
            "this layout needs a host with cgroup v1: under v2, slurmd would take over a part of the host's systemd "
            "hierarchy. The enforcement checks themselves also run on a real cluster with cgroup v2."
        )


def confined(command: str, node: Node, configuration: Configuration) -> str:
    """Shell code that runs a node's slurmd below our own cgroups, which it then takes for the root."""
    hierarchies = _own_cgroups()
    name = f"{configuration.sandbox_folder.name}-{configuration.copy}-{node.name}"
    with (configuration.sandbox_folder / "cgroups").open("a") as listing:
        listing.writelines(f"{parent / name}\n" for parent in hierarchies.values())
    join = []
    for parent in hierarchies.values():
        (parent / name).mkdir()
        for setting in ("cpuset.cpus", "cpuset.mems"):
            if (parent / setting).exists():
                (parent / name / setting).write_text((parent / setting).read_text())
        join.append(f"echo 0 > {shlex.quote(str(parent / name / 'cgroup.procs'))}")
    inside = "\n".join([*_mount_cgroups(list(hierarchies)), *_mount_devices(node), f"exec {command}"])
    return f"({'; '.join(join)}; exec unshare --cgroup --mount /bin/sh -ec {shlex.quote(inside)})"


def _own_cgroups() -> dict[str, Path]:
    """Our cgroup in each hierarchy that Slurm uses, by the hierarchy's controllers."""
    entries = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {
        controllers: _CGROUPS / controllers.split(",")[0] / path.lstrip("/")
        for _, controllers, path in entries
        if set(controllers.split(",")) & set(_CONTROLLERS)
    }


def _mount_cgroups(hierarchies: list[str]) -> list[str]:
    return [f"mount -t tmpfs cgroups {_CGROUPS}"] + [
        f"mkdir {_CGROUPS / name}; mount -t cgroup -o {controllers} cgroup {_CGROUPS / name}"
        for controllers in hierarchies
        for name in controllers.split(",")
    ]


def _mount_devices(node: Node) -> list[str]:
    in_use = {int(number) for number in re.findall(r"^ *(\d+) ", Path("/proc/devices").read_text(), re.MULTILINE)}
    unused = next(major for major in _EXPERIMENTAL_MAJORS if major not in in_use)
    devices = dict(_STANDARD_DEVICES)
    for index in range(node.gpu_count):
        devices[f"nvidia{index}"] = (unused, index)
        devices[f"nvidia-cap{index}"] = (unused, node.gpu_count + index)
    return [
        "mount -t tmpfs devices /dev",
        *(f"mknod -m 666 /dev/{name} c {major} {minor}" for name, (major, minor) in devices.items()),
        "mkdir /dev/pts /dev/shm; mount -t devpts devpts /dev/pts; ln -s /proc/self/fd /dev/fd",
    ]
