"""The whole suite against a baseline, while other people's jobs come and go."""

import contextlib
import random
import threading

import pytest
from support import RELEASES, running_cluster


@contextlib.contextmanager
def churning(cluster, most_jobs):
    stop, dice = threading.Event(), random.Random(1)

    def submit():
        while not stop.wait(0.3):
            if list(cluster.jobs().values()).count("theirs") < most_jobs:
                size = [f"--gpus={dice.randint(1, 3)}", f"-c{dice.randint(1, 4)}", f"--mem={dice.choice([1, 4, 9])}G"]
                cluster.slurm("sbatch", "-o/dev/null", "-D/", "-Jtheirs", *size, f"--wrap=sleep {dice.randint(1, 9)}")

    thread = threading.Thread(target=submit)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@pytest.mark.exhaustive
@pytest.mark.parametrize("release", RELEASES)
def test_other_jobs_never_fail_a_run(tmp_path, release):
    with running_cluster(tmp_path, release=release) as cluster:
        (tmp_path / "site.toml").write_text(cluster.grescheck("inventory").expect(0).output)
        checks = ("run", "--site=site.toml", "-k", "sweep or (srun and not 123)")
        cluster.grescheck(*checks, "--out=golden").expect(0)
        for most_jobs in (2, 6):
            with churning(cluster, most_jobs):
                done = cluster.grescheck(*checks, "--baseline=golden", "--queue-timeout=5")
                assert done.code in (0, 10), done.output[-9000:]
                assert cluster.grescheck("compare", "golden", "out").code in (0, 10)
                for _ in range(3):
                    done = cluster.grescheck("run", "-m", "sweep", "--proven-within=1d", "--queue-timeout=20")
                    assert done.code in (0, 10), done.output[-9000:]
