"""What an audit adds to the run record. Its size does not grow with the number of jobs."""

from __future__ import annotations

from msgspec import Struct, field

AUDIT_FILE = "slurm_tests/audit.py"  # the ids of an audit's checks begin with this
FINDINGS_FILE = "findings.csv"


class Count(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The jobs or nodes that one check applies to."""

    judged: int = 0
    broken: int = 0  # of those, how many broke the promise
    not_judged: dict[str, int] = field(default_factory=dict)  # the others, by the reason


class Group(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The findings that have one cause."""

    summary: str  # such as "14 jobs on 3 nodes hold more memory than exists"
    excused_by: str = ""  # the id of an Excuse
    rules: tuple[str, ...]
    example: str  # one finding's expected and actual values
    job_count: int
    job_ids: tuple[int, ...]  # the first ones; findings.csv has all
    node_count: int
    nodes: str  # as ranges


class AuditRecord(Struct, frozen=True, omit_defaults=True, kw_only=True):
    running_jobs: int = 0  # those that a selected check judged
    ended_jobs: int = 0  # likewise, with --since
    nodes: int = 0  # likewise
    is_enough: bool = False  # whether it judged enough to pass
    counts: dict[str, Count] = field(default_factory=dict)  # by check id
    causes: tuple[Group, ...] = ()
