"""How long a run waits for a full cluster, and for room in the job table."""

import pytest
from msgspec.structs import replace
from support import ELSEWHERE, submission

from grescheck.errors import Cause, NoEvidence
from grescheck.jobs.job_table import JobTable, most_in_the_table, records_of
from grescheck.jobs.patience import Patience, needs_busy_resources
from grescheck.model.scope import Restrictions, Scope
from grescheck.model.site import parse_site
from grescheck.slurm.client import failure

IDLE = replace(parse_site(ELSEWHERE, "site"), version="24.11.0")
ONE, THREE, TOO_MANY, NO_GPU = (submission(f"srun {each}") for each in ("-G1", "--gres=gpu:3", "-G99", "-n1"))


def with_used(gpus):
    def used(node):
        return replace(node, used_gres=f"gpu:{node.gpu_types[0]}:{min(gpus, node.gpu_count)}", used_cpus=1)

    return replace(IDLE, nodes=tuple(map(used, IDLE.nodes)))


def scope_of(cluster):
    return Scope(cluster, cluster.partitions[0])


def is_sent(patience, job, now=None):
    try:
        patience.require_a_chance(job, now)
    except NoEvidence:
        return False
    return True


@pytest.mark.parametrize(
    ("used", "options", "needs"),
    [
        (1, "-G1", False),
        (1, "--gres=gpu:3", True),
        (1, "-G1 --exclusive", True),
        (3, "-G1 --contiguous", True),
        (3, "-G99", False),
        (3, "-n1", False),
    ],
)
def test_what_needs_busy_resources(used, options, needs):
    assert needs_busy_resources(submission(f"srun {options}"), scope_of(with_used(used))) is needs


def test_on_a_partly_full_cluster_timeouts_stop_only_jobs_that_need_what_is_busy():
    patience = Patience(scope_of(with_used(1)), 80, max_jobs=1)
    assert is_sent(patience, THREE)
    for _ in range(3):
        patience.note_timeout(THREE, 80, ours_are_running=False)
    assert [is_sent(patience, job) for job in (THREE, ONE, TOO_MANY)] == [False, True, True]


def test_after_a_stall_jobs_wait_briefly_until_one_gets_a_gpu():
    patience = Patience(scope_of(IDLE), 80, max_jobs=1)
    patience.note_timeout(ONE, 80, ours_are_running=False)
    assert (patience.shorter_wait, is_sent(patience, ONE), is_sent(patience, ONE, with_used(3))) == (10, True, False)
    patience.note_timeout(ONE, 90, ours_are_running=False)
    assert [is_sent(patience, job) for job in (ONE, TOO_MANY)] == [False, True]
    patience.note_start(NO_GPU, 91)
    assert patience.shorter_wait == 10
    patience.note_start(ONE, 92)
    assert (patience.shorter_wait, is_sent(patience, ONE)) == (0, True)


@pytest.mark.parametrize(("last_start", "running"), [(70, False), (0, True)])
def test_a_job_that_times_out_while_others_of_ours_run_is_no_stall(last_start, running):
    patience = Patience(scope_of(IDLE), 80, max_jobs=8)
    patience.note_start(ONE, last_start)
    patience.note_timeout(ONE, 80, running)
    assert patience.shorter_wait == 0


class Controller:
    """The numbers that a JobTable reads. `purges_at` is when all jobs leave the table."""

    def __init__(self, size, jobs, purges_at=float("inf"), sees_all_jobs=True):
        self.jobs, self.purges_at, self.now, self.queries = jobs, purges_at, 1.0, 0
        restrictions = Restrictions(max_job_count=size, min_job_age=100)
        self.table = JobTable(restrictions, sees_all_jobs, 300, self.count, self.pause, lambda: self.now)

    def count(self):
        self.queries += 1
        return self.jobs

    def pause(self, seconds):
        self.now += seconds
        if self.now >= self.purges_at:
            self.jobs, self.purges_at = 0, float("inf")

    def send(self, jobs, are_listed=True):
        for sent in range(jobs):
            try:
                self.table.take(1, lambda: not are_listed)
            except NoEvidence:
                return sent
            self.jobs += are_listed
        return jobs


def test_an_ordinary_table_costs_one_query_and_a_sandbox_none():
    ordinary, sandbox = Controller(10_000, 3000), Controller(0, 0)
    assert (ordinary.send(1000), ordinary.queries, ordinary.now) == (1000, 1, 1)
    assert (sandbox.send(50_000), sandbox.queries) == (50_000, 0)


@pytest.mark.parametrize("are_listed", [True, False])
def test_a_small_table_is_left_half_empty_and_waited_for_once(are_listed):
    controller = Controller(10, 2)
    assert [controller.send(9, are_listed) for _ in range(3)] == [3, 0, 0]
    assert controller.now == 301


def test_jobs_go_on_once_ended_ones_have_left_the_table():
    assert Controller(10, 2, purges_at=200).send(9) == 8


def test_a_table_that_hidden_jobs_have_filled_gets_no_more():
    controller = Controller(100, 0, sees_all_jobs=False)
    assert controller.send(1) == 1
    controller.table.note_full()
    assert (controller.send(1), controller.now) == (0, 1)


def test_the_room_for_others():
    assert [most_in_the_table(size, True) for size in (1, 10, 1000, 10_000)] == [0, 5, 900, 9000]
    assert most_in_the_table(10_000, False) == 2500
    assert [records_of(submission(each)) for each in ("sbatch --array=0-2", "srun -G1 : -G1")] == [3, 2]


@pytest.mark.parametrize(
    "said",
    [
        "sbatch: error: Slurm temporarily unable to accept job, sleeping and retrying",
        "srun: error: Slurm controller not responding, sleeping and retrying.",
        "salloc: error: Slurm job queue full, sleeping and retrying.",
        "allocation failure: Resource temporarily unavailable",
        "allocation failure: MaxJobCount limit reached",
    ],
)
def test_every_launchers_words_for_a_full_table(said):
    error = failure("it failed", said)
    assert (error.cause, "job table is full" in str(error), "responding" in str(error)) == (
        Cause.JOB_TABLE_FULL,
        True,
        False,
    )
