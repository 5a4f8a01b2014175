"""Histories as data: storing, shrinking, and the words of sandboxctl."""

import pytest

from grescheck import operations as do
from grescheck.errors import UsageError
from grescheck.histories.replay import Stored, may_have_the_same_cause
from grescheck.histories.shrinking import shrink
from grescheck.model.operations import request_of
from grescheck.sandbox.layouts import load_layout
from grescheck.sandbox.machines import command_for, parse_command


def test_shrinking_drops_operations_and_then_options():
    noise = [each for at in range(20) for each in (do.Submit(f"j{at}", "--gpus=1"), do.Cancel(f"j{at}"))]
    long = (*noise[:17], do.Submit("a", "--mem=9 --gres=shard:1 -c2"), *noise[17:], do.Reconfigure())

    def fails(history):
        return history[-1] == do.Reconfigure() and any("shard" in getattr(each, "options", "") for each in history)

    shortest = shrink(long, lambda candidates: next(filter(fails, candidates), None))
    assert shortest == (do.Submit("a", "--gres=shard:1"), do.Reconfigure())


def test_a_stored_history_is_read_back():
    stored = Stored("typed", (do.Submit("a", "--gpus=1", "n[1-2]", "salloc"), do.Restart("slurmd", "n1")))
    assert Stored.parse(stored.text(), "x") == stored


@pytest.mark.parametrize("operations", ["[]", '[{"do": "Cancel", "job": "a; b"}]', '[{"do": "Reboot"}]', "[{"])
def test_a_damaged_history_is_refused(operations):
    with pytest.raises(UsageError, match=r"^x\.json: "):
        Stored.parse(f'{{"stage": "typed", "operations": {operations}}}', "x.json")


def test_an_update_names_only_what_scontrol_can_change():
    with pytest.raises(UsageError, match="cannot use --partition=urgent"):
        request_of(do.Update("a", "--mem=9 --partition=urgent"))


@pytest.mark.parametrize(
    "operation",
    [do.Restart(), do.Restart("slurmd", "n1"), do.ChangeGres("n1", "gpu:4(S:0-1)", "restart", 6), do.AddNode()],
)
def test_sandboxctl_reads_what_a_script_says(operation):
    assert parse_command(command_for(operation)[1:]) == operation


@pytest.mark.parametrize("words", [[], ["reboot"], ["restart", "munged"], ["wake"], ["wake", "n1", "n2"]])
def test_sandboxctl_refuses_other_words(words):
    with pytest.raises(UsageError):
        parse_command(words)


@pytest.mark.parametrize(("name", "problem"), [("shard", "shards"), ("typed+untyped", "only one of")])
def test_a_layout_of_features_that_do_not_exist(name, problem):
    with pytest.raises(UsageError, match=problem):
        load_layout(f"with:{name}")


def test_a_refusal_is_not_shrunk_to_that_of_another_kind_of_operation():
    job, reservation = do.Submit("a", "--gpus=1"), do.Reserve("r", "Nodes=n1")
    refused, starts = ("history.accepted", "is_accepted", ""), ("history.fitting_job_starts", "starts", "")
    assert may_have_the_same_cause((job,), (reservation, job), refused)
    assert not may_have_the_same_cause((reservation,), (reservation, job), refused)
    assert may_have_the_same_cause((job,), (job, reservation), starts)
