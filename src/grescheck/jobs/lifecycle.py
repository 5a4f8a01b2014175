"""A job's life as named phases. `advance` decides; it has no clock and no I/O. docs/architecture.md draws it."""

from __future__ import annotations

from enum import Enum
from typing import Callable

from msgspec import Struct
from msgspec.structs import replace

from grescheck.errors import Cause, NoEvidence, TurnedAway
from grescheck.jobs import actions as do
from grescheck.jobs import seen as saw
from grescheck.jobs.actions import Action
from grescheck.jobs.seen import Seen
from grescheck.model import hostlist
from grescheck.model.evidence import Outcome
from grescheck.model.states import Ending, JobState, Launcher
from grescheck.slurm import messages
from grescheck.slurm.client import job_table_full
from grescheck.slurm.queue import Entry

_MOST_OUTAGES = 4
_STUCK_AFTER = 2.5  # seconds; a sandbox's schedulers pass every second
_QUICKER_THAN_A_PERSON = 10  # seconds
_ENDED_FROM_OUTSIDE = (JobState.NODE_FAIL, JobState.PREEMPTED, JobState.TIMEOUT, JobState.BOOT_FAIL)


class Phase(Enum):
    UNSENT = "unsent"  # also when it is to be sent again
    SENT = "sent"  # its launcher has started, and we have not seen it in the queue
    PENDING = "pending"
    STARTING = "starting"  # it runs, and not all of its tasks have reported
    HOLDING = "holding"  # it has reported, and keeps its resources until we end it
    ENDING = "ending"
    CUT_OFF = "cut off"  # an outage ended its launcher, and the job may have arrived all the same
    EXITED = "exited"  # its launcher ended before it had reported, and we are finding out why
    ABANDONED = "abandoned"  # we no longer wait for it, and it may still have to be cancelled
    OVER = "over"


class JobSetup(Struct, frozen=True):
    """What does not change in a job's life. Times are in seconds."""

    launcher: Launcher
    queue_timeout: float
    time_to_report: float  # from the job's start
    time_to_end: float
    look_interval: float
    step_patience: int
    on_idle_cluster: bool  # nothing else runs there, so a job that waits for resources is stuck
    has_accounting: bool
    shorter_wait: float = 0  # in place of queue_timeout, once another job has waited that long in vain
    is_over_max_time: bool = False  # by its own --time, so that a refusal for that is its result

    @property
    def time_to_start(self) -> float:
        return self.shorter_wait or self.queue_timeout


class Progress(Struct, frozen=True):
    setup: JobSetup
    phase: Phase = Phase.UNSENT
    awaited: saw.Awaited = saw.Awaited()
    waiting_for: str = ""  # Slurm's reason, while it is pending
    job_id: int = 0  # once it runs
    nodes: tuple[str, ...] = ()
    sent: float = 0
    deadline: float = 0
    next_look: float = 0
    running_since: float | None = None
    blocked_since: float | None = None  # since when it has waited for resources
    outages: int = 0
    exit: saw.Exited = saw.Exited(0)  # how its launcher last ended
    ending: Ending = Ending.SUCCESS


Transition = tuple[Progress, Action]


def advance(progress: Progress, seen: Seen, now: float) -> Transition:
    # A check may wait for its job or end it in any phase, also after an error has cut an earlier wait short.
    if isinstance(seen, saw.Awaited) and progress.phase is not Phase.OVER:
        return _awaited(progress, seen, now)
    if isinstance(seen, saw.EndAsked) and progress.phase is not Phase.OVER:
        ending = replace(progress, phase=Phase.ENDING, ending=seen.ending, deadline=now + progress.setup.time_to_end)
        return ending, do.End(seen.ending)
    return _BY_PHASE[progress.phase](progress, seen, now)


def _awaited(progress: Progress, seen: saw.Awaited, now: float) -> Transition:
    first_look = 0.2 if seen.until_pending else max(progress.setup.look_interval, 1.3)
    if _BY_PHASE[progress.phase] is not _under_way:
        progress = replace(progress, phase=Phase.SENT)
    progress = replace(progress, deadline=now + progress.setup.time_to_start, next_look=now + first_look)
    return replace(progress, awaited=seen, running_since=None, blocked_since=None), do.Listen()


