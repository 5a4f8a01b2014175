"""Replays histories in a sandbox, to find the shortest one that fails in the same way."""

from __future__ import annotations

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest

import msgspec

from grescheck.defects.entries import explaining
from grescheck.defects.shipped import known_defects
from grescheck.errors import GrescheckError, UsageError
from grescheck.histories.player import Outcome
from grescheck.histories.shrinking import History, shrink
from grescheck.histories.stages import Stages
from grescheck.model import operations as op
from grescheck.rules.claims import Code
from grescheck.rules.judge import Violation

# A rule, the claim's code, and the known defect that explains it.
Signature = tuple[str, str, str]
_MOST_OPERATIONS = 10_000


class Stored(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A history as a file."""

    stage: str
    operations: tuple[op.Operation, ...]

    def text(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self), indent=1).decode() + "\n"

    @classmethod
    def parse(cls, text: str, source: str) -> Stored:
        try:
            stored = msgspec.json.decode(text, type=cls)
        except (msgspec.DecodeError, RecursionError) as error:
            raise UsageError(f"{source}: not a stored history: {error}") from error
        if not 0 < len(stored.operations) <= _MOST_OPERATIONS:
            raise UsageError(f"{source}: a history has from 1 to {_MOST_OPERATIONS:,} operations")
        return stored


def signature_of(violation: Violation) -> Signature:
    defect = explaining(known_defects(), violation)
    return violation.rule.id, violation.claim.code.value, defect.id if defect else ""


def replay(stages: Stages, stage: str, history: Sequence[op.Operation]) -> Outcome:
    """Operations that make no sense are skipped."""
    with stages.administrator(stage) as player:
        for operation, then in zip_longest(history, history[1:]):
            player.perform(operation, then)
            if player.outcome.is_spoilt:
                break
        return player.outcome


def until(outcome: Outcome, signature: Signature) -> History | None:
    """The operations up to the first such failure."""
    event = next((each.event for each in outcome.violations if signature_of(each) == signature), None)
    return (*event.past, event.operation) if event else None


def may_have_the_same_cause(shorter: History, history: History, signature: Signature) -> bool:
    """Every refusal has one signature, but another kind of operation is refused for another cause."""
    return signature[1] != Code.IS_ACCEPTED or type(shorter[-1]) is type(history[-1])


def shortest(stages: Stages, stage: str, history: History, signature: Signature, seconds: float, width: int) -> History:
    """`width` candidates are tried at a time. None is begun after that many seconds."""
    if signature[1] in (Code.IS_ACCEPTED, Code.STARTS) and getattr(history[-1], "fits", False):
        return history  # the check's word holds only after all of it
    deadline = time.monotonic() + seconds
    results: dict[History, History | None] = {}

    def attempt(candidate: History) -> History | None:
        try:
            shorter = until(replay(stages, stage, candidate), signature)
        except GrescheckError:
            return None
        return shorter if shorter and may_have_the_same_cause(shorter, history, signature) else None

    def first_that_fails(candidates: Sequence[History]) -> History | None:
        for at in range(0, len(candidates), width):
            if time.monotonic() > deadline:
                break
            batch = [each for each in candidates[at : at + width] if each not in results]
            results.update(zip(batch, threads.map(attempt, batch)))
            if found := [shorter for each in batch if (shorter := results[each])]:
                return min(found, key=len)
        return None

    with ThreadPoolExecutor(width, thread_name_prefix="shrink") as threads:
        return shrink(history, first_that_fails)
