"""What a rule finds, as data. rules/wording.py makes the prose."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from grescheck.model.states import TextEnum


class Code(TextEnum):
    """What a claim is about. Known defects and run records name these, so a released one keeps its meaning."""

    STATED = "stated"  # by a check, in its own words
    STATED_VALUE = "stated_value"  # by a check, with values that a known defect can name
    # Whether the job and its step ran
    RUNS = "runs"
    IS_REFUSED = "is_refused"
    IS_DECIDED = "is_decided"
    CONTROLLER_SURVIVES = "controller_survives"
    STEP_STARTS = "step_starts"
    STEP_IS_CREATED = "step_is_created"
    # Counts
    GRES_COUNT = "gres_count"
    GRES_ON_OFFER = "gres_on_offer"
    GPU_COUNT = "gpu_count"
    UNREQUESTED_GPUS = "unrequested_gpus"
    DISTINCT_GPUS = "distinct_gpus"
    GPU_HOLDERS = "gpu_holders"
    COMPONENT_COUNT = "component_count"
    NODE_LINES = "node_lines"
    NODE_COUNT = "node_count"
    NAMED_NODES = "named_nodes"
    BARRED_NODES = "barred_nodes"
    NODE_FEATURES = "node_features"
    TASK_COUNT = "task_count"
    TASKS_ON_NODE = "tasks_on_node"
    TASK_NODES = "task_nodes"
    # CPUs
    CPUS_FOR_GPUS = "cpus_for_gpus"
    CPUS_FOR_TASKS = "cpus_for_tasks"
    MOST_CPUS_ON_NODE = "most_cpus_on_node"
    MOST_CPUS_IN_ALL = "most_cpus_in_all"
    NUM_CPUS = "num_cpus"
    NODE_CPUS = "node_cpus"
    CPU_SOCKETS = "cpu_sockets"
    CPUS_PER_GPU = "cpus_per_gpu"
    CPU_MASK = "cpu_mask"
    # Memory
    NODE_MEMORY = "node_memory"
    MEMORY_OF_ONE_CPU = "memory_of_one_cpu"
    TRES_MEMORY = "tres_memory"
    MEMORY_WITHIN_NODE = "memory_within_node"
    MAX_MEM_PER_NODE = "max_mem_per_node"
    MAX_MEM_PER_CPU = "max_mem_per_cpu"
    # What tasks see
    OWN_GPUS = "own_gpus"
    OWN_GPUS_RENUMBERED = "own_gpus_renumbered"
    TASK_GPU_COUNT = "task_gpu_count"
    GPUS_IN_VARIABLE = "gpus_in_variable"
    VARIABLES_AGREE = "variables_agree"
    VARIABLE_IS_SET = "variable_is_set"
    STEP_GPUS = "step_gpus"
    ONE_INDEX_A_GPU = "one_index_a_gpu"
    BESIDE_A_GPU = "beside_a_gpu"
    CLOSEST_GPUS = "closest_gpus"
    GPUS_SEEN_IN_ALL = "gpus_seen_in_all"
    TASKS_ON_GPU = "tasks_on_gpu"
    MAPPED_GPUS = "mapped_gpus"
    GPUS_IN_COMMON = "gpus_in_common"
    SHARE_CAPACITY = "share_capacity"
    VARIABLE = "variable"
    NUMBERING = "numbering"
    SCRIPT_GPU_COUNT = "script_gpu_count"
    OPENED_GPUS = "opened_gpus"
    CGROUP_LIMIT = "cgroup_limit"
    # Further steps
    STEP_NODES = "step_nodes"
    STEP_GPU_COUNT = "step_gpu_count"
    STEP_WITHOUT_GRES = "step_without_gres"
    STEP_TASK_GPU_COUNT = "step_task_gpu_count"
    STEP_GPU_TYPE = "step_gpu_type"
    STEP_CPUS = "step_cpus"
    FITTING_STEP_STARTS = "fitting_step_starts"
    STEPS_DISJOINT = "steps_disjoint"
    # Accounting
    TRES_COUNT = "tres_count"
    OBSERVED_NODES = "observed_nodes"
    OBSERVED_TRES = "observed_tres"
    ACCOUNTED_TRES = "accounted_tres"
    ACCOUNTED_CAPACITY = "accounted_capacity"
    OBSERVED_VALUE = "observed_value"
    SAME_AS_SBATCH = "same_as_sbatch"
    # All the jobs of a node
    JOBS_ON_GPU = "jobs_on_gpu"
    JOBS_ON_CORE = "jobs_on_core"
    BOOKED_GRES = "booked_gres"
    BOOKED_INDEXES = "booked_indexes"
    BOOKED_SHARES = "booked_shares"
    BOOKED_MEMORY = "booked_memory"
    BOOKED_CPUS = "booked_cpus"
    GRES_CAPACITY = "gres_capacity"
    INDEX_CAPACITY = "index_capacity"
    MEMORY_CAPACITY = "memory_capacity"
    CPU_CAPACITY = "cpu_capacity"
    CORE_CAPACITY = "core_capacity"
    STAYS_IN_SERVICE = "stays_in_service"
    HOLDS_NOTHING = "holds_nothing"
    # The site file
    NODE_EXISTS = "node_exists"
    IN_SERVICE = "in_service"
    DECLARED_VALUE = "declared_value"
    NO_EXTRA_NODE = "no_extra_node"
    PARTITION_EXISTS = "partition_exists"
    PARTITION_MEMBER = "partition_member"
    NO_EXTRA_PARTITION = "no_extra_partition"
    GPU_REPLACED = "gpu_replaced"
    GPU_MOVED = "gpu_moved"
    GPU_LOST = "gpu_lost"
    GPU_UNDECLARED = "gpu_undeclared"
    DECLARED_FEATURE = "declared_feature"
    # The sweep
    OWN_DEVICE = "own_device"
    SEES_ITS_GPU = "sees_its_gpu"
    TOOL_LISTS_IT = "tool_lists_it"
    DEVICE_ORDER = "device_order"
    TYPE_NAMES_MODEL = "type_names_model"
    MAY_OPEN = "may_open"
    PAIRED_CORES = "paired_cores"
    PAIRED_ALIKE = "paired_alike"
    ONE_MODEL = "one_model"
    UNIQUE_UUID = "unique_uuid"
    PAYLOAD_STATUS = "payload_status"
    TOOL_GPU_COUNT = "tool_gpu_count"
    # A history
    IS_ACCEPTED = "is_accepted"
    JOB_STATE = "job_state"
    RESTARTS = "restarts"
    KEPT = "kept"
    STARTS = "starts"
    SOCKETS_OF_ITS_GPUS = "sockets_of_its_gpus"
    NEW_STEP_STARTS = "new_step_starts"
    RESERVED_CORES = "reserved_cores"
    RESERVED_NODES = "reserved_nodes"
    RESERVED_TRES = "reserved_tres"
    GPUS_BESIDE_RESERVATION = "gpus_beside_reservation"
    GPUS_IN_RESERVATION = "gpus_in_reservation"
    GPUS_UNDER_LIMIT = "gpus_under_limit"
    OFFERED_GRES = "offered_gres"
    OUT_OF_SERVICE = "out_of_service"
    NEW_JOBS_ON_NODE = "new_jobs_on_node"
    # An upgrade in place
    KEPT_STATE = "kept_state"
    KEPT_MEMORY = "kept_memory"
    KEPT_GPUS = "kept_gpus"
    FINAL_STATE = "final_state"
    WAITING_JOB_MEMORY = "waiting_job_memory"
    FREE_GPUS = "free_gpus"
    USED_MEMORY = "used_memory"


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