def _unsent(progress: Progress, seen: Seen, now: float) -> Transition:
    if isinstance(seen, saw.Sent):
        return replace(progress, phase=Phase.SENT, sent=now), do.Listen()
    return _impossible(progress, seen, now)


def _under_way(progress: Progress, seen: Seen, now: float) -> Transition:
    if isinstance(seen, saw.Nothing):
        return progress, do.ReadQueue() if now >= min(progress.next_look, progress.deadline) else do.Listen()
    if isinstance(seen, saw.Reported):
        return replace(progress, phase=Phase.HOLDING, job_id=seen.job_id, waiting_for=""), do.Capture()
    if isinstance(seen, saw.Exited):
        return _after_exit(replace(progress, exit=seen), seen, now)
    if isinstance(seen, saw.Listed):
        return _after_look(progress, seen, now)
    if isinstance(seen, saw.StepsCounted) and seen.count < len(seen.job_ids):
        return replace(progress, phase=Phase.ABANDONED), do.ConcludeWithoutStep(min(seen.job_ids))
    if isinstance(seen, saw.Stuck):
        return progress, do.ConcludePending(Outcome.STUCK, seen.job_id, progress.waiting_for)
    if isinstance(seen, (saw.StepsCounted, saw.NoNews)):
        return _wait_on(progress, seen.said, now)
    return _impossible(progress, seen, now)


def _wait_on(progress: Progress, said: str, now: float) -> Transition:
    setup = progress.setup
    if now <= progress.deadline:
        # The longer a job has waited, the less often the controller is asked.
        interval = min(setup.look_interval + (now - progress.sent) / 20, 10 * setup.look_interval)
        return replace(progress, next_look=now + interval), do.Listen()
    if progress.running_since is not None:
        problem = f"job {progress.job_id} started on {hostlist.fold(progress.nodes)} and never reported"
        return _abandon(progress, Cause.NEVER_REPORTED, problem, said)
    problem = f"the job did not start within --queue-timeout={setup.queue_timeout:g}"
    if setup.shorter_wait:
        problem = f"the job did not start within {setup.shorter_wait:g} s, after another had used up --queue-timeout"
    return _abandon(progress, Cause.QUEUE_TIMEOUT, problem, progress.waiting_for or said)


def _after_look(progress: Progress, seen: saw.Listed, now: float) -> Transition:
    ended = [entry for entry in seen.entries if entry.state.is_over]
    if ended and progress.setup.launcher is Launcher.SBATCH:
        return _ended_early(replace(progress, phase=Phase.ABANDONED), ended[0], seen.said)
    if seen.entries and all(entry.state is JobState.RUNNING for entry in seen.entries):
        return _while_running(replace(progress, phase=Phase.STARTING, waiting_for=""), seen, now)
    if pending := [entry for entry in seen.entries if entry.state is JobState.PENDING]:
        return _while_pending(replace(progress, phase=Phase.PENDING), pending, seen.said, now)
    if seen.entries:
        progress = replace(progress, waiting_for=seen.entries[0].state)
    elif messages.JOB_TABLE_FULL.search(seen.said):  # its launcher tries on, and would take the first free place
        return replace(progress, phase=Phase.ABANDONED), do.GiveUp(job_table_full(seen.said))
    return _wait_on(progress, seen.said, now)


def _while_running(progress: Progress, seen: saw.Listed, now: float) -> Transition:
    setup, since = progress.setup, progress.running_since
    if since is None:
        nodes = tuple(name for entry in seen.entries for name in entry.nodes)
        progress = replace(progress, job_id=min(entry.job_id for entry in seen.entries), nodes=nodes)
        progress = replace(progress, running_since=now, deadline=now + setup.time_to_report)
    elif setup.launcher is Launcher.SBATCH and not seen.has_output:
        return progress, do.FetchReports()
    elif setup.launcher is Launcher.SRUN and not seen.has_output:
        if any(entry.reason == "Prolog" for entry in seen.entries):
            progress = replace(progress, running_since=now)
        # srun waits for ever for a step that its own job cannot hold, and --immediate would also bound the queue.
        elif now - since > setup.step_patience:
            return progress, do.CountSteps(tuple(entry.job_id for entry in seen.entries))
    return _wait_on(progress, seen.said, now)


