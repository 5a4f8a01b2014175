"""The run record, run.json. Users keep it for years: add only fields with defaults, or else a new format."""

from __future__ import annotations

import gzip
import re
import zlib
from collections import Counter
from collections.abc import Mapping
from enum import Enum
from pathlib import Path
from typing import Optional, TypeVar, Union

import msgspec
from msgspec import UNSET, Struct, UnsetType, field

from grescheck.errors import ExitCode, UsageError
from grescheck.model.cluster import Cluster
from grescheck.model.gpu import Gpu, SweptGpu
from grescheck.model.occupancy import Holder
from grescheck.results.audit_record import AuditRecord
from grescheck.results.granted import Granted
from grescheck.rules.identity import Fate

FORMAT = 1
KIND = "grescheck run"
FILE_NAME = "run.json"
MAX_BYTES = 512 * 2**20
# The ids of the checks that are about particular nodes begin with these.
INVENTORY_FILE, SWEEP_FILE = "slurm_tests/test_inventory.py", "slurm_tests/test_sweep.py"
AFTERMATH_ID = "aftermath::nodes_are_left_as_they_were"  # the one result that is no check of pytest's
_OUR_BEGINNING = f'{{\n "kind": "{KIND}",\n "format": {FORMAT},'.encode()

Shape = TypeVar("Shape")


class Verdict(str, Enum):
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"
    KNOWN = "known"
    PASS = "pass"
    NOT_APPLICABLE = "not applicable"


