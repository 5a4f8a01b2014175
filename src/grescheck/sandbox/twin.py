"""Turns a site file into a layout that a sandbox can run, and lists what it has to leave out."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

from msgspec.structs import replace

from grescheck.errors import UsageError
from grescheck.model import hostlist
from grescheck.model.cluster import Cluster
from grescheck.model.made_up import names_in
from grescheck.model.node import Node
from grescheck.model.plural import counted
from grescheck.model.site import Site
from grescheck.sandbox import enforcement

NODES_OF_EACH_SHAPE = 3
SHRINK_ABOVE = 16
MOST_NODES_FOR_FEATURES = 24  # beyond those for the shapes
MAX_MADE_UP_CPUS = 8192  # the most that Linux has


def twin_of(site: Site, also: Collection[str] = ()) -> Site:
    notes = list(site.not_mirrored)
    site = cut_to_size(site, notes, also=also)
    plugins = [
        name
        for name in site.settings.job_submit_plugins.split(",")
        if name and not (name == "lua" and site.scripts.job_submit)
    ]
    if plugins:
        notes.append(f"the job_submit plugins {', '.join(plugins)}; a job_submit.lua can be named under [scripts]")
    site = enforced_if_asked(site, notes)
    if site.settings.preempt_type:
        notes.append("preemption; a twin from slurm.conf has it")
    if site.submit.account or site.submit.qos or site.submit.reservation or site.submit.nodelist:
        notes.append("the account, QOS, reservation and node list under [submit]")
    settings = replace(site.settings, preempt_type="")
    partitions = tuple(replace(each, preempt_mode="off") for each in site.partitions)
    return replace(site, settings=settings, partitions=partitions, not_mirrored=tuple(notes))


def cut_to_size(
    site: Site, notes: list[str], details: Mapping[str, object] | None = None, also: Collection[str] = ()
) -> Site:
    """Keeps `also`, and adds to `notes` what it leaves out. Nodes whose `details` differ count as different shapes."""
    _require_plain_names(site)
    if len(site.nodes) > SHRINK_ABOVE and not site.sandbox.full_size:
        before, features, site = len(site.nodes), _features(site), _shrunk(site, details, also)
        if lacking := before - len(site.nodes):
            notes.append(f"{lacking} of {before} nodes: it keeps {NODES_OF_EACH_SHAPE} of each shape")
        if lost := sorted(features - _features(site)):
            notes.append(f"the features {some(lost)}: only nodes that it leaves out have them")
    _require_cpus(site)
    return site


def enforced_if_asked(site: Site, notes: list[str], where: str = "") -> Site:
    """Without its cgroup constraints, unless it asks for them. `where` names the file in which it can."""
    if not (site.settings.constrain_devices or site.settings.constrain_ram_space):
        return site
    if site.sandbox.enforce:
        enforcement.prepare_host()
        return site
    notes.append(f"cgroup constraints; with root, set enforce = true under [sandbox] {where}".strip())
    return replace(site, settings=replace(site.settings, constrain_devices=False, constrain_ram_space=False))


def some(names: list[str], most: int = 10) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def _require_plain_names(site: Site) -> None:
    for name in [each.name for each in site.partitions] + [each.name for each in (*site.qos, *site.accounts)]:
        if re.search(r"""[\s"'#\\=,]|^-""", name):  # slurm.conf or sacctmgr would read more than a name
            raise UsageError(f"a sandbox cannot have a partition, QOS or account named {name!r}; rename it")
    if odd := next((node for node in site.nodes if re.search(r"""[\s\x00-\x1f"'#\\]""", node.features)), None):
        raise UsageError(f"a sandbox cannot have the features {odd.features!r} of {odd.name}; rename them")


