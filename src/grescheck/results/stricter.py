"""Tells a change of the cluster from one of grescheck, which judges more than it did when a baseline was stored."""

from __future__ import annotations

from grescheck.results.record import Finding, Result, Run, Verdict
from grescheck.rules.claims import Code

_FIRST_RELEASE = "0.1.0"
_LATER_RULES = (
    "cpus.ended_job",
    "memory.ended_job",
    "cpus.mask",
    "devices.local",
    "devices.not_shared",
    "admission.runs_on_one_node",
    "steps.start",
    "steps.gpu_type",
    "steps.cpus",
)
_LATER_CODES = (Code.STEP_GPUS, Code.VARIABLES_AGREE, Code.VARIABLE_IS_SET, Code.NODE_FEATURES)
# The first release also reported these of a job that got too many GPUs, though its step rightly took fewer.
_FOLLOWED_FROM_A_SURPLUS = {"devices.unbound", "variables.gpus_on_node"}


def is_judged_otherwise(old_run: Run, old: Result, new: Result) -> bool:
    """For a check whose jobs came to the same. One that fails only now is never passed over."""
    if old_run.grescheck != _FIRST_RELEASE or (old.verdict is Verdict.FAIL) != (new.verdict is Verdict.FAIL):
        return False
    before, now = ({finding.rule for finding in each.findings} for each in (old, new))
    added = [finding for finding in new.findings if finding.rule not in before]
    has_later_ones = any(map(_is_later, added))
    # A known defect also covers the check's own assertion of the same thing.
    is_explained = all(_is_later(each) or (has_later_ones and each.excused_by) for each in added)
    return (
        before != now and is_explained and before - now <= (_FOLLOWED_FROM_A_SURPLUS if "gpus.total" in now else set())
    )


def _is_later(finding: Finding) -> bool:
    return finding.rule in _LATER_RULES or finding.code in _LATER_CODES
