"""However a run ends, no process or temporary file of its own is left, and nothing of the user's is ended."""

import contextlib
import os
import signal
import tempfile
import time
from pathlib import Path

import pytest
from support import eventually, grescheck, processes_naming, started, submission

from grescheck.jobs.pool import Pool
from grescheck.slurm.queue import my_jobs
from grescheck.target.options import TargetOptions
from grescheck.target.sandbox import SandboxTarget

TERM_AND_KILL = pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
SIDE_BY_SIDE = "test_a_step_waits_for_busy_gpus"


@pytest.fixture
def scratch():
    """A TMPDIR that is short enough for a sandbox, and by which a run's processes are found."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield folder


def assert_nothing_stays(scratch):
    def leftovers():
        return processes_naming(scratch) + os.listdir(scratch)

    with contextlib.suppress(AssertionError):
        eventually(lambda: not leftovers(), 10)
    assert leftovers() == []


def has_steps_side_by_side(scratch):
    return any("--immediate=2" in command for command in processes_naming(scratch))


@pytest.mark.parametrize("delay", [0.4, 0.8, 1.2, 2.5])
@TERM_AND_KILL
def test_a_sandbox_never_outlives_its_run(tmp_path, scratch, number, delay):
    with started("run", "--target=sandbox", cwd=tmp_path, env={"TMPDIR": scratch}) as process:
        time.sleep(delay)
        process.send_signal(number)
        assert process.wait() in (2, -number)
    assert_nothing_stays(scratch)


@pytest.mark.parametrize("launcher", ["salloc", "sbatch"])
@TERM_AND_KILL
def test_steps_under_way_end_with_their_sandbox(tmp_path, scratch, number, launcher):
    selection = ("-k", f"{SIDE_BY_SIDE} and {launcher}")
    with started("run", "--target=sandbox", *selection, cwd=tmp_path, env={"TMPDIR": scratch}) as process:
        eventually(lambda: has_steps_side_by_side(scratch))
        process.send_signal(number)
    assert_nothing_stays(scratch)


@pytest.mark.parametrize("launcher", ["salloc", "sbatch"])
def test_a_cancelled_script_removes_its_files_on_a_cluster(cluster, scratch, launcher):
    with cluster.started("run", "-k", f"{SIDE_BY_SIDE} and {launcher}", env={"TMPDIR": scratch}) as process:
        eventually(lambda: has_steps_side_by_side(scratch))
        assert os.listdir(scratch)
        process.terminate()
    assert_nothing_stays(scratch)


def test_a_script_removes_nothing_that_the_users_variables_name(tmp_path):
    theirs = tmp_path / "theirs"
    theirs.touch()
    variables = {"folder": str(theirs), "own": str(theirs)}
    grescheck("run", "--target=sandbox", "-k", "test_a_step_without_gpus", cwd=tmp_path, env=variables).expect(0)
    assert theirs.exists()


def test_the_runs_of_a_killed_upgrade_end_with_it(tmp_path, scratch):
    with started("upgrade", "--from=22.05", "--to=24.11", cwd=tmp_path, env={"TMPDIR": scratch}) as process:
        eventually(lambda: any("slurmctld" in command for command in processes_naming(scratch)), 600)
        process.kill()
    assert_nothing_stays(scratch)


def test_leaving_a_sandbox_ends_slurms_clients_and_keeps_the_users_programs_and_files(tmp_path, scratch):
    script = """
        exec >/dev/null 2>&1
        sleep 600 & echo $! >"$TMPDIR/editor"
        srun sleep 601 &
        until squeue --steps --noheader | grep .; do sleep 0.1; done
    """
    grescheck("sandbox", "--", "sh", "-c", script, cwd=tmp_path, env={"TMPDIR": scratch}).expect(0)
    left = processes_naming(scratch)
    os.kill(int(Path(scratch, "editor").read_text()), signal.SIGKILL)
    assert left == ["sleep 600 "]


def test_ending_a_job_that_waits_never_sends_it_again():
    """A waiting srun can answer TERM by submitting again, so this takes many tries."""
    with SandboxTarget(TargetOptions(slurm="20.11")) as target, contextlib.closing(Pool(target)) as pool:
        held = submission("srun --hold --gpus=1")
        futures = [pool.scenario(lambda bench: bench.queue(held), "srun", alone=False) for _ in range(300)]
        assert [future.result().error for future in futures] == [None] * 300
        assert [entry.state for entry in my_jobs(target.client, "--states=all")] == ["CANCELLED"] * 300
