"""Runs the selected checks' jobs ahead of the checks, up to a cap. Equal requests share one job."""

from __future__ import annotations

import contextlib
import functools
import time
from collections import Counter
from concurrent.futures import Future
from dataclasses import replace
from typing import Callable

from msgspec import structs

from grescheck.errors import Cause, NoEvidence
from grescheck.jobs.cleanup import cancel_jobs, wait_until_gone
from grescheck.jobs.control_job import ControlJobs
from grescheck.jobs.dispatcher import Dispatcher
from grescheck.jobs.interference import Interference
from grescheck.jobs.job_table import JobTable, records_of
from grescheck.jobs.lifecycle import JobSetup, Phase
from grescheck.jobs.neighbours import Neighbours
from grescheck.jobs.others import Others
from grescheck.jobs.pacing import BEHIND_OUR_OTHER_JOBS, Pacer, waits_for_backfill
from grescheck.jobs.patience import Patience, needs_busy_resources
from grescheck.jobs.rest_job import run_after_sbatch
from grescheck.jobs.run_lock import RunLock
from grescheck.jobs.safety import Safety, minutes_of
from grescheck.jobs.scenario import Bench, RestOfTheRun, Scenario
from grescheck.jobs.sightings import Sightings
from grescheck.jobs.slots import Slots
from grescheck.jobs.tracker import Tracker
from grescheck.jobs.work import Work
from grescheck.model.evidence import Evidence, Outcome
from grescheck.model.job import Job
from grescheck.model.occupancy import Occupancy
from grescheck.model.states import Launcher
from grescheck.model.submission import Submission
from grescheck.slurm.launchers import Ticket
from grescheck.slurm.queue import job_count
from grescheck.target.base import Target
from grescheck.target.connection import Connection