def _while_pending(progress: Progress, pending: list[Entry], said: str, now: float) -> Transition:
    setup, job_id, waited = progress.setup, min(entry.job_id for entry in pending), now - progress.sent
    reason = next((entry.reason for entry in pending if entry.reason != "None"), "None")
    # Without a database, 24.05 shows a job that waits for resources as InvalidAccount and None by turns.
    if reason == "InvalidAccount" and not setup.has_accounting:
        reason = "Resources"
    progress = replace(progress, waiting_for=reason)
    was_passed_over = setup.on_idle_cluster and waited > 4 * _STUCK_AFTER
    if progress.awaited.until_pending and (reason not in ("None", "BeginTime") or was_passed_over):
        return progress, do.ConcludePending(Outcome.WAITING, job_id, reason)
    # If a job is held within seconds, Slurm did that because it could not place it. A person is not that fast.
    if messages.NEVER_FITS.search(reason) or (reason == "JobHeldAdmin" and waited < _QUICKER_THAN_A_PERSON):
        return progress, do.ConcludePending(Outcome.HELD, job_id, reason)
    if setup.is_over_max_time and messages.OVER_MAX_TIME.search(reason):
        return progress, do.ConcludePending(Outcome.HELD, job_id, reason)
    if messages.HELD_BY_POLICY.search(reason):
        held = TurnedAway(f"the site holds the job: {reason}", reason)
        return replace(progress, phase=Phase.ABANDONED), do.GiveUp(held)
    if not messages.NO_RESOURCES.search(reason):
        return _wait_on(progress, said, now)
    since = now if progress.blocked_since is None else progress.blocked_since
    is_overdue = now - since > _STUCK_AFTER
    examine = do.ExamineWait(
        job_id,
        names_missing_nodes=bool(messages.NODES_MISSING.search(reason)),
        is_overdue=is_overdue,
        is_stuck=is_overdue and setup.on_idle_cluster and progress.awaited.alone,
    )
    return replace(progress, blocked_since=since), examine


def _after_exit(progress: Progress, seen: saw.Exited, now: float) -> Transition:
    if messages.JOB_TABLE_FULL.search(seen.said):
        return replace(progress, phase=Phase.ABANDONED), do.GiveUp(job_table_full(seen.said))
    if messages.SUBMIT_LIMIT.search(seen.said) and not seen.timed_out:
        return _send_later(replace(progress, waiting_for="a submit limit"), "a submit limit kept the job out", now)
    if seen.timed_out or messages.OUTAGE.search(seen.said):
        # The pause lets the controller work through what reached it meanwhile.
        return replace(progress, phase=Phase.CUT_OFF), do.ReadQueue(fresh=True, after=2)
    if progress.setup.is_over_max_time and messages.OVER_MAX_TIME.search(seen.said):
        return replace(progress, phase=Phase.OVER), do.ConcludeRefused()
    if messages.POLICY.search(seen.said):
        refusal = TurnedAway(f"the site turned the job away: {seen.said}", seen.said)
        return replace(progress, phase=Phase.OVER), do.GiveUp(refusal)
    progress = replace(progress, phase=Phase.EXITED)
    if progress.setup.launcher is Launcher.SBATCH:  # it printed no job id, so there is no job to look for
        return _exited(progress, saw.Listed(()), now)
    return progress, do.ReadQueue(fresh=True)


def _exited(progress: Progress, seen: Seen, now: float) -> Transition:
    status, said = progress.exit.status, progress.exit.said
    # A launcher that a signal killed had no chance to give its job back.
    done = replace(progress, phase=Phase.OVER if status >= 0 else Phase.ABANDONED)
    if isinstance(seen, saw.Listed):
        # A completing job may list no node.
        if started := [entry for entry in seen.entries if entry.nodes or entry.state is JobState.COMPLETING]:
            return _ended_early(done, min(started, key=lambda entry: entry.job_id), said)
        if messages.WAS_ALLOCATED.search(said):
            return done, _give_up(Cause.JOB_LOST, "the job was allocated, but its record is gone", said)
        if messages.DISTURBANCE.search(said) or status <= 0:
            return done, _give_up(Cause.JOB_LOST, "the job was ended before it ran", said)
        return progress, do.CheckRegistration()
    if isinstance(seen, saw.Registration):
        if seen.is_awaited:
            return _send_later(progress, "the nodes did not register with the restarted controller", now)
        return done, do.ConcludeRefused()
    return _impossible(progress, seen, now)


