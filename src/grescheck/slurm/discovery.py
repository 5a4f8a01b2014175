"""Reads a cluster's nodes, partitions, settings and limits. It changes nothing."""

from __future__ import annotations

import contextlib
import pwd
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from grescheck.errors import Cause, NoEvidence, UsageError
from grescheck.model import hostlist
from grescheck.model.cluster import SLURM_KEYS_OF_DEFAULTS, Cluster, Partition, Settings
from grescheck.model.gres import parse_gres, parse_tres
from grescheck.model.node import Node
from grescheck.model.release import Release
from grescheck.model.scope import Restrictions
from grescheck.model.units import parse_minutes
from grescheck.slurm import messages
from grescheck.slurm.client import Client, user_name
from grescheck.slurm.fields import fields_of, pairs, records, understanding
from grescheck.slurm.free_text import show_nodes
from grescheck.slurm.limits import discover_limits

_UNSET = ("", "(null)", "none", "unlimited", "n/a")
_INFINITE = 2**63 - 1  # what UNLIMITED becomes in some memory settings
_TEXT_IN_A_NODE = ("OS", "AvailableFeatures", "ActiveFeatures", "MCS_label", "Partitions")


def discover(client: Client, config: dict[str, str], nodes: tuple[Node, ...] = ()) -> Cluster:
    """`nodes` are those that the caller has already read."""
    with _unless_private("partitions"):
        partitions = client.output("scontrol", "--all", "show", "partitions")
    if "PartitionName=" not in partitions and "No partitions" in partitions:
        raise NoEvidence("the cluster shows us no partition", Cause.NODES_UNAVAILABLE)
    with understanding("scontrol show config", "\n".join(f"{key} = {value}" for key, value in config.items())):
        name, version, settings = config["ClusterName"], config["SLURM_VERSION"], parse_settings(config)
        Release.parse(version)
    qos, accounts = discover_limits(client, name) if settings.accounting else ((), ())
    return Cluster(
        name=name,
        version=version,
        settings=settings,
        nodes=nodes or discover_nodes(client),
        partitions=parse_partitions(partitions),
        qos=qos,
        accounts=accounts,
    )


def read_config(client: Client) -> dict[str, str]:
    return parse_config(client.output("scontrol", "show", "config"))


def discover_nodes(client: Client, name: str = "") -> tuple[Node, ...]:
    with _unless_private("nodes"):
        text = show_nodes(client, "--all", "--details", "show", "nodes", *filter(None, [name]))
    if "NodeName=" not in text and "No nodes" in text:
        raise NoEvidence("the cluster shows us no node", Cause.NODES_UNAVAILABLE)
    return parse_nodes(text)


@contextlib.contextmanager
def _unless_private(kind: str) -> Iterator[None]:
    try:
        yield
    except NoEvidence as error:
        if messages.PERMISSION_DENIED.search(error.said):
            advice = f"With PrivateData={kind}, run as a user whose AdminLevel is Operator or above"
            raise UsageError(f"Slurm hides its {kind} from {user_name()} ({error}). {advice}") from error
        raise


def controller_started(client: Client) -> int:
    """In seconds since 1970. From 23.11, `scontrol reconfigure` starts it anew too."""
    text = client.output("scontrol", "show", "config", extra={"SLURM_TIME_FORMAT": "%s"})
    with understanding("scontrol show config", text):
        return int(parse_config(text)["BOOT_TIME"])


def is_federated(client: Client) -> bool:
    return "Federation:" in client.output("scontrol", "show", "federation")


def discover_restrictions(client: Client, config: dict[str, str], partition: Partition) -> Restrictions:
    record = client.output("scontrol", "--all", "show", f"PartitionName={partition.name}")
    with understanding("scontrol show config and partition", f"{config}\n{record}"):
        return Restrictions(
            has_backfill="backfill" in config["SchedulerType"],
            max_array_size=int(config["MaxArraySize"]),
            partition_qos=_keywords(pairs(record)["QoS"]),
            max_job_count=int(config["MaxJobCount"]),
            min_job_age=_leading_number(config["MinJobAge"], 0),
        )


def personal_defaults(client: Client) -> Path | None:
    """The user's file of options that cli_filter/user_defaults adds to every job, if it has any."""
    file = Path(pwd.getpwnam(user_name()).pw_dir, ".slurm/defaults")
    try:
        has_options = re.search(rb"^\s*[^#\s]", file.read_bytes(), re.MULTILINE)
    except OSError:
        return None
    config = read_config(client) if has_options else {}
    return file if "user_defaults" in config.get("CliFilterPlugins", "") else None


def reservation_nodes(client: Client, name: str) -> frozenset[str]:
    done = client.run("scontrol", "show", "reservation", name)
    if done.returncode or "ReservationName=" not in done.stdout:
        raise UsageError(f"--reservation {name}: {(done.stderr or done.stdout).strip()}")
    with understanding("a reservation", done.stdout):
        fields = fields_of(done.stdout.splitlines(), free_text=(), last=("Comment",))
        if fields["State"] != "ACTIVE":
            raise UsageError(f"--reservation {name} is not active; it starts at {fields['StartTime']}")
        return frozenset(hostlist.expand(fields["Nodes"].replace("(null)", "")))


def parse_config(text: str) -> dict[str, str]:
    return dict(re.findall(r"^([\w\[\]]+) *= ?(.*?) *$", text, re.MULTILINE))


