"""Finds out which socket Slurm pairs with each GPU of a node. No command shows that, but enforce-binding does."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from grescheck.errors import NotApplicable, TurnedAway
from grescheck.jobs.cleanup import wait_until_gone
from grescheck.jobs.scenario import Scenario
from grescheck.jobs.together import GivesUp, run_together
from grescheck.model.gpu import SweptGpu
from grescheck.model.job import Job
from grescheck.model.node import Node
from grescheck.model.units import divide_up
from grescheck.rules.pairing import sockets_by_type, sockets_shown_by
from grescheck.workflows.hurry import Wait
from grescheck.workflows.sweep_jobs import pairing_job


@dataclass(frozen=True)
class Pairing:
    sockets: dict[int, int]  # by the GPU's index
    obstacle: str = ""  # why some are missing
    is_ruled_out: bool = False  # by the site's settings, so that no run could find them
    waited_for: str = ""  # Slurm's reason, if a job stayed pending


def find_pairing(scenario: Scenario, node: Node, gpus: Sequence[SweptGpu], swept_by: Job, wait: Wait | None) -> Pairing:
    found, last = sockets_by_type(gpus, node), Pairing({})
    for kind in dict.fromkeys(gpu.type for gpu in gpus if gpu.index not in found):
        if swept_by.parts[0].takes_whole_nodes:
            return Pairing(found, "every job gets the whole node", is_ruled_out=True)
        indexes = [gpu.index or 0 for gpu in gpus if gpu.type == kind]
        sockets = len({socket for item in node.gpus if kind in (item.type, None) for socket in item.sockets})
        for attempt, sizes in enumerate(_splits(indexes, sockets, found, is_whole=len(gpus) == node.gpu_count)):
            if len(sizes) > scenario.target.most_jobs_in_a_scenario:
                last = Pairing({}, f"that needs --max-jobs={len(sizes)}")
                continue
            wait_until_gone(scenario.connection, {tracker.ticket.name for tracker in scenario.trackers}.__contains__)
            if attempt:  # the run's other jobs may have been in the way
                scenario.hold_slots(scenario.target.max_jobs)
            last = _ask(scenario, node, [(kind, size) for size in sizes], swept_by.request.partition, wait)
            found.update(last.sockets)
            is_over = last.is_ruled_out or (attempt and not last.sockets) or (wait and wait.gave_up)
            if is_over or found.keys() >= set(indexes):
                break
    return replace(last, sockets=found) if any(gpu.index not in found for gpu in gpus) else Pairing(found)


def _splits(indexes: Sequence[int], sockets: int, found: Mapping[int, int], is_whole: bool) -> Iterator[list[int]]:
    """Sizes of jobs that together hold all these GPUs, since a job cannot choose. `found` grows between them."""
    count = len(indexes)
    even = [divide_up(count - at, max(sockets, 1)) for at in range(min(max(sockets, 1), count))]
    yield even if is_whole else [1] * count
    together = sorted(Counter(found[each] for each in indexes if each in found).values(), reverse=True)
    yield together + [1] * (count - sum(together))
    # Under CR_Socket, or with few cores, a socket takes only one job.
    for larger in range(even[0] + is_whole, count) if sockets == 2 else ():
        yield [larger, count - larger]


def _ask(
    scenario: Scenario, node: Node, sizes: Sequence[tuple[str | None, int]], partition: str | None, gives_up: GivesUp
) -> Pairing:
    names_types = len(node.gpu_types) > 1 or scenario.scope.policy.gpu_type
    earlier, obstacle, reason = len(scenario.work.jobs), "", ""
    with contextlib.suppress(TurnedAway, NotApplicable):
        jobs = [pairing_job(scenario.scope, node, partition, kind if names_types else None, n) for kind, n in sizes]
        together = run_together(scenario, jobs, node.name, first_must_run=False, gives_up=gives_up)
        if reason := together.reason:
            obstacle = f"a job with enforce-binding pends with {reason}"
        elif any(job.ran for job in together.jobs):
            obstacle = "a job with enforce-binding gets cores on several sockets"
    # Only the node's sockets say whether such a job must run, and those are what we are asking for.
    scenario.work.jobs[earlier:] = ran = [job for job in scenario.work.jobs[earlier:] if job.ran]
    refusal = "the site does not take the jobs that would show them"
    return Pairing(
        sockets_shown_by(ran, node),
        obstacle or refusal,
        is_ruled_out=not obstacle and max(size for _, size in sizes) == 1,
        waited_for=reason,
    )