class Pool:
    def __init__(self, target: Target) -> None:
        target.stop.clear()
        self.target, self.scope = target, target.scope
        self._safety = Safety(target)
        self.run_lock = RunLock(self.scope.cluster.name, target.folder and target.folder / "runs")
        self.interference = Interference(target, self.run_lock.owns, on_move=self._safety.note_move)
        self.nodes_used: set[str] = set()
        self.notes: set[str] = set()  # faults of nodes that are not our jobs' doing
        self.jobs_sent = 0
        self.left_behind = ""
        self._dispatcher = Dispatcher(target.max_jobs)
        self._slots, self._sightings = Slots(target.max_jobs), Sightings()
        self._pacer = Pacer(sum(node.free_gpus for node in self.scope.nodes))
        self._futures: list[Future[Work]] = []
        self._by_submission: dict[tuple[str, Submission, Occupancy | None], Future[Work]] = {}
        self._neighbours: dict[Connection, Neighbours] = {}
        self._under_way: set[Scenario] = set()
        self._controls = ControlJobs(self.scope, lambda connection, plain: self._tracker(connection, False, plain))
        self._patience = Patience(self.scope, target.queue_timeout, target.max_jobs)
        self._others = Others(self.scope)
        self._job_table = JobTable(
            self.scope.restrictions,
            target.sees_all_jobs,
            target.queue_timeout,
            count=lambda: target.connection.patiently(lambda: job_count(target.client)),
            pause=lambda seconds: target.connection.pause(seconds),
        )

    def job(self, submission: Submission, occupancy: Occupancy | None = None) -> Future[Work]:
        """For a submission that the scope has confined. In a sandbox, `occupancy` replaces the layout's."""
        key = (str(submission), submission, occupancy)  # 1G and 1024 are equal, but not the same request
        if key not in self._by_submission:
            action = functools.partial(self._one_job, submission)
            backfill = waits_for_backfill(submission) and not self.must_wait_for_others(submission)
            self._by_submission[key] = self._submit(action, not self.target.is_shared, backfill, occupancy)
        return self._by_submission[key]

    def scenario(self, check: Callable[[Bench], object], launcher: Launcher, alone: bool) -> Future[Work]:
        """With `alone`, none of our other jobs is on that cluster meanwhile, and the snapshot rules are applied."""

        def action(scenario: Scenario) -> None:
            if alone:
                scenario.watch_the_cluster()
            check(Bench(scenario, Launcher(launcher)))

        return self._submit(action, alone)

    def on_its_own_cluster(self, action: Callable[[Work], object], is_slow: bool) -> Future[Work]:
        """For work that starts a sandbox's copy for itself. Slow work goes first."""

        def perform() -> Work:
            work = Work()
            try:
                action(work)
            except BaseException as error:  # the check that awaits this work raises it
                work.error = error
            return work

        self._futures.append(future := self._dispatcher.add(perform, is_slow))
        return future

    def ticket_for(self, submission: Submission) -> Ticket:
        """For a job that a history sends itself. It passes the same guards as any other."""
        ticket = self._ticket(submission)
        self._job_table.take(records_of(submission), lambda: False)
        self.jobs_sent += 1
        return ticket

    def gathering(self) -> contextlib.AbstractContextManager[object]:
        """No work starts within this block, so that the first to start is chosen from all of it."""
        return self._dispatcher.gathering()

    def must_wait_for_others(self, submission: Submission | None) -> bool:
        """Such a job needs what other people's jobs hold. Add it last, or it holds up ours."""
        return bool(submission and needs_busy_resources(submission, self.scope))

    def progress(self) -> str:
        reasons = Counter(tracker.progress.waiting_for for tracker in self._active_trackers())
        waiting = ", ".join(
            f"{count} {f'pending ({reason})' if reason else 'under way'}" for reason, count in reasons.items()
        )
        idle = "waiting for room in the job table" if self._job_table.is_waiting else "starting"
        done = sum(future.done() for future in self._futures)
        return f"{done} of {len(self._futures)} done; {waiting or idle}"

    def close(self) -> None:
        """Cancels all that is outstanding."""
        self.target.stop.set()
        self._dispatcher.close()
        self.target.stop.clear()
        for connection in self.target.leases.connections:
            try:
                if connection.has_had_jobs:
                    cancel_jobs(connection.client, self.run_lock.owns)
            except NoEvidence as error:
                self.left_behind = f"jobs may be left; run `grescheck cleanup` once the controller answers ({error})"
        self.run_lock.close(jobs_are_gone=not self.left_behind)

    def _submit(
        self,
        action: Callable[[Scenario], object],
        alone: bool,
        backfill: bool = False,
        occupancy: Occupancy | None = None,
    ) -> Future[Work]:
        work = functools.partial(self._work, action, alone, occupancy)
        self._futures.append(future := self._dispatcher.add(work, backfill))
        return future

    def _work(self, action: Callable[[Scenario], object], alone: bool, occupancy: Occupancy | None) -> Work:
        work, began = Work(), time.time()
        try:
            with self.target.leases.take(alone) as connection, self._slots.taken() as hold_slots:
                if alone and connection.has_had_jobs:
                    wait_until_gone(connection, self.run_lock.owns)
                new_tracker = functools.partial(self._tracker_if_it_has_a_chance, connection, alone)
                neighbours = self._neighbours_on(connection, alone, occupancy)
                rest = RestOfTheRun(self._sightings, hold_slots, self._started_jobs)
                self._perform(Scenario(self.target, neighbours, self.interference, new_tracker, work, rest), action)
        except BaseException as error:  # the check that awaits this work raises it
            work.error = error
        work.doubt = functools.partial(self.interference.restart_between, began, time.time())
        return work

    def _neighbours_on(self, connection: Connection, alone: bool, occupancy: Occupancy | None) -> Neighbours:
        """First starts the holders that the work is to run beside."""
        if alone and self.target.layout:
            wanted = self.target.layout.occupancy if occupancy is None else occupancy
            if wanted != connection.occupancy:
                self._neighbours.pop(connection, None)
                self.target.occupy(connection, wanted)
        known = self._neighbours.get(connection)
        neighbours = known or self._neighbours.setdefault(connection, Neighbours(self.target, connection, self.notes))
        if alone:
            neighbours.forget_our_jobs()
        return neighbours

    def _perform(self, scenario: Scenario, action: Callable[[Scenario], object]) -> None:
        self._under_way.add(scenario)
        try:
            try:
                scenario.perform(action)
            except NoEvidence as error:
                if error.cause is Cause.QUEUE_TIMEOUT and scenario.trackers:
                    self._note_timeout(scenario)
                raise
            finally:
                scenario.close()
                for job in (job for job in scenario.work.jobs if job.ran):
                    self._patience.note_start(job.submission, time.monotonic())
                self._controls.require_for(scenario)
        except NoEvidence as error:
            if error.cause is Cause.JOB_TABLE_FULL and error.said:
                self._job_table.note_full()
            if self.target.is_shared:
                ours = {name for tracker in self._started_jobs() for name in tracker.nodes}
                last = scenario.trackers[-1] if scenario.trackers else None
                scenario.work.kept_out |= self._others.explain(error, last, ours, scenario.connection)
            raise
        finally:
            self._under_way.discard(scenario)
            self.nodes_used.update(scenario.nodes_used)

    def _one_job(self, submission: Submission, scenario: Scenario) -> None:
        try:
            with self._pacer.turn(submission) if self.target.is_shared else contextlib.nullcontext():
                if submission.requests[0].hold:
                    scenario.wait(scenario.send(submission), until_pending=True)
                elif submission.through_rest:
                    run_after_sbatch(scenario, submission)
                else:
                    scenario.run(submission)
        except NoEvidence as error:
            if error.cause is not Cause.CONTROLLER_DIED:
                raise
            requests = self.scope.effective_requests(submission)
            scenario.work.jobs.append(Job(submission, requests, self.scope.cluster, Evidence(Outcome.CRASHED)))

    def _active_trackers(self) -> list[Tracker]:
        return [each for scenario in self._under_way.copy() for each in scenario.trackers if not each.is_over]

    def _started_jobs(self) -> list[Tracker]:
        return [each for each in self._active_trackers() if each.progress.phase in (Phase.STARTING, Phase.HOLDING)]

    def _note_timeout(self, scenario: Scenario) -> None:
        running = bool(self._started_jobs())
        # Only a cluster that others use can be full.
        self._patience.note_timeout(
            scenario.trackers[-1].submission, time.monotonic(), running or not self.target.is_shared
        )

    def _tracker_if_it_has_a_chance(self, connection: Connection, alone: bool, submission: Submission) -> Tracker:
        now = None
        if self._patience.has_stalled and not any(each.progress.job_id for each in self._active_trackers()):
            now = structs.replace(self.scope.cluster, nodes=connection.nodes_now(10 * self.target.look_interval))
        self._patience.require_a_chance(submission, now)
        return self._tracker(connection, alone, submission)

    def _ticket(self, submission: Submission) -> Ticket:
        self._safety.require_harmless(submission)
        target, name, minutes = self.target, self.run_lock.next_name(), minutes_of(submission, self.scope)
        ticket = Ticket(name, self.scope.cluster.name, minutes, target.step_patience, self.run_lock.folder)
        if target.folder:  # a job that is killed with the sandbox cannot remove its report
            ticket = replace(ticket, folder_on_nodes=target.folder)
        if target.layout and not target.layout.sandbox.shows_hardware:
            ticket = replace(ticket, reads_hardware=False)
        if target.is_shared and waits_for_backfill(submission):
            ticket = replace(ticket, nice=BEHIND_OUR_OTHER_JOBS)
        if submission.is_script and not target.is_shared:
            ticket = replace(ticket, sets_time_limit=False)
        return ticket

    def _tracker(self, connection: Connection, alone: bool, submission: Submission) -> Tracker:
        target, ticket = self.target, self._ticket(submission)
        partitions = [self.scope.cluster.partition(each.partition) for each in submission.requests]
        steps = len(submission.components) + len(submission.steps)
        setup = JobSetup(
            launcher=submission.launcher,
            queue_timeout=target.queue_timeout,
            time_to_report=max(target.queue_timeout, 10) + target.step_patience * steps + submission.payload_timeout,
            time_to_end=connection.patience,
            look_interval=target.look_interval,
            step_patience=target.step_patience,
            on_idle_cluster=alone and not target.is_shared,
            has_accounting=self.scope.cluster.settings.accounting,
            shorter_wait=self._patience.shorter_wait,
            is_over_max_time=any(
                partition and request.lasts_longer_than(partition.max_minutes)
                for request, partition in zip(submission.requests, partitions)
            ),
        )
        tracker = Tracker(submission, ticket, setup, connection, self.interference)
        self._job_table.take(records_of(submission), lambda: tracker.progress.phase in (Phase.UNSENT, Phase.SENT))
        self.jobs_sent += 1
        return tracker
