"""Every job is held to the snapshot rules on its nodes, at the cost of few queries."""

import contextlib

import pytest
from support import ROOT, SMALL, eventually, running_cluster, submission

from grescheck.jobs.pool import Pool
from grescheck.slurm.client import Client
from grescheck.slurm.jobrecord import show_job
from grescheck.slurm.snapshot import jobs_with_nodes
from grescheck.target.cluster import ClusterTarget
from grescheck.target.options import TargetOptions

MULTI_TYPE = (ROOT / "fixtures/clusters/multi_type.toml").read_text()
# Slurm checks --mem-per-gpu against the node's free memory for each type alone.
OVERBOOKING = "--nodelist=n1 --gres=gpu:a100:1,gpu:v100:1 --mem-per-gpu=7000"
PLAIN = "srun --nodelist=n1 --gpus=1 --mem=100"


@pytest.fixture
def site(tmp_path):
    with running_cluster(tmp_path, MULTI_TYPE) as running:
        yield running


@contextlib.contextmanager
def pool_on(cluster, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(cluster.folder / "state"))
    monkeypatch.setattr("grescheck.target.cluster.Client", lambda: cluster.client)
    with ClusterTarget(TargetOptions()) as target, contextlib.closing(Pool(target)) as pool:
        yield pool


def work_of(pool, command):
    work = pool.job(submission(command)).result()
    assert work.error is None
    assert work.jobs[0].ran
    return work


@pytest.mark.parametrize("comes", ["before the run", "during the run", "hidden"])
def test_a_job_that_overbooks_a_node_together_with_another_users(site, monkeypatch, comes):
    if comes == "hidden":
        monkeypatch.setattr("grescheck.target.base.may_see_all_jobs", lambda config: False)
        monkeypatch.setattr("grescheck.slurm.snapshot.jobs_with_nodes", without_holders())
    if comes == "before the run":
        site.hold("n1 memory=6000")
    with pool_on(site, monkeypatch) as pool:
        assert work_of(pool, PLAIN).violations == []
        eventually(lambda: set(site.jobs().values()) <= {"holder"})  # ours may still be completing
        site.hold("n1 memory=6000")
        work = work_of(pool, f"srun {OVERBOOKING}")
    [violation] = work.violations
    assert (violation.rule.id, violation.claim.actual) == ("cluster.within_capacity", 20000)
    assert violation.job.allocation.job_id == work.jobs[0].allocation.job_id


def test_start_times_from_separate_queries_can_be_compared(site):
    job_id = site.occupy("--mem=100")
    assert show_job(site.client, job_id)[0].started == show_job(site.client, job_id)[0].started != ""


def without_holders():
    """The sandbox's user is its administrator, from whom PrivateData hides nothing."""
    return lambda text, queue: tuple(job for job in jobs_with_nodes(text, queue) if "JobName=holder" not in job.raw)


@pytest.mark.parametrize("is_old", [True, False], ids=["old", "new"])
def test_what_others_did_to_a_node_is_not_our_jobs_failure(site, monkeypatch, is_old):
    def lose_count_of_shares():
        _, second = (site.occupy("--gres=mps:30", "--mem=100") for _ in range(2))
        site.slurm("scancel", second)
        eventually(lambda: second not in site.jobs())

    if is_old:
        lose_count_of_shares()
    with pool_on(site, monkeypatch) as pool:
        work_of(pool, PLAIN)
        if not is_old:
            lose_count_of_shares()
        assert work_of(pool, "srun --nodelist=n3 --mem=100").violations == []
    assert {note.partition(": ")[0][-2:] for note in pool.notes} == (set() if is_old else {"n3"})


def test_a_node_that_books_wrongly_for_our_job_fails_it(site, monkeypatch):
    """The node's record is spoilt only while our job is there."""
    output = Client.output
    monkeypatch.setattr(
        Client, "output", lambda *words, **more: output(*words, **more).replace("AllocMem=700 ", "AllocMem=900 ")
    )
    site.hold("n1 memory=600")
    with pool_on(site, monkeypatch) as pool:
        assert [each.rule.id for each in work_of(pool, PLAIN).violations] == ["cluster.memory_adds_up"]


def test_jobs_beside_known_ones_cost_one_query_of_the_nodes_each(site, monkeypatch):
    commands, run = [], Client.run
    site.hold("n[1-3] cores=2")
    with pool_on(site, monkeypatch) as pool:
        work_of(pool, PLAIN)
        monkeypatch.setattr(Client, "run", lambda *words, **more: commands.append(words[1:]) or run(*words, **more))
        for memory in (101, 102, 103):
            work_of(pool, f"{PLAIN} --mem={memory}")
        assert [each[4] for each in commands if each[0] == "scontrol"] == ["job", "nodes"] * 3
        assert not [each for each in commands if each[0] == "squeue" and "--user" not in " ".join(each)]

        newcomer = site.occupy("--nodelist=n1", "--mem=5000")
        commands.clear()
        work_of(pool, f"{PLAIN} --mem=104")
        assert [each[-1] for each in commands if "jobs" in each] == [newcomer]


def test_jobs_that_run_together_beside_holders_raise_no_alarm(site):
    site.hold("holes")
    done = site.grescheck("run", "-k", SMALL[1].replace(" and 123M", "")).expect(0)
    assert (done.run.notes, done.run.counts()["pass"]) == ([], 13)
