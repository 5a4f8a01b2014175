"""Gives each node of an enforcing sandbox its own cgroups and its own /dev, with GPUs that no driver answers."""

from __future__ import annotations

import os
import re
from pathlib import Path

from grescheck.errors import UsageError
from grescheck.model.node import Node
from grescheck.sandbox import cgroups
from grescheck.sandbox.configuration import Configuration

_EXPERIMENTAL_MAJORS = (*range(60, 64), *range(120, 128))
_STANDARD_DEVICES = {"null": (1, 3), "zero": (1, 5), "random": (1, 8), "urandom": (1, 9), "tty": (5, 0), "ptmx": (5, 2)}


def prepare_host() -> None:
    if os.geteuid():
        raise UsageError("this layout constrains jobs with cgroups, which needs root")
    cgroups.claim_subtree()


def confined(command: str, node: Node, configuration: Configuration) -> str:
    """Shell code that runs a node's slurmd."""
    name = f"{configuration.sandbox_folder.name}-{configuration.copy}-{node.name}"
    return cgroups.in_new_cgroups(command, name, configuration.sandbox_folder / "cgroups", _mount_devices(node))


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
