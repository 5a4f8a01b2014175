"""Slurm's reasons why a job is pending, in plain words. squeue(1) lists them under JOB REASON CODES."""

from __future__ import annotations

import re

# By the beginning of the reason. True where waiting does not help.
_MEANINGS = {
    "None|SchedDefer": ("the scheduler has not looked at it yet", False),
    "Resources": ("it is next in line, and waits for other jobs to give back what it needs", False),
    "Priority": ("jobs of higher priority are ahead of it", False),
    "DependencyNeverSatisfied": (
        "a job that it depends on did not end as it requires; cancel it, or change its dependency",
        True,
    ),
    "Dependency": ("it waits for another job that it depends on", False),
    "BeginTime": ("its earliest start has not come: by --begin, or because it was requeued a moment ago", False),
    "JobHeldUser": ("its owner holds it; `scontrol release` lets it go", True),
    "JobHeldAdmin": ("an administrator holds it, or Slurm itself after failing to place it", True),
    "JobHoldMaxRequeue": ("it was requeued too often, and is held", True),
    "JobArrayTaskLimit": ("its array already runs as many elements at once as it may", False),
    "launch_failed|JobLaunchFailure|user_env_retrieval_failed|job_requeued_in_held": (
        "it was requeued and held; `scontrol release` lets it go",
        True,
    ),
    "BadConstraints": ("no node of its partition has what it asks for", True),
    "Constraints": ("the nodes with the features that it asks for are not available", False),
    "PartitionConfig": ("it asks for more than its partition has or allows", True),
    "PartitionNodeLimit": (
        "its number of nodes is outside the partition's limits, or the nodes that it needs are down",
        True,
    ),
    "PartitionTimeLimit": ("its time limit exceeds the partition's MaxTime", True),
    "PartitionDown|PartitionInactive": ("an administrator has closed its partition", False),
    "MaxMemPerLimit": ("its memory exceeds MaxMemPerCPU or MaxMemPerNode", True),
    "ReqNodeNotAvail|NodeDown": (
        "a node that it needs is down, drained or reserved, perhaps for maintenance before its time limit would end",
        False,
    ),
    "Nodes_required": (
        "the nodes that it needs are down, drained, or kept for a waiting job of another partition",
        False,
    ),
    "Reservation(Deleted|Invalid)": ("its reservation was deleted, or is not valid", True),
    "Reservation": ("its reservation has not begun, or has no room", False),
    "Licenses": ("it waits for a license", False),
    "Cleaning": ("it was requeued, and its earlier run is still being cleaned up", False),
    "Prolog": ("the site's prolog is still running for it", False),
    "BurstBuffer": ("it waits for its burst buffer", False),
    "InvalidAccount|InvalidQOS|AccountNotAllowed|QOSNotAllowed|Job's_(QOS|account)_not_permitted": (
        "its account or QOS is not valid there",
        True,
    ),
    "AccountingPolicy": ("a limit of its QOS or account keeps it waiting", False),
}
_RESOURCES = {
    "GRES": "GPUs or other GRES",
    "Cpu|CPU": "CPUs",
    "Mem": "memory",
    "Node": "nodes",
    "Wall": "run time",
    "Billing": "billing units",
    "Job": "jobs",
}


def in_plain_words(reason: str) -> tuple[str, bool]:
    """With whether it stays however long the job waits."""
    for pattern, meaning in _MEANINGS.items():
        if re.match(pattern, reason):
            return meaning
    if limit := re.match(r"(QOS|Assoc(?:iation)?)?(Grp|Max|Min|Job|Resource|Time|Usage)(\w*)", reason):
        return _limit("its association" if (limit[1] or "").startswith("Assoc") else "its QOS", limit[2], limit[3])
    return "grescheck does not know this reason; squeue(1) lists them under JOB REASON CODES", False


def _limit(whose: str, kind: str, rest: str) -> tuple[str, bool]:
    what = next(
        (words for pattern, words in _RESOURCES.items() if re.match(f"(Submit)?({pattern})", rest)), "resources"
    )
    what = f"minutes of {what}" if re.search("Min(ute)?s", rest) else what
    if kind == "Min":
        return f"it asks for less than {whose} demands of every job, in {what}", True
    if re.search("PerJob|PerNode", rest):
        return f"it asks for more than {whose} allows one job, in {what}", True
    who = "its user" if "PerUser" in rest else "its account" if "PerAcc" in rest else "all of its jobs together"
    return f"with it, the limit on {what} that {whose} sets for {who} would be exceeded", False
