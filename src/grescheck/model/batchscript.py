"""Reads the #SBATCH lines of a script as sbatch does."""

from __future__ import annotations

import re
import shlex
from typing import Callable

from grescheck.errors import UsageError


def directives(script: str, source: str, note: Callable[[str], None] = lambda _: None) -> list[str]:
    """The options, with `:` between heterogeneous components. `note` is told of lines that sbatch passes over."""
    if not script.startswith("#!"):
        raise UsageError(f"{source}: sbatch refuses a script whose first line does not start with #!")
    arguments, in_header = [], True
    for number, line in enumerate(script.split("\n"), 1):
        if line.startswith("#SBATCH") and in_header:
            try:
                words = shlex.split(line.removeprefix("#SBATCH"), comments=True)
            except ValueError as error:
                raise UsageError(f"{source}: line {number}: {error}") from error
            arguments += [":" if word.lower() in ("hetjob", "packjob") else word for word in words]
        elif re.match(r"\s*# ?SBATCH", line, re.IGNORECASE):
            why = "it does not start with exactly #SBATCH" if in_header else "it follows the first command"
            note(f"sbatch ignores line {number}, because {why}: {line.strip()}")
        elif line.strip() and not line.lstrip().startswith("#"):
            in_header = False
    return arguments
