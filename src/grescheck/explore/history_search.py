"""Plays generated histories across the sandbox's copies, and groups their failures by cause."""

from __future__ import annotations

import random
import threading
import time
from collections import Counter
from dataclasses import dataclass, field

from grescheck.errors import Cause, GrescheckError, NoEvidence, NotApplicable
from grescheck.explore.history_generation import Generator, generate_stage
from grescheck.histories.player import Outcome, Player
from grescheck.histories.replay import Signature, Stored, signature_of, until
from grescheck.histories.stages import Stages
from grescheck.model.scope import Scope
from grescheck.rules.judge import Violation
from grescheck.sandbox.features import SITE

OPERATIONS_IN_A_HISTORY = 120


@dataclass
class Failure:
    history: Stored
    violation: Violation
    scope: Scope


@dataclass
class HistorySearch:
    stages: Stages
    scope: Scope
    seed: int
    most_operations: int
    deadline: float  # monotonic
    on_the_layout: bool  # or else each history gets a cluster with features of its own
    performed: Counter[str] = field(default_factory=Counter)  # by kind; refused ones too
    histories: int = 0
    failures: dict[Signature, list[Failure]] = field(default_factory=dict)
    without_evidence: list[tuple[Stored, str]] = field(default_factory=list)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def operation_count(self) -> int:
        with self._lock:
            return sum(self.performed.values())

    @property
    def goes_on(self) -> bool:
        return self.operation_count < self.most_operations and time.monotonic() < self.deadline

    def work(self) -> None:
        """Of one thread. History number N of a seed has the same cluster and the same dice, whichever thread it is."""
        while self.goes_on:
            with self._lock:
                self.histories += 1
                dice = random.Random(f"{self.seed}/{self.histories}")
            stage = SITE if self.on_the_layout else generate_stage(dice, self.scope)
            try:
                with self.stages.administrator(stage) as player:
                    self._play(player, Generator(dice, player.scope), stage)
            except NotApplicable:  # there is no database to be had, or the layout allows no history at all
                if self.on_the_layout:
                    raise

    def _play(self, player: Player, generator: Generator, stage: str) -> None:
        outcome = player.outcome
        for _ in range(OPERATIONS_IN_A_HISTORY):
            if outcome.is_spoilt or not self.goes_on:
                break
            operation = generator.next_operation(player.now)
            try:
                if player.perform(operation):
                    with self._lock:
                        self.performed[type(operation).__name__] += 1
            except NotApplicable:  # this site does not allow that one
                continue
            except GrescheckError as error:
                if isinstance(error, NoEvidence) and error.cause is Cause.STOPPED:
                    raise
                self.without_evidence.append((Stored(stage, (*outcome.operations, operation)), str(error)))
                break
        self.note(outcome, stage, player.scope)

    def note(self, outcome: Outcome, stage: str, scope: Scope) -> None:
        for signature, violation in {signature_of(each): each for each in reversed(outcome.violations)}.items():
            failure = Failure(Stored(stage, until(outcome, signature) or ()), violation, scope)
            self.failures.setdefault(signature, []).append(failure)
