"""What a running cluster has that can change what a job gets, and that a site file has no key for."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from grescheck.model import hostlist
from grescheck.model.cluster import Cluster
from grescheck.sandbox.conf.keys import DROPPED_WORDS
from grescheck.sandbox.twin import some
from grescheck.slurm.client import Client
from grescheck.slurm.fields import fields_of, records
from grescheck.slurm.free_text import show_nodes

# Each key is left out unless its value means that it is not in use.
_NOT_IN_USE = re.compile(r"|\(null.*|none|n/a|no|all|0( min)?|unlimited|off|\w+/(none|default|flat|backfill)", re.I)
_USUAL = {"MaxTasksPerNode": "512", "MaxArraySize": "1001", "MaxStepCount": "40000"}
_GENERAL = """AllowSpecResourcesUsage BurstBufferType CliFilterPlugins Epilog JobContainerType LaunchParameters Licenses
    MaxArraySize MaxStepCount MaxTasksPerNode MCSPlugin NamespaceType NodeFeaturesPlugins OverTimeLimit PlugStackConfig
    PreemptMode PreemptParameters Prolog PrologFlags PrologSlurmctld SchedulerParameters SchedulerType SrunProlog
    TaskPlugin TaskPluginParam TaskProlog TopologyParam TopologyPlugin""".split()
_OF_A_PARTITION = """AllocNodes AllowAccounts AllowGroups AllowQos Alternate CpuBind DenyAccounts DenyQos ExclusiveTopo
    ExclusiveUser GraceTime MaxCPUsPerSocket OverTimeLimit QoS ReqResv RootOnly Topology""".split()
_OF_A_NODE = ("CpuBind", "CPUSpecList", "RestrictedCoresPerGPU", "TmpDisk", "Topology")


def left_out(client: Client, config: dict[str, str], cluster: Cluster) -> list[str]:
    partitions = client.output("scontrol", "--all", "show", "partitions")
    nodes = show_nodes(client, "--all", "--details", "show", "nodes")
    return [*of_settings(config), *of_partitions(partitions), *of_nodes(nodes), *_not_shown(cluster)]


def of_settings(config: dict[str, str]) -> Iterator[str]:
    timings = DROPPED_WORDS["SchedulerParameters"][0]  # a twin has its own in any case
    for key, value in config.items():
        if key == "SchedulerParameters":
            value = ",".join(word for word in value.split(",") if not re.fullmatch(timings, word.partition("=")[0]))
        if key.partition("[")[0] in _GENERAL and value != _USUAL.get(key) and not _NOT_IN_USE.fullmatch(value):
            yield f"{key}={value}"


def of_partitions(text: str) -> Iterator[str]:
    owners = defaultdict(list)
    for record in records(text, "PartitionName"):
        fields = fields_of(record.splitlines(), free_text=("PartitionName", "TRESBillingWeights"))
        by_user = ["Exclusive"] if fields.get("Exclusive") in ("USER", "TOPO") else []
        for setting in _in_use(fields, [*_OF_A_PARTITION, *by_user]):
            owners[setting].append(fields["PartitionName"])
    return (f"{setting} of partition {some(names)}" for setting, names in owners.items())


def of_nodes(text: str) -> Iterator[str]:
    owners = defaultdict(list)
    for record in records(text, "NodeName"):
        fields = fields_of(record.splitlines(), ("OS", "AvailableFeatures", "ActiveFeatures"), last=("Reason",))
        for setting in _in_use(fields, _OF_A_NODE):
            owners[setting.partition("=")[0]].append(fields["NodeName"])
    return (f"{key} of {hostlist.fold(names)}" for key, names in owners.items())


def _in_use(fields: dict[str, str], keys: Iterable[str]) -> list[str]:
    return [f"{key}={fields[key]}" for key in keys if not _NOT_IN_USE.fullmatch(fields.get(key, ""))]


def _not_shown(cluster: Cluster) -> Iterator[str]:
    if any(node.gpu_count > 1 for node in cluster.nodes):
        yield "any Links= and Flags= of gres.conf, or which GPU has which Cores=: Slurm shows only the sockets"
    if cluster.settings.accounting:
        yield "the accounts and QOS of other users, and every limit but those on GPUs"
