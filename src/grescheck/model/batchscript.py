"""Reads the #SBATCH lines of a script as sbatch does."""

from __future__ import annotations

import shlex

from grescheck.errors import UsageError


def directives(script: str, source: str) -> list[str]:
    """The options, with `:` between heterogeneous components. Reading stops at the first command."""
    if not script.startswith("#!"):
        raise UsageError(f"{source}: sbatch refuses a script whose first line does not start with #!")
    arguments = []
    for number, line in enumerate(script.split("\n"), 1):
        if line.startswith("#SBATCH"):
            try:
                words = shlex.split(line.removeprefix("#SBATCH"), comments=True)
            except ValueError as error:
                raise UsageError(f"{source}: line {number}: {error}") from error
            arguments += [":" if word.lower() in ("hetjob", "packjob") else word for word in words]
        elif line.strip() and not line.lstrip().startswith("#"):
            break
    return arguments