def parse_settings(config: dict[str, str]) -> Settings:
    confines = "cgroup" in config["TaskPlugin"]
    tres = _keywords(config.get("AccountingStorageTRES", "")).split(",")
    return Settings(
        select_type=_keywords(config["SelectType"]),
        select_type_parameters=_keywords(config.get("SelectTypeParameters", "")),
        enforce_part_limits=_keywords(config["EnforcePartLimits"]),
        preempt_type=_keywords(config["PreemptType"].replace("preempt/none", "")),
        priority_flags=_keywords(config.get("PriorityFlags", "")),
        job_submit_plugins=_keywords(config["JobSubmitPlugins"]),
        accounting="slurmdbd" in config["AccountingStorageType"],
        accounting_storage_tres=",".join(name for name in tres if name.startswith("gres/")),
        accounting_storage_enforce=_keywords(config["AccountingStorageEnforce"]),
        constrain_devices=confines and config.get("ConstrainDevices", "").lower() == "yes",
        constrain_ram_space=confines and config.get("ConstrainRAMSpace", "").lower() == "yes",
        allowed_ram_space=_leading_number(config.get("AllowedRAMSpace"), 100),
        min_ram_space=_leading_number(config.get("MinRAMSpace"), 30),
        max_ram_percent=_leading_number(config.get("MaxRAMPercent"), 100),
        **_defaults(config),
    )


def parse_nodes(text: str) -> tuple[Node, ...]:
    return tuple(map(_parse_node, records(text, "NodeName")))


def parse_partitions(text: str) -> tuple[Partition, ...]:
    return tuple(map(_parse_partition, records(text, "PartitionName")))


def _parse_node(record: str) -> Node:
    with understanding("a node's record", record):
        fields = fields_of(record.splitlines(), _TEXT_IN_A_NODE, last=("Reason", "Comment", "Extra"))
        sockets, cores, threads, cpus = (
            int(fields[key]) for key in ("Sockets", "CoresPerSocket", "ThreadsPerCore", "CPUTot")
        )
        spec_cpus = int(fields.get("CoreSpecCount", 0)) * max(1, cpus // (sockets * cores))
        used = [item for item in parse_gres(fields.get("GresUsed", "")) if item.count or item.indexes]
        return Node(
            name=fields["NodeName"],
            sockets=sockets,
            cores_per_socket=cores,
            threads_per_core=threads,
            cpus=0 if cpus == sockets * cores * threads else cpus,
            memory=int(fields["RealMemory"]),
            gres=",".join(map(str, parse_gres(fields["Gres"]))),
            reserved_cpus=cpus - int(fields["CPUEfctv"]) if "CPUEfctv" in fields else spec_cpus,
            reserved_memory=int(fields.get("MemSpecLimit", 0)),
            features=fields["AvailableFeatures"].strip().replace("(null)", ""),
            weight=int(fields["Weight"]),
            # Older releases mark a state with a sign in place of a flag.
            state=re.sub(
                r"[^a-z_+]", "", fields["State"].lower().replace("*", "+not_responding").replace("$", "+maint")
            ),
            reason=fields.get("Reason", "").strip(),
            used_gres=fields["GresUsed"] if used else "",
            used_cpus=int(fields["CPUAlloc"]),
            used_memory=int(fields["AllocMem"]),
        )


def _parse_partition(record: str) -> Partition:
    with understanding("a partition's record", record):
        fields = fields_of(record.splitlines(), free_text=("PartitionName", "TRESBillingWeights"))
        whole_nodes = fields.get("Exclusive") in ("NODE", "TOPO")
        return Partition(
            name=fields["PartitionName"],
            nodes=hostlist.fold(hostlist.expand(fields["Nodes"].replace("(null)", ""))),
            default=fields["Default"] == "YES",
            state=_keywords(fields["State"]),
            over_subscribe="exclusive" if whole_nodes else _keywords(fields["OverSubscribe"]),
            select_type_parameters=_keywords(fields["SelectTypeParameters"]),
            min_nodes=_number(fields["MinNodes"]),
            max_nodes=_number(fields["MaxNodes"]),
            max_cpus_per_node=_number(fields["MaxCPUsPerNode"]),
            max_minutes=_minutes(fields["MaxTime"]),
            default_minutes=_minutes(fields["DefaultTime"]),
            lln=fields["LLN"] == "YES",
            priority_tier=int(fields["PriorityTier"]),
            preempt_mode=_keywords(fields["PreemptMode"]),
            tres_billing_weights=_keywords(fields.get("TRESBillingWeights", "")),
            unlimited_mem_per_cpu=fields.get("DefMemPerCPU") in ("0", "UNLIMITED"),
            **_defaults(fields),
        )


def _defaults(fields: dict[str, str]) -> dict[str, Any]:
    everything = {**fields, **parse_tres(fields.get("JobDefaults", ""))}
    return {name: _number(everything.get(key, "")) for name, key in SLURM_KEYS_OF_DEFAULTS.items()}


def _keywords(value: str) -> str:
    return "" if value.lower() in _UNSET else value.lower().replace(" ", "")


def _number(value: str) -> int:
    return 0 if value.lower() in _UNSET or int(value) >= _INFINITE else int(value)


def _leading_number(value: str | None, default: int) -> int:
    """`100.0%` or `30 MB`."""
    return default if value is None else int(re.split(r"\D", value)[0])


def _minutes(value: str) -> int:
    return 0 if value.lower() in _UNSET else parse_minutes(value)
