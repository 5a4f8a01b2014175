"""Starts the jobs that stand for other people's in a sandbox. They are allocations without a process."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from grescheck.errors import GrescheckError, NoEvidence, UsageError
from grescheck.model.cluster import Cluster, Partition
from grescheck.model.evidence import NodeGrant
from grescheck.model.gres import GPU
from grescheck.model.occupancy import Holder, Occupancy, by_node, partition_for_holders
from grescheck.polling import poll
from grescheck.sandbox.accounting import HOLDERS_QOS
from grescheck.slurm import control
from grescheck.slurm.client import Client
from grescheck.slurm.discovery import discover_nodes
from grescheck.slurm.jobrecord import show_job
from grescheck.slurm.queue import my_jobs

JOB_NAME = "holder"
_TIME_TO_END = 60  # seconds
_MINUTES_AT_FIRST = 60  # a site may demand a time limit. It is lifted once all holders run


def start_holders(client: Client, cluster: Cluster, occupancy: Occupancy) -> list[int]:
    """Returns the ids of the jobs, which all run. If one cannot, none is left."""
    job_ids: list[int] = []
    for name, holders in by_node(occupancy).items():
        partition = partition_for_holders(cluster, name)
        for holder in holders:
            try:
                if not partition:
                    raise UsageError("the node is in no partition that is up")
                with _taking_single_nodes(client, partition):
                    job_ids.append(_Start(client, cluster, partition, holder).job())
            except (NoEvidence, UsageError) as error:
                end_holders(client, [entry.job_id for entry in my_jobs(client, f"--name={JOB_NAME}")])
                why = error.said if isinstance(error, NoEvidence) and error.said else error
                raise UsageError(f"occupancy: no job can hold `{holder}`: {why}") from error
    if job_ids:
        needs_one = "require_timelimit" in cluster.settings.job_submit_plugins
        control.lift_time_limit(client, job_ids, "365-0" if needs_one else "UNLIMITED")
    return job_ids


def end_holders(client: Client, job_ids: list[int]) -> None:
    if job_ids:
        control.cancel(client, job_ids)
        if not poll(lambda: {each.job_id for each in my_jobs(client)}.isdisjoint(job_ids), _TIME_TO_END):
            raise GrescheckError(f"the sandbox's holder jobs did not end in {_TIME_TO_END} s")


@contextlib.contextmanager
def _taking_single_nodes(client: Client, partition: Partition) -> Iterator[None]:
    if partition.min_nodes > 1:
        control.set_min_nodes(client, partition.name, 1)
    try:
        yield
    finally:
        if partition.min_nodes > 1:
            control.set_min_nodes(client, partition.name, partition.min_nodes)


class _Start:
    """Of one job on one node."""

    def __init__(self, client: Client, cluster: Cluster, partition: Partition, holder: Holder) -> None:
        self._client, self._cluster, self._partition, self._holder = client, cluster, partition, holder
        self._node = cluster.node(holder.nodes)

    def job(self) -> int:
        holder = self._holder
        job_id = self._allocate(holder)
        # An exclusive partition gives the job every GPU, as it would on the site.
        if not holder.gpu_indexes or set(holder.gpu_indexes) <= set(self._grant(job_id).gpu_indexes):
            return job_id
        end_holders(self._client, [job_id])
        return self._on_its_gpus()

    def _on_its_gpus(self) -> int:
        """No option names a GPU. So each free one is taken by a job, and only the wanted ones are given back."""
        holder, takers = self._holder, {}
        [node] = discover_nodes(self._client, self._node.name)
        for _ in range(node.free_gpus):
            job_id = self._allocate(Holder(nodes=node.name, gpus=1))
            takers[job_id] = self._grant(job_id).gpu_indexes
            control.suspend(self._client, job_id)  # it keeps its GPU, and gives up its core
        in_the_way = [job_id for job_id, held in takers.items() if set(held) & set(holder.gpu_indexes)]
        end_holders(self._client, in_the_way)
        others = [job_id for job_id in takers if job_id not in in_the_way]
        job_id = self._allocate(holder, most_memory=node.usable_memory - node.used_memory - len(others))
        end_holders(self._client, others)
        if (got := self._grant(job_id).gpu_indexes) != tuple(sorted(holder.gpu_indexes)):
            raise UsageError(f"Slurm gave it the GPUs {','.join(map(str, got))}")
        return job_id

    def _allocate(self, holder: Holder, most_memory: int = 0) -> int:
        gpus = ":".join(filter(None, (GPU, holder.gpu_type, str(holder.gpu_count)))) if holder.gpu_count else ""
        options = {
            "job-name": JOB_NAME,
            "partition": self._partition.name,
            "qos": self._cluster.settings.accounting and HOLDERS_QOS,
            "nodelist": self._node.name,
            "nodes": 1,
            "ntasks": 1,
            "cpus-per-task": (holder.cores or 1) * self._node.cpus_per_core,
            "mem": f"{max(1, min(holder.memory, most_memory or holder.memory))}M",  # also under default_gbytes
            "time": min(self._partition.max_minutes or _MINUTES_AT_FIRST, _MINUTES_AT_FIRST),
            "gres": ",".join(filter(None, (gpus, holder.gres))),
            "gres-flags": gpus and self._node.has_affinity and "disable-binding",
        }
        return control.allocate(self._client, [f"--{name}={value}" for name, value in options.items() if value])

    def _grant(self, job_id: int) -> NodeGrant:
        return show_job(self._client, job_id)[0].nodes[0]
