"""What a rule finds, as data. rules/wording.py makes the prose."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from enum import auto
from types import MappingProxyType
from typing import Any, NamedTuple

from grescheck.model.states import TextEnum


class Code(TextEnum):
    """What a claim is about. Known defects and run records name these, so a released one keeps its meaning."""

    @staticmethod
    def _generate_next_value_(name: str, *_: Any) -> str:
        return name.lower()

    STATED = auto()  # by a check, in its own words
    # Whether the job and its step ran
    RUNS = auto()
    IS_REFUSED = auto()
    IS_DECIDED = auto()
    CONTROLLER_SURVIVES = auto()
    STEP_STARTS = auto()
    STEP_IS_CREATED = auto()
    # Counts
    GRES_COUNT = auto()
    GRES_ON_OFFER = auto()
    GPU_COUNT = auto()
    UNREQUESTED_GPUS = auto()
    DISTINCT_GPUS = auto()
    GPU_HOLDERS = auto()
    COMPONENT_COUNT = auto()
    NODE_LINES = auto()
    NODE_COUNT = auto()
    NAMED_NODES = auto()
    BARRED_NODES = auto()
    TASK_COUNT = auto()
    TASKS_ON_NODE = auto()
    TASK_NODES = auto()
    # CPUs
    CPUS_FOR_GPUS = auto()
    CPUS_FOR_TASKS = auto()
    MOST_CPUS_ON_NODE = auto()
    MOST_CPUS_IN_ALL = auto()
    NUM_CPUS = auto()
    NODE_CPUS = auto()
    CPU_SOCKETS = auto()
    # Memory
    NODE_MEMORY = auto()
    MEMORY_OF_ONE_CPU = auto()
    TRES_MEMORY = auto()
    MEMORY_WITHIN_NODE = auto()
    MAX_MEM_PER_NODE = auto()
    MAX_MEM_PER_CPU = auto()
    # What tasks see
    OWN_GPUS = auto()
    OWN_GPUS_RENUMBERED = auto()
    TASK_GPU_COUNT = auto()
    GPUS_IN_VARIABLE = auto()
    GPUS_SEEN_IN_ALL = auto()
    TASKS_ON_GPU = auto()
    MAPPED_GPUS = auto()
    GPUS_IN_COMMON = auto()
    SHARE_CAPACITY = auto()
    VARIABLE = auto()
    NUMBERING = auto()
    SCRIPT_GPU_COUNT = auto()
    OPENED_GPUS = auto()
    CGROUP_LIMIT = auto()
    # Further steps
    STEP_NODES = auto()
    STEP_GPU_COUNT = auto()
    STEP_WITHOUT_GRES = auto()
    STEP_TASK_GPU_COUNT = auto()
    STEPS_DISJOINT = auto()
    # Accounting
    TRES_COUNT = auto()
    OBSERVED_NODES = auto()
    OBSERVED_TRES = auto()
    # All the jobs of a node
    JOBS_ON_GPU = auto()
    JOBS_ON_CORE = auto()
    BOOKED_GRES = auto()
    BOOKED_INDEXES = auto()
    BOOKED_SHARES = auto()
    BOOKED_MEMORY = auto()
    BOOKED_CPUS = auto()
    GRES_CAPACITY = auto()
    INDEX_CAPACITY = auto()
    MEMORY_CAPACITY = auto()
    CPU_CAPACITY = auto()
    CORE_CAPACITY = auto()
    STAYS_IN_SERVICE = auto()
    HOLDS_NOTHING = auto()
    # The site file
    NODE_EXISTS = auto()
    IN_SERVICE = auto()
    DECLARED_VALUE = auto()
    NO_EXTRA_NODE = auto()
    PARTITION_EXISTS = auto()
    PARTITION_MEMBER = auto()
    NO_EXTRA_PARTITION = auto()
    DECLARED_FEATURE = auto()
    # The sweep
    OWN_DEVICE = auto()
    PAYLOAD_STATUS = auto()
    TOOL_GPU_COUNT = auto()
    # An upgrade in place
    KEPT_STATE = auto()
    KEPT_MEMORY = auto()
    KEPT_GPUS = auto()
    FINAL_STATE = auto()
    WAITING_JOB_MEMORY = auto()
    FREE_GPUS = auto()
    USED_MEMORY = auto()


class Span(NamedTuple):
    least: int
    most: int | None  # None for no limit


class Claim(NamedTuple):
    held: bool
    expected: Any
    actual: Any
    node: str = ""
    code: Code = Code.STATED
    about: Mapping[str, Any] = MappingProxyType({})  # further values. `subject` tells a node's claims of one code apart
    said: str = ""  # Slurm's own words


Claims = Iterator[Claim]


class BrokenClaims(AssertionError):
    """Several failures of one check, each with its node."""

    def __init__(self, claims: Sequence[Claim], untested: str = "") -> None:
        super().__init__(*claims)
        self.claims = claims
        self.untested = untested  # what the check could not try, which no waiver makes up for


def claim(code: Code, held: bool, expected: object, actual: object, node: str = "", **about: object) -> Claim:
    return Claim(held, expected, actual, node, code, about)


def exactly(code: Code, expected: object, actual: object, node: str = "", **about: object) -> Claim:
    return claim(code, expected == actual, expected, actual, node, **about)


def between(code: Code, least: int, most: int | None, actual: int, node: str = "", **about: object) -> Claim:
    held = least <= actual and (most is None or actual <= most)
    return claim(code, held, Span(least, most), actual, node, **about)
