"""Says in one line what went wrong."""

from __future__ import annotations

import textwrap

from grescheck.results.record import Finding
from grescheck.results.released_wording import code_and_subject
from grescheck.results.text import FailureGroup, decisive_findings
from grescheck.rules.claims import Code

_BY_CODE = {
    Code.NODE_EXISTS: "Missing node {node}",
    Code.NO_EXTRA_NODE: "Undeclared node {node}",
    Code.IN_SERVICE: "{node} is out of service",
    Code.STAYS_IN_SERVICE: "{node} left service during the run",
    Code.HOLDS_NOTHING: "Resources not given back",
    Code.DECLARED_VALUE: "Not as the site file declares",
    Code.DECLARED_FEATURE: "Not as the site file declares",
    Code.PARTITION_EXISTS: "Missing partition",
    Code.PARTITION_MEMBER: "Wrong partition",
    Code.NO_EXTRA_PARTITION: "Undeclared partition",
    Code.GPU_REPLACED: "A replaced GPU",
    Code.GPU_MOVED: "A moved GPU",
    Code.GPU_LOST: "A lost GPU",
    Code.GPU_UNDECLARED: "An undeclared GPU",
    Code.OWN_DEVICE: "A task without a GPU of its own",
    Code.PAYLOAD_STATUS: "The payload failed",
    Code.TOOL_GPU_COUNT: "The vendor's tool disagrees",
}
# By a rule's id, or else the part of it before the dot.
_BY_RULE = {
    "admission.decides": "A job waits on an idle cluster",
    "admission.refuses": "An impossible job was accepted",
    "admission.runs": "A job that fits did not run",
    "cluster": "Wrong bookkeeping",
    "components": "Wrong number of components",
    "controller": "The controller crashed",
    "cpus": "Wrong CPUs",
    "devices": "A task sees the wrong GPUs",
    "enforcement": "A limit is not enforced",
    "gpus": "Wrong GPUs",
    "memory": "Wrong memory",
    "nodes": "Wrong nodes",
    "observers": "Slurm's tools disagree",
    "rest": "slurmrestd and sbatch differ",
    "shares": "Wrong share of a GPU",
    "steps": "A step got the wrong resources",
    "steps.own": "A step did not start",
    "tasks": "Wrong tasks",
    "tres": "Wrong TRES",
    "variables": "Wrong environment",
}


def heading(group: FailureGroup) -> str:
    """The group's first finding stands for all."""
    findings = decisive_findings(group.results[0])
    if not findings:
        return "The verdict changed between rounds"
    first = findings[0]
    topic = _topic(first)
    if first.node and "{node}" not in topic:
        topic += " on {node}"
    return f"{topic.format(node=first.node)}: {_short(first.actual)}. Expected: {_short(first.expected)}"


def _topic(finding: Finding) -> str:
    by_code = (topic for code, topic in _BY_CODE.items() if code == code_and_subject(finding)[0])
    by_rule = _BY_RULE.get(finding.rule) or _BY_RULE.get(finding.rule.partition(".")[0], "A check failed")
    return next(by_code, by_rule)


def _short(words: str) -> str:
    return textwrap.shorten(words, 120, placeholder=" ...").removesuffix(".")