def _ended_early(progress: Progress, entry: Entry, said: str) -> Transition:
    if entry.state is JobState.OUT_OF_MEMORY or messages.OUT_OF_MEMORY.search(said):
        return progress, do.ConcludeKilled(entry.job_id)
    step_failed = progress.setup.launcher is Launcher.SRUN and progress.exit.status and messages.ERROR.search(said)
    if step_failed and entry.state not in _ENDED_FROM_OUTSIDE:
        return progress, do.ConcludeFailedStep(entry.job_id)
    where = f" on {hostlist.fold(entry.nodes)}" if entry.nodes else ""
    return progress, _give_up(Cause.JOB_LOST, f"job {entry.job_id} was {entry.state}{where} before it reported", said)


def _cut_off(progress: Progress, seen: Seen, now: float) -> Transition:
    """The job is sent again only if the controller has none of its name."""
    if not isinstance(seen, saw.Listed):
        return _impossible(progress, seen, now)
    if seen.entries and progress.setup.launcher is Launcher.SBATCH:
        return replace(progress, phase=Phase.SENT), do.Adopt(min(entry.job_id for entry in seen.entries))
    if seen.entries or progress.outages + 1 >= _MOST_OUTAGES:
        problem = "its launcher got no answer in time" if progress.exit.timed_out else "an outage cut the job off"
        return _abandon(progress, Cause.OUTAGE, problem, progress.exit.said)
    return replace(progress, phase=Phase.UNSENT, outages=progress.outages + 1), do.Send()


def _send_later(progress: Progress, otherwise: str, now: float) -> Transition:
    if now > progress.deadline:
        return replace(progress, phase=Phase.OVER), _give_up(Cause.QUEUE_TIMEOUT, otherwise, progress.exit.said)
    waited = progress.setup.time_to_start - (progress.deadline - now)
    pause = min(progress.setup.look_interval + waited / 2, 30)
    return replace(progress, phase=Phase.UNSENT, outages=0), do.Send(after=pause)


def _ending(progress: Progress, seen: Seen, now: float) -> Transition:
    # salloc outlives an allocation that is cancelled, and sbatch leaves no process to wait for.
    launcher_exits = progress.ending in (Ending.SUCCESS, Ending.FAILURE) or progress.setup.launcher is Launcher.SRUN
    if isinstance(seen, saw.Exited) or not launcher_exits:
        return replace(progress, phase=Phase.OVER), do.Stop()
    if now > progress.deadline:
        return _abandon(progress, Cause.JOB_STAYS, f"job {progress.job_id} did not end", "")
    if progress.ending is Ending.INTERRUPT:  # srun wants two within a second, and sometimes misses one
        return progress, do.End(Ending.INTERRUPT, after=0.1)
    return progress, do.Listen()


def _over(progress: Progress, seen: Seen, now: float) -> Transition:
    return progress, do.Stop()


def _abandon(progress: Progress, cause: Cause, problem: str, said: str) -> Transition:
    return replace(progress, phase=Phase.ABANDONED), _give_up(cause, problem, said)


def _give_up(cause: Cause, problem: str, said: str) -> Action:
    return do.GiveUp(NoEvidence(f"{problem}: {said}" if said else problem, cause, said))


def _impossible(progress: Progress, seen: Seen, now: float) -> Transition:
    raise ValueError(f"a job that is {progress.phase.value} cannot take {seen}")


_BY_PHASE: dict[Phase, Callable[[Progress, Seen, float], Transition]] = {
    Phase.UNSENT: _unsent,
    Phase.SENT: _under_way,
    Phase.PENDING: _under_way,
    Phase.STARTING: _under_way,
    Phase.HOLDING: _under_way,
    Phase.ENDING: _ending,
    Phase.CUT_OFF: _cut_off,
    Phase.EXITED: _exited,
    Phase.ABANDONED: _impossible,
    Phase.OVER: _over,
}
