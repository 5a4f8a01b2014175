"""A wait for a daemon ends early only if that daemon has given up."""

import time

import pytest

from grescheck.errors import GrescheckError
from grescheck.sandbox.waiting import wait_for_start


def after(seconds):
    began = time.monotonic()
    return lambda: time.monotonic() - began > seconds


def logging(folder, line):
    (folder / "nodes/n1").mkdir(parents=True)
    (folder / "nodes/n1/slurmd.log").write_text(f"[2026-01-01T00:00:00.000] {line}\n")
    return folder


def test_a_daemon_that_has_given_up_is_quoted(tmp_path):
    with pytest.raises(GrescheckError, match=r"did not start\nnodes/n1/slurmd.log: .*no such plugin"):
        wait_for_start(after(30), "nodes", logging(tmp_path, "fatal: no such plugin"))


@pytest.mark.parametrize("line", ["[4.batch] fatal: of a step", "error: Aborting JobId=4"])
def test_the_end_of_a_job_does_not_end_the_wait(tmp_path, line):
    is_up = after(1.5)
    wait_for_start(is_up, "nodes", logging(tmp_path, line))
    assert is_up()


def test_a_daemon_that_was_ready_is_not_asked_again(tmp_path):
    is_up, answers = after(1.5), []

    def is_up_once():
        answers.append(is_up() and not any(answers))
        return answers[-1]

    wait_for_start(is_up_once, "nodes", tmp_path)
    assert answers[-1]
