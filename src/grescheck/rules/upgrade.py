"""Rules on an upgrade in place."""

from __future__ import annotations

from grescheck.model.states import JobState
from grescheck.model.upgrade import Upgrade
from grescheck.rules.claims import Claim, Claims, Code, exactly
from grescheck.rules.registry import rule_on

_SOURCE = "Upgrade Guide"


@rule_on(Upgrade, "upgrade.keeps_jobs", _SOURCE)
def keeps_jobs(upgrade: Upgrade) -> Claims:
    """Running and pending jobs keep their state, GPUs and memory through an upgrade."""
    for job_id, before in upgrade.before.items():
        after = upgrade.after.get(job_id)
        yield exactly(Code.KEPT_STATE, before.state, after and after.state, upgrade.node_at_the_end.name, job=job_id)
        if after is None or after.state is not before.state:
            continue
        grants = {grant.name: grant for grant in after.nodes}
        for had in before.nodes:
            has = grants.get(had.name)
            yield exactly(Code.KEPT_MEMORY, had.memory, has and has.memory, had.name, job=job_id)
            yield exactly(Code.KEPT_GPUS, had.gpu_indexes, has and has.gpu_indexes, had.name, job=job_id)


@rule_on(Upgrade, "upgrade.jobs_finish", _SOURCE)
def jobs_finish(upgrade: Upgrade) -> Claims:
    """After an upgrade the running jobs complete, and the one that waited for their GPUs runs with its memory."""
    node = upgrade.node_at_the_end.name
    for job_id in upgrade.before:
        last = upgrade.at_the_end.get(job_id)
        yield exactly(Code.FINAL_STATE, JobState.COMPLETED, last and last.state, node, job=job_id)
    first, waiter = upgrade.before[min(upgrade.before)], upgrade.at_the_end.get(max(upgrade.before))
    has_own_memory = (
        upgrade.cluster.tracks_memory(upgrade.partition) and upgrade.partition.over_subscribe != "exclusive"
    )
    if waiter and waiter.state is not JobState.PENDING and has_own_memory:
        yield exactly(Code.WAITING_JOB_MEMORY, first.memory, waiter.memory, node)


@rule_on(Upgrade, "upgrade.gives_back", _SOURCE)
def gives_back(upgrade: Upgrade) -> Claims:
    """Once the jobs from before an upgrade have ended, their node is in service with all its GPUs and memory free."""
    node = upgrade.node_at_the_end
    yield exactly(Code.FREE_GPUS, upgrade.cluster.node(node.name).gpu_count, node.free_gpus, node.name)
    yield exactly(Code.USED_MEMORY, 0, node.used_memory, node.name)
    yield Claim(node.in_service, None, node.state, node.name, Code.IN_SERVICE, said=node.reason)