def always_kept(cluster: Cluster, details: Mapping[str, object] | None = None) -> set[str]:
    """The nodes that a twin has, however large the cluster is."""
    if len(cluster.nodes) <= SHRINK_ABOVE:
        return set(cluster.nodes_by_name)
    memberships = defaultdict(list)
    for partition in cluster.partitions:
        for name in hostlist.expand(partition.nodes):
            memberships[name].append(partition.name)
    # A feature of one node alone is usually its name.
    owners = Counter(feature for node in cluster.nodes for feature in node.feature_set)
    shared = {feature for feature, count in owners.items() if count > 1}
    if len(owners) - len(shared) <= SHRINK_ABOVE:
        shared = set(owners)
    shapes: dict[object, list[str]] = defaultdict(list)
    kinds: dict[object, list[str]] = defaultdict(list)
    for node in in_slurms_order(cluster.nodes):
        shape = (node.shape, tuple(memberships[node.name]), details and details[node.name])
        shapes[shape].append(node.name)
        kinds[shape, node.feature_set & shared].append(node.name)
    kept = {name for names in shapes.values() for name in names[:NODES_OF_EACH_SHAPE]}
    # One of each kind before a second of any, since a feature for each rack makes many kinds.
    further = [names[at] for at in range(NODES_OF_EACH_SHAPE) for names in kinds.values() if names[at:]]
    ordered = _with_new_features_first([cluster.node(name) for name in further if name not in kept], owners)
    return kept.union(ordered[:MOST_NODES_FOR_FEATURES])


def in_slurms_order(nodes: Iterable[Node]) -> list[Node]:
    """As it gives them out. The order of their lines makes no difference."""

    def rank(node: Node) -> tuple[bool, int, str]:
        return not node.in_service, node.weight, re.sub(r"\d+", lambda digits: digits[0].zfill(20), node.name)

    return sorted(nodes, key=rank)


def _with_new_features_first(nodes: list[Node], owners: Counter[str]) -> list[str]:
    """The nodes' names. Those that are the first with some feature lead, the commonest features before others."""
    first = {feature: node for node in reversed(nodes) for feature in node.feature_set if owners[feature] > 1}
    leading = [first[feature] for feature in sorted(first, key=lambda feature: (-owners[feature], feature))]
    return list(dict.fromkeys(node.name for node in (*leading, *nodes)))


def _features(cluster: Cluster) -> set[str]:
    return {feature for node in cluster.nodes for feature in node.feature_set}


def _require_cpus(site: Site) -> None:
    node = max(site.nodes, key=lambda node: node.cores * node.threads_per_core)
    count = node.cores * node.threads_per_core
    if site.sandbox.shows_hardware and count > MAX_MADE_UP_CPUS:
        raise UsageError(f"a node with made-up hardware is limited to {MAX_MADE_UP_CPUS} CPUs; {node.name} has {count}")
    # Slurm cannot bind to a CPU whose number is beyond the node's count, so others would not do.
    if site.sandbox.task_affinity and not (allowed := os.sched_getaffinity(0)).issuperset(range(count)):
        raise UsageError(
            f"sandbox.task_affinity binds tasks to real CPUs: {node.name} needs the host's first "
            f"{counted(count, 'CPU')}, and this process may use only {', '.join(map(str, sorted(allowed)))}. "
            "Make the nodes smaller, or use a larger host"
        )


def _shrunk(site: Site, details: Mapping[str, object] | None, also: Collection[str]) -> Site:
    kept = always_kept(site, details).union(also, *(hostlist.expand(holder.nodes) for holder in site.occupancy))
    kept.update(*(names_in(entry, site.nodes)[:NODES_OF_EACH_SHAPE] for entry in site.sandbox.hardware))
    nodes = [node for node in site.nodes if node.name in kept]
    partitions = tuple(
        replace(each, nodes=hostlist.fold(kept.intersection(hostlist.expand(each.nodes)))) for each in site.partitions
    )
    left_out = hostlist.fold(site.nodes_by_name.keys() - kept)
    return replace(site, nodes=tuple(nodes), partitions=partitions, left_out_nodes=left_out)
