"""Allocates all the GPUs of one node, a task to each, and says what became of each GPU."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from grescheck.defects.entries import explaining
from grescheck.defects.shipped import known_defects
from grescheck.errors import Cause, HeldByOthers, NoEvidence
from grescheck.jobs.cleanup import wait_until_gone
from grescheck.jobs.others import is_in_use, waits_its_turn
from grescheck.jobs.scenario import Bench, Scenario, scenario_of
from grescheck.model.job import Job
from grescheck.model.node import Node
from grescheck.model.plural import counted
from grescheck.model.site import Site
from grescheck.rules.claims import Claim
from grescheck.rules.identity import declared_differences, unverified
from grescheck.rules.judge import judge
from grescheck.rules.pairing import misplaced
from grescheck.rules.physical import in_minor_order
from grescheck.rules.swept import Tried, log_name, not_offered, tried_gpus
from grescheck.rules.wording import listed
from grescheck.workflows.booking import book
from grescheck.workflows.hurry import Wait, node_now
from grescheck.workflows.pairing import Pairing, find_pairing
from grescheck.workflows.sweep_jobs import Sweep, submissions_for


@dataclass(frozen=True)
class SweptNode:
    """What `sweep_node` found."""

    problems: list[Claim]  # for `assert_all`
    untested: str  # why some GPUs were not tried, or are not proven


class _Theirs(str):
    """A gap that only other people's jobs have caused."""


def sweep_node(bench: Bench, name: str, sweep: Sweep) -> SweptNode:
    """Runs a task on each free GPU of the node, and says what became of each."""
    scenario, scope = scenario_of(bench), bench.scope
    now = node_now(scenario, name) if sweep.hurry else None  # a long sweep reaches a node late
    submissions = submissions_for(scope, name, sweep, now)
    node, work = now or scope.cluster.node(name), scenario.work
    booked = book(scenario, node, sweep, submissions)
    tried = sorted((each for job in booked.jobs for each in tried_gpus(job, node)), key=lambda each: each.index)
    for each in tried if sweep.payload else ():
        heading = f"# {name} GPU {each.index}: {each.gpu.name or listed(each.task.devices)}"
        lines = [f"{heading}, exit status {each.task.payload_status}", *each.task.log, ""]
        work.logs[log_name(name, each.index)] = "\n".join(lines)
    if extra := not_offered(booked.jobs[0].tasks[0], node):
        what = f"gres.conf leaves out {counted(extra, 'GPU')} that the node has"
        work.remarks.append(f"{what}; tasks reach the right ones only if what is left out comes last for their runtime")
    gaps = [*(doubt for each in tried for doubt in each.doubts), *_pair(scenario, node, tried, booked.jobs[0], sweep)]
    problems = [problem for each in tried for problem in each.problems]
    work.gpus = [each.gpu for each in tried]
    if isinstance(sweep.declared, Site) and not scope.sandbox:
        problems += declared_differences(sweep.declared, name, work.gpus, len(tried) == node.gpu_count)
        gaps += filter(None, [unverified(sweep.declared, name, work.gpus)])
    blamed = {problem.about.get("subject") for problem in problems}
    work.gpus_failed = [each.index for each in tried if each.problems or each.index in blamed]
    work.gpus_proven = [each.index for each in tried if not (each.doubts or each.index in work.gpus_failed)]
    declared = sweep.declared.nodes_by_name.get(name, node) if sweep.declared else node
    if booked.obstacle:
        gap = f"{node.free_gpus - len(tried)} of its GPUs were not tried: {booked.obstacle}"
        gaps.append(_Theirs(gap) if _others_delayed(scenario, node, booked.waited_for) else gap)
    elif len(tried) < node.gpu_count:
        held = f"other jobs hold {node.gpu_count - len(tried)} of its {node.gpu_count} GPUs"
        if scope.sandbox and len(tried) == node.free_gpus and not (problems or gaps):  # a later run would prove no more
            raise HeldByOthers(held)
        gaps.append(_Theirs(held) if len(tried) >= node.free_gpus else held)
    if declared.gpu_count > node.gpu_count:
        gaps.append(f"Slurm lacks {declared.gpu_count - node.gpu_count} of its {declared.gpu_count} declared GPUs")
    work.kept_out = bool(gaps) and all(isinstance(gap, _Theirs) for gap in gaps)
    return SweptNode(problems, "; ".join(dict.fromkeys(gaps)))


def _others_delayed(scenario: Scenario, node: Node, reason: str) -> bool:
    """For a job that stayed pending with that reason, once ours have left the node."""
    if not (scenario.target.is_shared and waits_its_turn(reason)):
        return False
    if is_in_use(node) or (reason != "Resources" and any(map(is_in_use, scenario.scope.nodes))):
        return True
    wait_until_gone(scenario.connection, {tracker.ticket.name for tracker in scenario.trackers}.__contains__)
    nodes = [node_now(scenario, node.name)] if reason == "Resources" else scenario.connection.nodes_now(0)
    return any(map(is_in_use, nodes))


def _breaks_a_rule(job: Job) -> bool:
    """A known defect in a job that only asks for a GPU's socket says nothing about the node."""
    return any(not explaining(known_defects(), each) for each in judge(job).violations)


def _pair(scenario: Scenario, node: Node, tried: list[Tried], job: Job, sweep: Sweep) -> Iterator[str]:
    """Holds each GPU's cores to the hardware. Yields what another run could still settle."""
    if not node.has_affinity:
        return
    jobs, earlier, gpus = scenario.work.jobs, len(scenario.work.jobs), [each.gpu for each in tried]
    is_theirs = False
    try:
        pairing = find_pairing(scenario, node, gpus, job, Wait(sweep.hurry, scenario, node) if sweep.hurry else None)
    except NoEvidence as error:
        if error.cause in (Cause.STOPPED, Cause.CONTROLLER_DIED, Cause.CONTROLLER_RESTARTED):
            raise
        pairing = Pairing({}, str(error), waited_for=error.said if error.cause is Cause.QUEUE_TIMEOUT else "")
        is_theirs = error.cause is Cause.OTHER_JOBS
    can_differ = len(tried) == node.gpu_count and not job.cluster.settings.constrain_devices
    wrong = []
    for each, by_file in zip(tried, in_minor_order(gpus)):
        each.gpu = replace(each.gpu, paired_socket=pairing.sockets.get(each.index))
        wrong += (claims := list(misplaced(each.gpu, each.task.machine, node, by_file if can_differ else None)))
        each.problems += claims
    if not wrong:  # a failure's reproducer is that of the last job
        jobs[earlier:] = [each for each in jobs[earlier:] if _breaks_a_rule(each)]
    if pairing.obstacle:
        unknown = listed(each.index for each in tried if each.gpu.paired_socket is None)
        gap = f"the Cores= of GPU {unknown} are not checked: {pairing.obstacle}"
        if pairing.is_ruled_out or (scenario.scope.sandbox and node.used_cpus):
            scenario.work.remarks.append(gap)
        elif is_theirs or is_in_use(node) or _others_delayed(scenario, node, pairing.waited_for):
            yield _Theirs(gap)
        else:
            yield gap
