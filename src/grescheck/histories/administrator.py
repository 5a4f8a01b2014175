"""Performs every operation. It needs a `SandboxCluster`, which a real cluster never has."""

from __future__ import annotations

import dataclasses
import itertools
import re
from typing import Any

from msgspec.structs import replace

from grescheck.errors import Cause, NoEvidence
from grescheck.histories.jobs import OwnJob
from grescheck.histories.player import Player
from grescheck.histories.watch import Pace, Watch
from grescheck.model import operations as op
from grescheck.model.gres import GPU, Gres
from grescheck.model.history import Event, Moment, Out, Reservation
from grescheck.model.scope import Scope
from grescheck.model.submission import Submission
from grescheck.polling import poll
from grescheck.sandbox import machines
from grescheck.sandbox.cluster import SandboxCluster
from grescheck.slurm import history_records
from grescheck.slurm import operations as commands
from grescheck.slurm.client import user_name
from grescheck.slurm.gres_listing import sockets_of_gpus
from grescheck.slurm.launchers import Ticket
from grescheck.target.connection import Connection

_PACE = Pace(longest_pause=0.5, for_the_scheduler=2, for_a_start=10, for_a_change=30)
_JOB_MINUTES = 60
_TIME_TO_DIE = 3  # seconds
_TIME_TO_REPLACE = 8  # seconds
_TIME_TO_SUSPEND = 2.5  # seconds; slurmd stops the processes 2 s after it has warned them
_OUT_AFTER = {op.Drain: Out.DRAINED, op.LoseNode: Out.LOST, op.Silence: Out.SILENT}


