"""A client that can only ask. `audit` and `explain` reach a cluster through nothing else."""

from __future__ import annotations

import itertools
import shlex
from collections.abc import Sequence

from grescheck.errors import GrescheckError
from grescheck.slurm.client import Client

_ONLY_REPORT = ("squeue", "sacct")  # whatever their arguments
# These may run `show`, after options that take no value. Any other word would be read as their command.
_OPTIONS_BEFORE_SHOW = {
    "scontrol": ("--all", "--details", "--local", "--oneliner"),
    "sacctmgr": ("--noheader", "--parsable2"),
}


def only_reads(arguments: Sequence[str]) -> bool:
    program, *rest = arguments or ("",)
    if program in _OPTIONS_BEFORE_SHOW:
        return next(itertools.dropwhile(_OPTIONS_BEFORE_SHOW[program].__contains__, rest), "") == "show"
    return program in _ONLY_REPORT


class ReadOnlyClient(Client):
    def command(self, arguments: Sequence[str]) -> list[str]:
        """Every way to run something goes through here."""
        if not only_reads(arguments):
            raise GrescheckError(f"`{shlex.join(arguments)}` could change the cluster, and this command only reads")
        return super().command(arguments)


def read_only(client: Client) -> ReadOnlyClient:
    return ReadOnlyClient(client.environment, client.prefix, client.timeout)
