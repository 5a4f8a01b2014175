"""A broken claim of a history, with the job, node and reservations that it is about."""

from __future__ import annotations

from typing import NamedTuple

from grescheck.model import operations as op
from grescheck.model.history import Event, Member, Reservation
from grescheck.model.node import Node
from grescheck.model.request import Request
from grescheck.rules.claims import Claim


class Occasion(NamedTuple):
    event: Event
    claim: Claim
    job_id: int = 0  # for the claim of a rule on a job

    @property
    def label(self) -> str:
        """Of the job that the claim is about, or else of the operation's."""
        by_id = (label for label, job in self.event.after.jobs.items() if job.allocation.job_id == self.job_id)
        return str(self.claim.about.get("job") or next(by_id, "") or op.job_of(self.event.operation))

    @property
    def job(self) -> Member | None:
        return self.event.after.jobs.get(self.label)

    @property
    def request(self) -> Request:
        if self.job:
            return self.job.request
        operation = self.event.operation  # an event has no request if the controller died of it
        return self.event.request or (op.request_of(operation) if isinstance(operation, op.Submit) else Request())

    @property
    def node(self) -> Node:
        """The claim's, or else the first of its job or of the cluster."""
        earlier = self.event.before.jobs.get(self.label)
        name = self.claim.node or next(iter(earlier.allocation.node_list if earlier else ()), "")
        return self.event.cluster.nodes_by_name.get(name) or self.event.cluster.nodes[0]

    @property
    def reservations(self) -> list[Reservation]:
        """The one that the claim is about, or else all of GPUs."""
        found = self.event.after.reservations
        named = found.get(str(self.claim.about.get("subject")))
        return [named] if named else [each for each in found.values() if each.gpus]

    @property
    def operations(self) -> tuple[op.Operation, ...]:
        return (*self.event.past, self.event.operation)
