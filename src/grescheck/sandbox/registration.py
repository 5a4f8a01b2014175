"""Asks the controller which slurmd have registered, and whether those are new ones."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Sequence

from grescheck.errors import NoEvidence
from grescheck.model.release import Release
from grescheck.slurm.client import Client

StartTimes = set[tuple[str, str]]  # of each slurmd that has registered, after its node's name

_SHOW_NODES = ("scontrol", "--all", "--oneliner", "show", "nodes")
# A node whose registration was refused, as for a missing GPU, is drained and stays UNKNOWN.
_YET_TO_REGISTER = re.compile(r"State=(UNKNOWN(?!\S*INVALID_REG)|\S*\*)")


def registered(client: Client, release: Release) -> set[str]:
    return {
        line.split()[0].removeprefix("NodeName=")
        for line in client.run(*_SHOW_NODES).stdout.splitlines()
        if f" Version={release}" in line and not _YET_TO_REGISTER.search(line)
    }


def past_start_times(client: Client, nodes: Sequence[str]) -> StartTimes:
    """The controller goes on showing a node as up. Only a later start time, in seconds, tells of a new slurmd."""
    earlier = _start_times(client, nodes)
    time.sleep(max(0, max((int(start) for _, start in earlier), default=0) + 1.05 - time.time()))
    return earlier


def are_new(client: Client, nodes: Sequence[str], earlier: StartTimes) -> bool:
    with contextlib.suppress(NoEvidence):  # the controller may be starting too
        return earlier.isdisjoint(_start_times(client, nodes))
    return False


def _start_times(client: Client, nodes: Sequence[str]) -> StartTimes:
    text = client.output(*_SHOW_NODES, ",".join(nodes), extra={"SLURM_TIME_FORMAT": "%s"})
    return set(re.findall(r"^NodeName=(\S+).* SlurmdStartTime=(\d\S*)", text, re.MULTILINE))
