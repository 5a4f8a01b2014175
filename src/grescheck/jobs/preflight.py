"""Finds out, before the first job is sent, whether ours could preempt others."""

from __future__ import annotations

import functools

from grescheck.errors import NoEvidence, UsageError
from grescheck.jobs.sizing import minutes_of, plain_job
from grescheck.jobs.target import Target
from grescheck.slurm.preemption import partition_it_would_get, preempts_anywhere


def require_no_preemption(target: Target) -> dict[str, str]:
    """Returns the launchers whose jobs a plugin could move to where they preempt, for all we know, and why."""
    scope, lane = target.scope, target.lanes.all[0]
    if risk := target.preemption_risk(scope.partition.name):
        raise UsageError(risk)
    if not (target.must_not_preempt and scope.cluster.settings.job_submit_plugins and preempts_anywhere(scope.cluster)):
        return {}
    unknown = {}
    for launcher in scope.policy.launchers:
        plain = plain_job(scope, launcher)
        ask = functools.partial(
            partition_it_would_get, lane.client, launcher, plain.requests[0], minutes_of(plain, target)
        )
        try:
            moved_to = lane.patiently(ask)
        except NoEvidence as error:
            if any(target.preemption_risk(each.name) for each in scope.cluster.partitions):
                unknown[launcher] = f"not sent without --allow-preemption, since a plugin could move it; {error}"
            continue
        if risk := target.preemption_risk(moved_to):
            raise UsageError(f"the site moves GPU jobs from partition {scope.partition.name} to {moved_to}, so {risk}")
    return unknown
