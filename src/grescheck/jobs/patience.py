"""How long a run waits in the queue: one --queue-timeout for the run, and not one for each job. No I/O."""

from __future__ import annotations

import math

from grescheck.errors import Cause, NoEvidence
from grescheck.model import hostlist
from grescheck.model.cluster import Cluster
from grescheck.model.scope import Scope
from grescheck.model.submission import Submission
from grescheck.rules.admission import Decision, admit

_SHORT_WAIT = 1 / 8  # of --queue-timeout; by default still longer than the 30 s between backfill passes
_SHORTEST_WAIT = 3  # seconds


def needs_busy_resources(submission: Submission, scope: Scope, cluster: Cluster | None = None) -> bool:
    """Whether it could run, but not in what other jobs leave free: in `cluster`, or else when the run began."""
    cluster = cluster or scope.cluster
    if cluster.what_is_free is cluster or _must_be_refused(submission, scope):
        return False
    requests = scope.effective_requests(submission)
    if admit(requests, cluster.what_is_free).decision is Decision.MUST_BE_REFUSED:
        return True
    # Admission leaves some requests open whatever is free, and takes a partly used node for a smaller idle one.
    for request in requests:
        partition = cluster.partition(request.partition) or scope.partition
        barred = set(hostlist.expand(request.exclude or ""))
        nodes = [node for node in cluster.nodes_of(partition) if node.name not in barred and node.in_service]
        free = [node for node in nodes if node.used_cpus < node.usable_cpus]
        if request.exclusive or partition.over_subscribe == "exclusive":
            free = [node for node in free if not node.used_cpus]
        if nodes and not any(node.free_gpus or not request.wants_gpus for node in free):
            return True
    return False


def _must_be_refused(submission: Submission, scope: Scope) -> bool:
    return admit(scope.effective_requests(submission), scope.cluster).decision is Decision.MUST_BE_REFUSED


class Patience:
    """The queue has stalled once a job has timed out while none of ours got a GPU. A start ends that."""

    def __init__(self, scope: Scope, queue_timeout: float, max_jobs: int) -> None:
        self._scope, self._queue_timeout, self._most_in_a_row = scope, queue_timeout, 2 * max_jobs
        self._last_start = -math.inf
        self._timeouts_in_a_row = 0
        self._gave_up_on_busy_nodes = False
        self.has_stalled = False

    @property
    def shorter_wait(self) -> float:
        """For the next job, in seconds; 0 if it gets all of --queue-timeout."""
        seconds = max(self._queue_timeout * _SHORT_WAIT, _SHORTEST_WAIT)
        return seconds if self.has_stalled and seconds < self._queue_timeout else 0

    def require_a_chance(self, submission: Submission, now: Cluster | None = None) -> None:
        """Raises if earlier timeouts show that the job would only wait. `now` is a reading since the stall."""
        if (now or self._gave_up_on_busy_nodes) and needs_busy_resources(submission, self._scope, now):
            why = "other jobs hold what it needs, and a job has already waited for all of --queue-timeout"
            raise NoEvidence(f"not sent: {why}", Cause.OTHER_JOBS)
        if self._timeouts_in_a_row >= self._most_in_a_row and not _must_be_refused(submission, self._scope):
            raise NoEvidence(
                f"not sent: the last {self._most_in_a_row} jobs all timed out in the queue", Cause.QUEUE_TIMEOUT
            )

    def note_timeout(self, submission: Submission, now: float, ours_are_running: bool) -> None:
        is_explained = needs_busy_resources(submission, self._scope)
        self._gave_up_on_busy_nodes |= is_explained
        if not ours_are_running and now - self._last_start > self._queue_timeout / 2:
            self.has_stalled = True
        # A job that waits for its own reasons says nothing about the jobs that fit.
        if not (is_explained or _must_be_refused(submission, self._scope)):
            self._timeouts_in_a_row += 1

    def note_start(self, submission: Submission, now: float) -> None:
        self._timeouts_in_a_row = 0
        if any(request.wants_gpus for request in submission.requests):
            self._last_start, self.has_stalled = now, False
