"""Runs generated requests through the pool, groups their failures by cause, and shrinks one of each."""

from __future__ import annotations

import re
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Callable

from grescheck.explore.shrinking import shrink, size
from grescheck.jobs.pool import Pool
from grescheck.jobs.safety import may_generate
from grescheck.jobs.work import Work
from grescheck.model.submission import Submission
from grescheck.results.record import Finding, Result, Verdict
from grescheck.results.verdicts import Assessor

# A rule, and either the known defect that explains its failure or what Slurm said of it.
Signature = tuple[str, str, bool]

_SHRUNK_FOR_EACH_CAUSE = 3  # one cause can hide several defects


@dataclass
class Discovery:
    cause: Signature
    examples: list[tuple[Submission, Result]] = field(default_factory=list)
    minimal: dict[Submission, Result] = field(default_factory=dict)

    @property
    def is_known(self) -> bool:
        return self.cause[2]


class Search:
    def __init__(self, pool: Pool, assessor: Assessor, seconds: float) -> None:
        self._pool, self._assessor = pool, assessor
        self._deadline = time.monotonic() + seconds
        self.verdicts: Counter[Verdict] = Counter()
        self.without_evidence: list[tuple[Submission, Result]] = []
        self.discoveries: dict[Signature, Discovery] = {}

    @property
    def has_time(self) -> bool:
        return time.monotonic() < self._deadline

    def try_all(self, submissions: Iterable[Submission], after_each: Callable[[], None]) -> None:
        for submission, result in self._results(submissions):
            self.verdicts[result.verdict] += 1
            if result.verdict is Verdict.INCONCLUSIVE:
                self.without_evidence.append((submission, result))
            for cause in _causes(result):
                self.discoveries.setdefault(cause, Discovery(cause)).examples.append((submission, result))
            after_each()

    def shrink(self, discovery: Discovery) -> None:
        smallest = sorted(discovery.examples, key=lambda example: size(example[0]))
        results = dict(smallest)

        def first_that_fails(candidates: list[Submission]) -> Submission | None:
            untried = (each for each in candidates if each not in results and may_generate(self._pool.scope, each))
            results.update(self._results(untried))
            return next(
                (each for each in candidates if each in results and discovery.cause in _causes(results[each])), None
            )

        for submission, _ in smallest[: 1 if discovery.is_known else _SHRUNK_FOR_EACH_CAUSE]:
            minimal = shrink(submission, first_that_fails)
            discovery.minimal[minimal] = results[minimal]

    def _results(self, submissions: Iterable[Submission]) -> Iterator[tuple[Submission, Result]]:
        """In order, with the pool kept full. Nothing more is sent once the time is up."""
        waiting: deque[tuple[Submission, Future[Work]]] = deque()
        remaining = iter(submissions)
        while True:
            while (
                len(waiting) < 8 * self._pool.target.max_jobs
                and self.has_time
                and (submission := next(remaining, None))
            ):
                waiting.append((submission, self._pool.job(self._pool.scope.confine(submission))))
            if not waiting:
                return
            submission, future = waiting.popleft()
            if self.has_time or not future.cancel():
                yield submission, self._assessor.assess(Result(id="explore", verdict=Verdict.PASS), future.result())


def _causes(result: Result) -> set[Signature]:
    return {(each.rule, each.excused_by or _gist(each), bool(each.excused_by)) for each in result.findings}


def _gist(finding: Finding) -> str:
    """The end of Slurm's message without its numbers, or else the claim's code."""
    return re.sub(r"\d+", "N", finding.said.rpartition(": ")[2]) or finding.code
