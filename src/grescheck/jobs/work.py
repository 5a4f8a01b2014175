"""The result of one job or scenario."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Callable

from grescheck.errors import NoEvidence
from grescheck.model.gpu import SweptGpu
from grescheck.model.job import Job
from grescheck.rules.judge import Violation


@dataclass
class Work:
    jobs: list[Job] = field(default_factory=list)
    set_aside: list[Job] = field(default_factory=list)  # refused where even a plain job is, which proves nothing
    violations: list[Violation] = field(default_factory=list)  # of the snapshot rules
    is_judged: bool = False  # whether those also hold the violations of its jobs
    script: str = ""  # that replays a history's failure
    version: str = ""  # of Slurm, where a check's own assertion failed
    error: BaseException | None = None
    logs: dict[str, str] = field(default_factory=dict)  # files for the results folder, by name
    gpus_proven: list[int] = field(default_factory=list)  # by index, on the node that it swept
    gpus_failed: list[int] = field(default_factory=list)
    gpus: list[SweptGpu] = field(default_factory=list)  # all that it booked there
    remarks: list[str] = field(default_factory=list)  # on that node, for the summary
    kept_out: bool = False  # whether other people's jobs are all that left it without evidence
    passes_without: Callable[[list[Violation]], bool] = lambda _: False  # whether only these made its assertion fail
    doubt: Callable[[], NoEvidence | None] = lambda: None  # finds an outside cause for a failure, such as a restart