class Administrator(Player):
    def __init__(self, scope: Scope, connection: Connection, copy: SandboxCluster) -> None:
        self._copy, self._numbers = copy, itertools.count(1)
        watch = Watch(scope, connection, _PACE, True, is_plain=not scope.cluster.settings.job_submit_plugins)
        watch.nodes.update(scope.cluster.nodes_by_name)
        watch.shorten_delay = self._shorten_delay
        super().__init__(scope, connection, watch, self._ticket)

    def _ticket(self, submission: Submission) -> Ticket:
        partition = self.scope.cluster.partition(submission.requests[0].partition) or self.scope.partition
        minutes, folder = min(partition.max_minutes or _JOB_MINUTES, _JOB_MINUTES), self._copy.folder
        name, reads_hardware = f"history-{next(self._numbers)}", bool(self._copy.hardware)
        return Ticket(name, self.scope.cluster.name, minutes, 5, folder, 0, folder, reads_hardware)

    def _shorten_delay(self, job: OwnJob) -> None:
        self._run(commands.start_now_command(str(job.job_id)))

    def _has_died(self, error: NoEvidence) -> bool:
        is_silent = error.cause in (Cause.CONTROLLER_DIED, Cause.OUTAGE, Cause.NO_ANSWER, Cause.COMMAND_FAILED)
        self._connection.is_dead = is_silent and self._copy.controller_dies_within(_TIME_TO_DIE)
        return self._connection.is_dead

    def _do(self, operation: op.Operation) -> dict[str, Any]:
        if isinstance(operation, op.Submit) and op.request_of(operation).enforces_binding:
            self._read_gpu_sockets()
        if isinstance(operation, op.OwnOperation):
            return super()._do(operation)
        if isinstance(operation, op.Reconfigure):
            self._copy.reconfigure({})
        elif isinstance(operation, (op.Restart, op.ChangeGres, op.BreakGres, op.AddNode, op.Silence, op.Wake)):
            machines.perform(operation, self._copy)
        else:
            label = op.job_of(operation)
            job_id = str(self._watch.jobs[label].job_id) if label else ""
            exists = getattr(operation, "name", "") in self._watch.reservations
            refusal = self._run(commands.admin_command(operation, job_id, user_name(), exists))
            # A node that is back by itself cannot be resumed. The rules will see whether it is.
            if refusal and not isinstance(operation, op.ResumeNode):
                return {"refusal": refusal}
            if isinstance(operation, op.Suspend) and self._watch.jobs[label].launch:
                self._connection.pause(_TIME_TO_SUSPEND)
        self._note(operation)
        return {}

    def _read_gpu_sockets(self) -> None:
        for node in self._watch.cluster.nodes:
            if node.has_affinity and node.name not in self._watch.gpu_sockets:
                self._watch.gpu_sockets[node.name] = sockets_of_gpus(self._copy.list_gres(node.name), node)

    def _note(self, operation: op.Operation) -> None:
        """What the history has done, which the rules hold against what Slurm shows."""
        watch = self._watch
        if isinstance(operation, op.Suspend):
            watch.suspended.add(operation.job)
        elif isinstance(operation, op.Resume):
            watch.suspended.discard(operation.job)
        elif isinstance(operation, op.EndReservation):
            del watch.reservations[operation.name]
        elif isinstance(operation, op.Reserve):
            watch.nodes_with_ranges = machines.nodes_with_ranges(self._copy)
            found, earlier = self._reservation(operation.name), watch.reservations.get(operation.name)
            gpus = _gpus_in(operation.what, len(found.nodes)) or (earlier.gpus if earlier else ())
            watch.reservations[operation.name] = dataclasses.replace(
                found, gpus=gpus, was_replaced=bool(earlier and earlier.was_replaced)
            )
        elif isinstance(operation, (op.ResumeNode, op.Wake)):
            del watch.taken_out[operation.node]
        elif isinstance(operation, (op.Drain, op.LoseNode, op.Silence)):
            watch.taken_out[operation.node] = _OUT_AFTER[type(operation)]
        elif isinstance(operation, op.BreakGres):
            watch.taken_out[operation.node] = Out.BROKEN if operation.mistake == "missing_gpu" else Out.DOUBTFUL
        elif isinstance(operation, op.ChangeGres):
            nodes = (
                machines.changed_node(node, operation) if node.name == operation.node else node
                for node in watch.cluster.nodes
            )
            watch.cluster = replace(watch.cluster, nodes=tuple(nodes))
            watch.gpu_sockets.pop(operation.node, None)
            if watch.taken_out.get(operation.node) in (Out.BROKEN, Out.DOUBTFUL):
                watch.taken_out[operation.node] = Out.MENDED

    def _settle(self, event: Event) -> Moment:
        if isinstance(event.operation, op.ResumeNode):
            self._copy.wait_for_nodes()
            poll(self._nodes_respond, _PACE.for_a_change, pause=self._connection.pause)
        operation = event.operation
        if isinstance(operation, op.Resume) and self.scope.cluster.settings.preempt_type:
            self._connection.pause(_TIME_TO_SUSPEND)  # the gang scheduler acts in its own time
        if isinstance(operation, (op.Drain, op.LoseNode)):
            self._await_replacement(operation.node)
        if self._watch.taken_out or isinstance(event.operation, (*op.RELOADS, op.ResumeNode)):
            for name, earlier in self._watch.reservations.items():  # Slurm may have replaced a node
                found = self._reservation(name)
                was_replaced = earlier.was_replaced or found.nodes != earlier.nodes
                self._watch.reservations[name] = dataclasses.replace(
                    found, gpus=earlier.gpus, was_replaced=was_replaced
                )
        return super()._settle(event)

    def _nodes_respond(self) -> bool:
        """A resumed node counts as not responding until its next ping."""
        nodes = self._watch.read().snapshot.nodes
        return not any("not_responding" in node.state for node in nodes if node.name not in self._watch.taken_out)

    def _await_replacement(self, node: str) -> None:
        """Slurm takes a moment to find a reservation another node, where there is one."""
        names = [name for name, each in self._watch.reservations.items() if node in each.nodes]
        poll(
            lambda: all(node not in self._reservation(name).nodes for name in names),
            _TIME_TO_REPLACE,
            pause=lambda _: self._connection.pause(0.5),
        )

    def _reservation(self, name: str) -> Reservation:
        return self._connection.patiently(lambda: history_records.read_reservation(self._connection.client, name))


def _gpus_in(words: str, node_count: int) -> tuple[Gres, ...]:
    times = node_count if "trespernode=" in words.lower() else 1
    found = re.findall(rf"gres/{GPU}(?::([\w.-]+))?=(\d+)", words)
    return tuple(Gres(GPU, kind or None, int(count) * times) for kind, count in found)
