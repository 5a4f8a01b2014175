"""Reads what the accounting database says about the user: GPU limits, and whose jobs theirs may preempt."""

from __future__ import annotations

from grescheck.errors import NoEvidence, UsageError
from grescheck.model import hostlist
from grescheck.model.cluster import Cluster, GpuLimit, Partition
from grescheck.model.gres import parse_tres
from grescheck.slurm.client import Client, user_name
from grescheck.slurm.fields import understanding


def discover_limits(client: Client, cluster_name: str) -> tuple[tuple[GpuLimit, ...], tuple[GpuLimit, ...]]:
    """The user's QOS and accounts that limit GPUs. None, where the database does not answer."""
    try:
        associations = _associations(client, cluster_name, "Account,MaxTRES,GrpTRES,QOS")
        every_qos = _table(client, "qos", "format=Name,MaxTRES,MaxTRESPU")
    except (NoEvidence, UsageError):
        return (), ()
    with understanding("sacctmgr's limits", "\n".join(map("|".join, (*associations, *every_qos)))):
        mine = {name for row in associations for name in row[3].split(",")}
        return _limits([row for row in every_qos if row[0] in mine]), _limits(associations)


def preemption_risk(client: Client, cluster: Cluster, partition: Partition, qos: str) -> str | None:
    """How a job of ours in this partition could end or suspend somebody else's."""
    if "partition_prio" in cluster.settings.preempt_type:
        ours = set(hostlist.expand(partition.nodes))
        victims = [
            other.name
            for other in cluster.partitions
            if other.priority_tier < partition.priority_tier
            and other.preempt_mode not in ("off", "gang")
            and not ours.isdisjoint(hostlist.expand(other.nodes))
        ]
        return f"jobs in partition {partition.name} may preempt those in {', '.join(victims)}" if victims else None
    if not cluster.settings.preempt_type:
        return None
    if "within" in partition.preempt_mode:
        return "jobs may preempt others of the same QOS"
    try:
        rows = _associations(client, cluster.name, "DefaultQOS,QOS")
        preempts = {
            name: others or ("the same QOS" if "within" in mode.lower() else "")
            for name, others, mode in _table(client, "qos", "format=Name,Preempt,PreemptMode")
        }
    except (NoEvidence, UsageError) as error:
        return f"the cluster preempts by QOS, and we cannot read which may preempt ({error})"
    # Without a default, Slurm takes `normal`, or the only QOS that the user has.
    names = [qos] if qos else [default or (allowed if "," not in allowed else "normal") for default, allowed in rows]
    name = next((name for name in names if preempts.get(name)), None)
    return name and f"jobs with QOS {name} may preempt those with {preempts[name]}"


def _associations(client: Client, cluster_name: str, columns: str) -> list[list[str]]:
    return _table(client, "associations", f"user={user_name()}", f"cluster={cluster_name}", f"format={columns}")


def _table(client: Client, *arguments: str) -> list[list[str]]:
    text = client.output("sacctmgr", "--noheader", "--parsable2", "show", *arguments)
    return [line.split("|") for line in text.splitlines()]


def _limits(rows: list[list[str]]) -> tuple[GpuLimit, ...]:
    found = {}
    for name, per_job, at_once, *_ in rows:
        limit = GpuLimit(
            name=name,
            max_gpus_per_job=_count(per_job, "gpu"),
            max_gpus_at_once=_count(at_once, "gpu"),
            max_mps_per_job=_count(per_job, "mps"),
        )
        if limit != GpuLimit(name=name):
            found[name] = limit
    return tuple(found.values())


def _count(tres: str, gres: str) -> int:
    return int(parse_tres(tres).get(f"gres/{gres}", 0))
