"""Jobs take turns on a cluster with few GPUs, but never wait for one that is itself queueing."""

import threading
import time
from concurrent import futures

import pytest
from support import submission

from grescheck.jobs import pacing
from grescheck.jobs.dispatcher import Dispatcher


def starts(pacer, command):
    """An event that is set once that job may be sent."""
    sent = threading.Event()

    def send():
        with pacer.turn(submission(command)):
            sent.set()

    threading.Thread(target=send, daemon=True).start()
    return sent


@pytest.mark.parametrize(
    ("second", "waits"),
    [("--gpus=2", False), ("--gres=gpu:3", True), ("-N3 --gpus-per-node=1", True), ("--gpus=3 : --gpus=3", False)],
)
def test_a_job_waits_while_ours_hold_half_of_the_gpus(monkeypatch, second, waits):
    monkeypatch.setattr(pacing, "_PROMPT_JOB_SECONDS", 600)
    pacer = pacing.Pacer(free_gpus=10)
    with pacer.turn(submission("srun --gpus=3")):
        sent = starts(pacer, f"srun {second}")
        assert sent.wait(0.2 if waits else 30) != waits
    assert sent.wait(30)


def test_a_job_that_queues_holds_back_no_other():
    pacer = pacing.Pacer(free_gpus=0)
    with pacer.turn(submission("srun --gpus=8")):
        assert starts(pacer, "srun --gpus=8").wait(30)


def test_a_job_that_waits_for_backfill_does_not_end_the_turns(monkeypatch):
    monkeypatch.setattr(pacing, "_PROMPT_JOB_SECONDS", 1)
    pacer = pacing.Pacer(free_gpus=10)
    with pacer.turn(submission("srun --gpus=1 : --gpus=1")):
        time.sleep(1)
        with pacer.turn(submission("srun --gpus=5")):
            assert not starts(pacer, "srun --gpus=1").wait(0.2)


def test_work_that_waits_for_backfill_goes_first_and_leaves_threads_for_the_rest():
    dispatcher, backfill_passes, began = Dispatcher(threads=4), threading.Event(), []
    with dispatcher.gathering():
        slow = [dispatcher.add(lambda: began.append("slow") or backfill_passes.wait(30), True) for _ in range(5)]
        time.sleep(0.1)
        plain = [dispatcher.add(lambda: began.append("plain"), False) for _ in range(20)]
    assert not futures.wait(plain, timeout=10).not_done
    backfill_passes.set()
    assert not futures.wait(slow, timeout=10).not_done
    assert began[:16].count("slow") == 1
