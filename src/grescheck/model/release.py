"""Slurm releases, and what the documentation of each promises that an older one's did not."""

from __future__ import annotations

import functools
import math
import re
from enum import Enum
from typing import NamedTuple


class Release(NamedTuple):
    year: int
    month: int

    @classmethod
    @functools.lru_cache(maxsize=64)
    def parse(cls, text: str) -> Release:
        """From `24.11`, `24.11.5` or `slurm-wlm 24.11.5`."""
        match = re.search(r"(?<![\d.])(\d\d)\.(\d\d)(?!\d)", text)
        if not match:
            raise ValueError(f"{text!r} is not a Slurm release, such as 24.11")
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.year}.{self.month:02}"


def is_from(version: str, first: str) -> bool:
    """Whether a version such as `24.11.5` is `first` or later. One without a patch level counts as the series' last."""
    return _numbers(version) >= _numbers(first)


def _numbers(version: str) -> tuple[float, ...]:
    patch = re.search(r"\d\d\.\d\d\.(\d+)", version)
    return (*Release.parse(version), int(patch[1]) if patch else math.inf)


class Feature(Enum):
    """A documented change. The release is the first whose manual pages or changelog describe it."""

    PER_TASK_BINDING = "binding each task to its own GPUs", Release(21, 8)
    TASK_CPUS_REPLACE_THE_DEFAULT = "--cpus-per-task replacing DefCpuPerGPU", Release(21, 8)
    GPUS_ON_NODE = "SLURM_GPUS_ON_NODE", Release(21, 8)
    A_GPU_ON_EVERY_NODE = "at least one GPU on each node of a --gpus job", Release(21, 8)
    EXCLUSIVE_TAKES_ALL_GRES = "all of a node's GRES for an --exclusive job", Release(21, 8)
    EXCLUSIVE_STEP_GETS_WHAT_WAS_ASKED = "only the requested GRES for an --exclusive job's step", Release(22, 5)
    GPU_ID_VARIABLES = "SLURM_JOB_GPUS and SLURM_STEP_GPUS", Release(22, 5)
    BINDING_OF_A_LONE_TASK = "binding a node's only task", Release(25, 11)
    NO_CONSUME_IS_SHOWN = "no_consume in a running node's record", Release(23, 2)
    SHARDS = "shard", Release(22, 5)
    MULTIPLE_FILES = "GPUs of several device files", Release(21, 8)
    OVERLAP_SHARES_GPUS = "sharing GPUs between steps with --overlap", Release(22, 5)
    JSON = "scontrol --json", Release(23, 2)
    TRES_PER_TASK = "--tres-per-task", Release(23, 2)
    SLASH_IN_TRES_PER_TASK = "gres/gpu, not gres:gpu, in --tres-per-task", Release(23, 11)
    TRES_PER_TASK_BINDS = "binding that --tres-per-task implies", Release(23, 11)
    RESERVED_GRES = "GRES in a reservation", Release(23, 11)
    TYPE_BY_RECONFIGURE = "changing a GPU's type by scontrol reconfigure", Release(23, 11)
    SHARDS_OF_SEVERAL_GPUS = "MULTIPLE_SHARING_GRES_PJ", Release(23, 11)
    SEVERAL_QOS = "a list in --qos", Release(24, 11)
    TRES_BIND = "--tres-bind", Release(23, 11)
    SINGLE_KEEPS_ITS_LIMIT = "the limit of --gpu-bind=single on nodes with affinity", Release(23, 11)
    STEP_CPUS_PER_GPU = "--cpus-per-gpu on a step", Release(23, 11)
    STEP_GPUS_OVERRIDE_THE_JOBS = "a step's --gpus replacing the job's --gpus-per-node", Release(24, 11)
    STEP_MAY_LEAVE_NODES_WITHOUT_GPUS = "a step with fewer --gpus than nodes", Release(24, 11)
    GRES_EXCLUDES_GPUS_PER_NODE = "refusing --gres=gpu with --gpus-per-node", Release(26, 5)

    def __init__(self, description: str, since: Release) -> None:
        self.description = description
        self.since = since
