"""Notices where a site's plugin moves our jobs. A moved job shows nothing of the partition that it named."""

from __future__ import annotations

from grescheck.errors import NoEvidence
from grescheck.model.job import Job
from grescheck.model.policy import Policy


class Moved(NoEvidence):
    def __init__(self, job_id: int, named: str, partitions: list[str]) -> None:
        super().__init__(
            f"the site moved job {job_id} from partition {named} to {','.join(partitions)}. Pass that as --partition, "
            "or declare it with `moves_to` in the site file"
        )
        self.partitions = partitions


def require_unmoved(job: Job, policy: Policy) -> None:
    """A move that the site declares is none, and the job is held to the settings of where it went."""
    for part in job.parts:
        named, recorded = part.request.partition, part.allocation.partition.split(",")
        if named and set(recorded).isdisjoint(policy.partitions_for(job.launcher, named)):
            raise Moved(part.allocation.job_id, named, recorded)
