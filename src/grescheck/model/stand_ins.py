"""Fits a script's options to a sandbox that lacks the names of the script's own site."""

from __future__ import annotations

from grescheck.model.cluster import Cluster
from grescheck.model.features import features_in
from grescheck.model.option_names import Option

NAME_FEATURES = ("constraint", "prefer", "batch")


def stand_in(option: Option, cluster: Cluster) -> tuple[Option | None, str]:
    """The option that takes its place, if any, and what the user must be told."""
    name, value = option.name, option.value or ""
    if name == "partition":
        names = value.split(",")
        if missing := [each for each in names if not (each and cluster.partition(each))]:
            default = cluster.partition(None) or cluster.partitions[0]
            used = ",".join(each for each in names if each not in missing) or default.name
            return option._replace(value=used), f"the sandbox has no partition {missing[0]}, so {used} takes its place"
    offered = {
        "account": [each.name for each in cluster.accounts],
        "qos": [each.name for each in cluster.qos],
        "reservation": [],
        "licenses": [],
    }
    if name in offered and value.lower() not in offered[name]:
        return None, f"the sandbox has no {name} {value}, so --{name} is dropped"
    if name in NAME_FEATURES:
        features = {feature for node in cluster.nodes for feature in node.feature_set}
        if missing := [each for each in features_in(value) if each not in features]:
            return None, f"the sandbox has no feature {missing[0]}, so --{name} is dropped"
    return option, ""