class Finding(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """One broken promise."""

    rule: str
    promise: str
    source: str = ""
    expected: str
    actual: str
    node: str = ""
    job_id: int = 0
    excused_by: str = ""  # the id of an Excuse
    code: str = ""  # what kind of claim it was; programs read this, since the prose may change
    subject: str = ""  # which GPU, setting or partition, where a node can have several such findings
    said: str = ""  # Slurm's own words


class Excuse(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """A known defect of Slurm, or a site's waiver."""

    id: str
    title: str
    workaround: str = ""
    reproducer: str = ""


class JobRecord(Struct, frozen=True, omit_defaults=True, kw_only=True):
    request: str
    reproducer: str
    behaviour: dict[str, str]  # what it came to, whichever nodes and split were chosen
    granted: tuple[Granted, ...] = ()  # the same in absolute numbers, for each allocation that it held
    job_ids: tuple[int, ...] = ()
    payload: bool = False  # whether it ran the run's --payload
    raw: str = ""  # kept unless the check passed
    others: tuple[Holder, ...] = ()  # likewise: what other jobs held in its partition
    twin_reproducer: str = ""  # likewise, on a real cluster: sets that up again in a sandbox, and runs the job there


class Result(Struct, frozen=True, omit_defaults=True, kw_only=True):
    id: str
    verdict: Verdict
    promise: str = ""
    source: str = ""
    reason: str = ""
    cause: str = ""  # why it is inconclusive, for programs; `other_jobs` also goes with "not applicable"
    findings: tuple[Finding, ...] = ()
    jobs: tuple[JobRecord, ...] = ()
    script: str = ""  # for a history that broke a promise: the shortest that we found, for a shell
    is_our_error: bool = False
    flaky: tuple[Verdict, ...] = ()  # every verdict of a repeated check, where they differ


class EarlierProof(Struct, frozen=True, kw_only=True):
    """With --proven-within: a GPU that other jobs hold now, as an earlier run proved it."""

    started: str  # that run
    gpu: SweptGpu


class NodeCoverage(Struct, frozen=True, omit_defaults=True, kw_only=True):
    name: str
    gpus: int
    proven: tuple[int, ...] = ()
    failed: tuple[int, ...] = ()
    note: str = ""
    details: tuple[SweptGpu, ...] = ()  # each GPU that the sweep allocated, by index
    earlier: tuple[EarlierProof, ...] = ()  # never among `proven`, or a proof would be renewed without a test

    @property
    def proven_count(self) -> int:
        return len(self.proven) + len(self.earlier)

    @property
    def is_complete(self) -> bool:
        return self.proven_count == self.gpus


class GpuChange(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What became of a physical GPU since an earlier run."""

    kind: Fate
    node: str  # where it is now, or where it is missing
    old: Optional[Gpu] = None  # None if it is new, or if it is not known which GPUs are lost
    new: Optional[Gpu] = None  # None if it is lost
    number: int = 1  # more only for lost GPUs that cannot be named


class Run(Struct, kw_only=True):
    kind: str = KIND
    format: int = FORMAT
    grescheck: str
    started: str
    seconds: float = 0
    finished: bool = False  # False while it runs, and after an interruption
    exit_code: int = ExitCode.INTERRUPTED.value
    target: str
    sandbox: bool
    selection: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    cluster: Optional[Cluster] = None
    results: list[Result] = field(default_factory=list)
    excuses: list[Excuse] = field(default_factory=list)
    coverage: list[NodeCoverage] = field(default_factory=list)
    sweep_is_partial: Union[bool, UnsetType] = UNSET
    payload_digest: Union[str, UnsetType] = UNSET  # tells one --payload from another; the command may hold a secret
    audit: Union[AuditRecord, UnsetType] = UNSET  # only of `grescheck audit`
    gpu_changes: Union[list[GpuChange], UnsetType] = UNSET  # against --baseline
    still_owed: Union[int, UnsetType] = UNSET  # what earlier runs left open, and this run with --lf did not settle
    exit_code_if_saved: Union[int, UnsetType] = UNSET  # set only if some of the run's files could not be written

    def counts(self) -> Counter[Verdict]:
        return Counter(result.verdict for result in self.results)


def swept_node(check_id: str) -> str:
    """The node, if this is the sweep's check of one."""
    return check_id.partition("[")[2].removesuffix("]") if check_id.startswith(SWEEP_FILE) else ""


def kind_of(selection: Mapping[str, str]) -> str:
    """`audit`, `sweep` for a run that selects only that, or else `checks`."""
    if "audit" in selection:
        return "audit"
    chosen = (selection.get(name, "").strip() for name in ("-m", "-k", "paths"))
    return "sweep" if any(re.fullmatch(r"sweep|\S*\btest_sweep\.py\S*", each) for each in chosen) else "checks"


def encode(run: Run) -> bytes:
    """Indented, so that a baseline in git has readable differences."""
    return msgspec.json.format(msgspec.json.encode(run), indent=1) + b"\n"


def load(path: Path) -> Run:
    """From a results folder, or its run.json."""
    return load_as(Run, path / FILE_NAME if path.is_dir() else path)


def load_as(shape: type[Shape], file: Path) -> Shape:
    """`shape` may have fewer fields than Run, which is quicker."""
    try:
        with gzip.open(file) if file.suffix == ".gz" else file.open("rb") as opened:
            data = opened.read(MAX_BYTES + 1).removeprefix(b"\xef\xbb\xbf")
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"{file}: {getattr(error, 'strerror', None) or error}") from error
    if len(data) > MAX_BYTES:
        raise UsageError(f"{file}: larger than the limit of {MAX_BYTES // 2**20} MiB")
    try:
        # Parsing a large record twice takes twice as long, and ours begin alike.
        header = _Header(KIND, FORMAT) if data.startswith(_OUR_BEGINNING) else msgspec.json.decode(data, type=_Header)
        if header.kind != KIND:
            raise UsageError(f"{file}: not a grescheck run record")
        if header.format > FORMAT:
            raise UsageError(f"{file}: format {header.format} is from a newer grescheck; this one reads up to {FORMAT}")
        return msgspec.json.decode(data, type=shape)
    except msgspec.ValidationError as error:
        raise UsageError(f"{file}: not a grescheck run record, or a damaged one: {error}") from error
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UsageError(f"{file}: truncated, or not JSON: {error}") from error


class _Header(Struct):
    kind: str = ""
    format: int = 0
