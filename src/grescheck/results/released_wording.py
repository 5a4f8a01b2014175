"""Gives a code to the findings of c43f5cb's records, which have only prose. That prose can no longer change."""

from __future__ import annotations

import re

from grescheck.results.record import Finding
from grescheck.rules.claims import Code

# The inventory's and the sweep's own findings, as `expected; actual`. A group is the subject.
_WORDING = {
    "the node exists; ": Code.NODE_EXISTS,
    "the node is in service; ": Code.IN_SERVICE,
    "only the declared GPU nodes; ": Code.NO_EXTRA_NODE,
    r"only the declared GPU partitions; an extra partition (\S+)": Code.NO_EXTRA_PARTITION,
    r"partition (\S+) exists; ": Code.PARTITION_EXISTS,
    r"(?:not )?in partition (\S+); ": Code.PARTITION_MEMBER,
    "what the site file declares is there; ": Code.DECLARED_FEATURE,
    r"GPU (\d+) is the device of one task; ": Code.OWN_DEVICE,
    r"the payload exits 0 on GPU (\d+); ": Code.PAYLOAD_STATUS,
    "the vendor's tool lists ": Code.TOOL_GPU_COUNT,
    r"((?:\w+ \S+: )?[\w.]+) = ": Code.DECLARED_VALUE,
}


def code_and_subject(finding: Finding) -> tuple[str, str]:
    if finding.code:
        return finding.code, finding.subject
    for pattern, code in _WORDING.items():
        if match := re.match(pattern, f"{finding.expected}; {finding.actual}"):
            return code.value, "".join(match.groups())
    return Code.STATED.value, ""
