"""Asks the cluster's own sbatch what it makes of some options. No job is submitted."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from grescheck.slurm import messages
from grescheck.slurm.client import Client, failure

_EMPTY_SCRIPT = "#!/bin/sh\n"
# sbatch opens this file once it has checked its options, so it stops there and never calls the controller.
_ONLY_READ = ("--test-only", "--bbf=/dev/null/none")
_READ_TO_THE_END = "Invalid --bbf specification"
_DEFINED_OPTION = re.compile(r"(?m)^sbatch: ([a-z][\w-]+) *: (.*)$")


class Forecast(NamedTuple):
    partition: str  # in which the job would start; empty if it would not
    said: str


def objection_to(client: Client, words: Sequence[str]) -> str:
    """Why sbatch refuses one component's options by itself, or nothing."""
    return _objection(client.run("sbatch", *_ONLY_READ, *words, input=_EMPTY_SCRIPT).stderr)


def meaning_of(client: Client, lines: Sequence[str]) -> tuple[list[str], str]:
    """The options that sbatch makes of #PBS or #BSUB lines, and its objection."""
    with_them, without = (
        client.run("sbatch", "--verbose", *_ONLY_READ, input="\n".join([_EMPTY_SCRIPT, *each, ""])).stderr
        for each in (lines, ())
    )
    usual = _DEFINED_OPTION.findall(without)
    defined = [each for each in _DEFINED_OPTION.findall(with_them) if each not in usual]
    return [_as_typed(name, value) for name, value in defined], _objection(with_them)


def forecast(client: Client, words: Sequence[str]) -> Forecast:
    """What `sbatch --test-only` says, after the site's plugins."""
    said = client.run("sbatch", "--test-only", *words, input=_EMPTY_SCRIPT).stderr.strip()
    if messages.OUTAGE.search(said):
        raise failure("`sbatch --test-only` failed", said)
    found = re.search(r"to start at .* in partition (.+)", said)
    return Forecast(found[1].strip() if found else "", said)


def _objection(said: str) -> str:
    if _READ_TO_THE_END in said:
        return ""
    lines = [line.removeprefix("sbatch: ") for line in said.splitlines() if not line.startswith("Try ")]
    return "; ".join(filter(messages.ERROR.search, lines)) or "; ".join(lines[-2:]) or "it prints a text, and exits"


def _as_typed(name: str, value: str) -> str:
    if value in ("set", name):
        return f"--{name}"
    return f"--{name}={re.sub('gres[:/]', '', value) if name == 'gres' else value}"
