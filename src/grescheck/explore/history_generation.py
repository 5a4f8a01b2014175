"""Chooses a history's next operation from the state of its cluster, so that nodes stay crowded."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from typing import Callable, Optional

from grescheck.model import operations as op
from grescheck.model.gres import count_of
from grescheck.model.history import Moment
from grescheck.model.node import Node
from grescheck.model.release import Feature
from grescheck.model.scope import Scope
from grescheck.model.states import JobState
from grescheck.rules.preconditions import is_possible

_MOST_WAITING = 2
_RESERVATIONS = ("r1", "r2")


def generate_stage(dice: random.Random, scope: Scope) -> str:
    """The features of a cluster, as far as the release has them."""
    shares = ["", "", "mps", *["shards"] * 2 * scope.cluster.has(Feature.SHARDS)]
    chances = {"affinity": 0.4, "ranges": 0.5, "threads": 0.2, "accounting": 0.4, "preemption": 0.3}
    others = [name for name, chance in chances.items() if dice.random() < chance]
    return "+".join(filter(None, [dice.choice(["untyped", "typed", "two_types"]), dice.choice(shares), *others]))


class Generator:
    """Its requests are plain ones. Plain `explore` tries the odd requests, and this one the odd pasts."""

    def __init__(self, dice: random.Random, scope: Scope) -> None:
        self._dice, self._scope, self._submitted = dice, scope, 0
        self._next: list[op.Operation] = []
        self._nodes = [node.name for node in scope.nodes]

    def next_operation(self, now: Moment) -> op.Operation:
        while self._next:
            if is_possible(operation := self._next.pop(0), now):
                return operation
        waiting = sum(job.may_start for job in now.jobs.values())
        is_full = not any(node.free_gpus for node in now.snapshot.nodes)
        choices: list[tuple[float, Callable[[Moment], Optional[op.Operation]]]] = [
            (0 if waiting >= _MOST_WAITING else 12 if is_full else 36, self._submit),
            (24 if is_full or waiting else 10, self._on_a_job(op.Cancel)),
            (5, self._step),
            (16, self._update),
            (6, self._shrink),
            (7, self._reserve),
            (3, lambda _: op.EndReservation(self._dice.choice(_RESERVATIONS))),
            (1.8, self._reload),
            *((weight, self._on_a_job(kind)) for kind, weight in _ON_JOBS.items()),
            *((weight, self._on_a_node(kind)) for kind, weight in _ON_NODES.items()),
        ]
        while True:
            [(_, choose)] = self._dice.choices(choices, [weight for weight, _ in choices])
            if (found := choose(now)) and is_possible(found, now) and not self._is_passed_over(found, now):
                return found

    def _is_passed_over(self, operation: op.Operation, now: Moment) -> bool:
        """A known defect ends a history. So the commonest ways to one are taken only now and then."""
        shares = (item for job in now.snapshot.jobs for grant in job.nodes for item in grant.gres if item.shares)
        is_bare = any(not (node.gpu_types or node.has_affinity) for node in now.cluster.nodes)
        leads_there = (isinstance(operation, op.Suspend) and now.cluster.settings.preempt_type) or (
            isinstance(operation, op.RELOADS) and is_bare and any(shares)
        )
        return bool(leads_there) and self._dice.random() < 0.85

    def _on_a_job(self, kind: Callable[[str], op.Operation]) -> Callable[[Moment], op.Operation | None]:
        return lambda now: self._one_of([kind(label) for label in now.jobs], now)

    def _on_a_node(self, kind: Callable[[str], op.Operation]) -> Callable[[Moment], op.Operation | None]:
        return lambda now: self._one_of([kind(name) for name in self._nodes], now)

    def _one_of(self, operations: Sequence[op.Operation], now: Moment) -> op.Operation | None:
        possible = [each for each in operations if is_possible(each, now)]
        return self._dice.choice(possible) if possible else None

    def _node(self, now: Moment) -> Node:
        return now.cluster.node(self._dice.choice(self._nodes))

    def _submit(self, now: Moment) -> op.Operation:
        dice, node = self._dice, self._node(now)
        self._submitted += 1
        launcher = dice.choices(["salloc", "sbatch", "srun"], [80, 18, 2])[0]
        spans = len(self._nodes) > 1 and dice.random() < 0.2
        options = [*self._resources(node, spans), *self._place(now, launcher)]
        if launcher == "sbatch" and dice.random() < 0.35:
            options.append("--hold")
        is_reserved = any(each.startswith("--reservation") for each in options)
        on = node.name if not (spans or is_reserved) and dice.random() < 0.6 else ""
        return op.Submit(f"j{self._submitted}", " ".join(options), on, launcher)  # type: ignore[arg-type]

    def _gpus(self, node: Node) -> str:
        item = self._dice.choice(node.gpus)
        is_typed = item.type and self._dice.random() < 0.5
        count = min(self._dice.choice([1, 1, 1, 2, 2, 3, 4]), item.count if is_typed else node.gpu_count)
        return f"{item.type}:{count}" if is_typed else str(count)

    def _gres_option(self, node: Node) -> str:
        for name in ("shard", "mps"):
            if (each := count_of(node.resources, name) // node.gpu_count) and self._dice.random() < 0.45:
                return f"--gres={name}:{max(1, each * self._dice.choice([1, 1, 2, 3, 4]) // 4)}"
        return f"--gres=gpu:{self._gpus(node)}"

    def _resources(self, node: Node, spans: bool) -> Iterator[str]:
        dice = self._dice
        gres = self._gres_option(node)
        if "gpu" in gres and dice.random() < 0.4:
            kind, _, count = self._gpus(node).rpartition(":")
            prefix, nodes = f"{kind}:" if kind else "", 2 if spans else 1
            gres = dice.choice(
                [
                    f"--gpus={prefix}{int(count) * nodes}",
                    f"--gpus-per-node={prefix}{count}",
                    f"--gpus-per-task={prefix}1 --ntasks={nodes * min(int(count), 2)}",
                ]
            )
        yield gres
        yield f"--nodes={2 if spans else 1}"
        share = max(1, node.usable_memory // 16)
        if dice.random() < 0.4:
            yield f"--cpus-per-task={dice.choice([2, 2, 3])}"
        if dice.random() < 0.5:
            per_gpu = [f"--mem-per-gpu={share}"] if "gpu" in gres else []
            yield dice.choice([f"--mem={share * dice.choice([1, 4, 7])}", f"--mem-per-cpu={share // 2 or 1}", *per_gpu])
        if dice.random() < 0.03 and "gpu" in gres:
            yield "--exclusive"

    def _place(self, now: Moment, launcher: str) -> Iterator[str]:
        dice, cluster = self._dice, now.cluster
        if now.reservations and dice.random() < 0.4:
            yield f"--reservation={dice.choice(list(now.reservations))}"
        elif cluster.settings.preempt_type:
            # A job that will not wait could preempt another for nothing.
            tier = self._scope.partition.priority_tier
            names = [each.name for each in cluster.partitions if launcher != "salloc" or each.priority_tier <= tier]
            names += [
                each.name for each in cluster.partitions if launcher != "salloc" and each.priority_tier > tier
            ] * 3
            yield f"--partition={dice.choice(names)}"
        limited = [
            *(f"--qos={each.name}" for each in cluster.qos),
            *(f"--account={each.name}" for each in cluster.accounts),
        ]
        if limited and dice.random() < 0.4:
            yield dice.choice(limited)

    def _step(self, now: Moment) -> op.Operation | None:
        steps = [op.Step(label) for label in now.jobs]
        for label, job in now.jobs.items():
            for item in (item for grant in job.allocation.nodes[:1] for item in grant.gres if item.name == "gpu"):
                kind = f"{item.type}:" if item.type and job.request.all_gres[0].type else ""
                steps.append(op.Step(label, f"--gres=gpu:{kind}1", stays=self._dice.random() < 0.5))
        return self._one_of(steps, now)

    def _update(self, now: Moment) -> op.Operation | None:
        node, updates = self._node(now), []
        for label, job in now.jobs.items():
            changes = [f"--mem={self._dice.choice([300, 900])}"] if job.request.mem else []
            if job.request.gres:
                changes += [
                    f"--gres=gpu:{self._gpus(node)}" if job.request.mem_per_gpu else self._gres_option(node)
                ] * 2
            updates += [op.Update(label, each) for each in changes]
        return self._one_of(updates, now)

    def _shrink(self, now: Moment) -> op.Operation | None:
        found = self._one_of([op.Shrink(label, name) for label in now.jobs for name in self._nodes], now)
        if found and self._dice.random() < 0.5:
            self._next.append(op.Step(op.job_of(found)))
        return found

    def _reserve(self, now: Moment) -> op.Operation:
        dice, node, name = self._dice, self._node(now), self._dice.choice(_RESERVATIONS)
        is_reserved = any(node.name in each.nodes for each in now.reservations.values())
        if name in now.reservations:
            is_whole = not (now.reservations[name].cores or now.reservations[name].gpus or is_reserved)
            return op.Reserve(name, f"Nodes={node.name}" if is_whole else f"Duration={dice.randint(300, 900)}")
        kinds = [
            f"Nodes={node.name} CoreCnt={dice.choice([1, 2, 4])}",
            *([] if is_reserved else [f"Nodes={node.name}"]),
        ]
        tracked = now.cluster.settings.accounting_storage_tres.split(",")
        item = dice.choice(node.gpus)
        tres = f"gres/gpu:{item.type}" if item.type and dice.random() < 0.6 else "gres/gpu"
        if now.cluster.has(Feature.RESERVED_GRES) and tres in tracked:
            gpus = f"{tres}={dice.choice([1, 2])}"
            kinds += [f"TRES={gpus}", *[f"Nodes={node.name} TRES={gpus},cpu={2 * node.cpus_per_core}"] * 4]
        return op.Reserve(name, dice.choice(kinds))

    def _reload(self, now: Moment) -> op.Operation | None:
        dice, node = self._dice, self._node(now)
        running = [label for label, job in now.jobs.items() if job.state is JobState.RUNNING]
        self._next += [op.Step(label) for label in dice.sample(running, min(len(running), 1))]
        is_unused = not (now.snapshot.holdings_on(node.name) or now.reservations or now.taken_out)
        if is_unused and not any(job.state is JobState.PENDING for job in now.jobs.values()) and dice.random() < 0.7:
            return op.ChangeGres(
                node.name,
                dice.choice(
                    [
                        "gpu:4,shard:8" if now.cluster.has(Feature.SHARDS) else "gpu:4",
                        "gpu:2",
                        "gpu:v100:3",
                        "gpu:a100:4",
                    ]
                ),
            )
        restarts: list[op.Operation] = [
            op.Restart(),
            op.Restart("slurmd", node.name),
            op.Restart("takeover"),
            op.AddNode(),
        ]
        restarts.insert(0, op.Reconfigure())
        return dice.choices(restarts, [4, 3, 2, 1, 0.5])[0]


_ON_JOBS: dict[Callable[[str], op.Operation], float] = {
    op.Finish: 3,
    op.EndSteps: 4,
    op.Hold: 8,
    op.Release: 6,
    op.Suspend: 8,
    op.Resume: 14,
    op.Requeue: 3,
    op.TimeOut: 0.05,
}
_ON_NODES: dict[Callable[[str], op.Operation], float] = {op.Drain: 2.5, op.LoseNode: 0.7, op.ResumeNode: 14}
