"""The options that choose a target, and say how to use it."""

from __future__ import annotations

import argparse
import dataclasses
from dataclasses import dataclass, field
from pathlib import Path

from grescheck.errors import UsageError
from grescheck.model import hostlist
from grescheck.model.site import Site, Submit
from grescheck.sandbox.layouts import load_site


@dataclass(frozen=True)
class TargetOptions:
    target: str = "auto"
    slurm: str | None = None
    layout: str | None = None
    occupancy: str | None = None
    further_nodes: frozenset[str] = frozenset()  # which a shrunk twin keeps too
    submit: Submit = field(default_factory=Submit)
    site: Site | None = None
    max_jobs: int | None = None
    queue_timeout: float | None = None
    whole_cluster: bool = False
    allow_preemption: bool = False
    accepts_drained_nodes: bool = False  # a job that waits for a node which the layout drains has its result
    read_only: bool = False  # for audit and explain, which choose no partition and can send nothing


def options_from(arguments: argparse.Namespace) -> TargetOptions:
    """From whichever of the shared options a command has."""
    given = {name: value for name, value in vars(arguments).items() if value not in (None, False)}
    if empty := [
        name
        for name in (*Submit.__struct_fields__, "slurm", "layout", "occupancy", "site", "out", "payload", "baseline")
        if not str(given.get(name, "-")).strip()
    ]:
        raise UsageError(f"--{empty[0]} is empty")
    try:
        hostlist.expand(given.get("nodelist", ""))
    except ValueError as error:
        raise UsageError(f"--nodelist: {error}") from error
    submit = Submit(**{name: given[name] for name in Submit.__struct_fields__ if name in given})
    site = load_site(Path(given["site"])) if "site" in given else None
    plain = {field.name: given[field.name] for field in dataclasses.fields(TargetOptions) if field.name in given}
    return TargetOptions(**{**plain, "submit": submit, "site": site})
