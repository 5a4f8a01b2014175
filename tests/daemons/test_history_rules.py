"""Each rule on a history holds for real events, and fails once one is spoilt."""

import contextlib
from dataclasses import replace

import pytest
from msgspec import structs

from grescheck import operations as do
from grescheck.defects.shipped import known_defects
from grescheck.histories.replay import replay
from grescheck.histories.stages import Stages
from grescheck.model.cluster import GpuLimit
from grescheck.model.gres import Gres
from grescheck.model.history import Event, Out, Reservation
from grescheck.model.request import Request
from grescheck.model.states import JobState
from grescheck.rules.judge import all_rules, judge
from grescheck.rules.preconditions import is_possible
from grescheck.rules.room_now import surely_fits
from grescheck.target.options import TargetOptions
from grescheck.target.sandbox import SandboxTarget

pytestmark = pytest.mark.xdist_group("history_rules")
HISTORY = (
    do.Submit("a", "--gres=gpu:2 --cpus-per-task=2", "n1", "salloc"),
    do.Submit("shards", "--gres=shard:3 --mem=10000", "n1", "salloc"),
    do.Submit("b", "--gres=gpu:2", "n1"),
    do.Step("a"),
)


@pytest.fixture(scope="module")
def event():
    """The step of a, beside a job of shards. One GPU of n1 is free, and b waits for two."""
    with SandboxTarget(TargetOptions(slurm="26.05")) as target, contextlib.closing(Stages(target)) as stages:
        outcome = replay(stages, "typed+shards", HISTORY)
    assert (outcome.operations, outcome.violations) == (list(HISTORY), [])
    return outcome.events[-1]


def after(event, **changes):
    return replace(event, after=replace(event.after, **changes))


def with_job(event, label, allocation=None, record=None, **changes):
    job = event.after.jobs[label]
    new = replace(job.record, allocation=replace(job.allocation, **(allocation or {})), **(record or {}))
    return after(event, jobs={**event.after.jobs, label: replace(job, record=new, **changes)})


def with_grant(event, **changes):
    return with_job(event, "a", {"nodes": (replace(event.after.jobs["a"].allocation.nodes[0], **changes),)})


def with_node(event, **changes):
    first, second = event.after.snapshot.nodes
    return after(event, snapshot=replace(event.after.snapshot, nodes=(structs.replace(first, **changes), second)))


def seeing(event, devices):
    [task] = event.step.tasks
    variables = {name: devices if "VISIBLE" in name else value for name, value in task.variables.items()}
    return replace(event, step=replace(event.step, tasks=(replace(task, variables=variables),)))


def under_a_limit(event, gpus=1):
    settings = structs.replace(event.cluster.settings, accounting_storage_enforce="limits")
    cluster = structs.replace(event.cluster, settings=settings, qos=(GpuLimit(name="one", max_gpus_at_once=gpus),))
    return with_job(after(event, snapshot=replace(event.after.snapshot, cluster=cluster)), "a", record={"qos": "one"})


def reserved(event, cores, gpus=()):
    return after(event, reservations={"r": Reservation(("n1",), cores, gpus, "gres/gpu=3")})


def bound_with_gpus_on(event, socket):
    """As if a had just started with enforce-binding, on the first socket's cores."""
    event = with_job(with_grant(event, cpu_ids=(0, 1)), "a", request=Request(gres_flags="enforce-binding"))
    event = replace(event, step=None, before=replace(event.before, jobs={}))
    return after(event, gpu_sockets={"n1": (frozenset([socket]),) * 4})


SPOILT = [
    ("controller_survives", "controller_survives", lambda it: replace(it, controller_died=True)),
    ("accepted", "is_accepted", lambda it: replace(it, operation=do.Requeue("a"), step=None, refusal="no")),
    ("job_state", "job_state", lambda it: with_job(it, "a", {"state": JobState.FAILED})),
    ("job_state", "job_state", lambda it: with_job(it, "b", {"state": JobState.CANCELLED})),
    ("job_state", "job_state", lambda it: replace(it, operation=do.Cancel("a"), step=None)),
    ("job_state", "restarts", lambda it: with_job(it, "a", record={"restarts": 1})),
    ("job_keeps", "kept", lambda it: with_grant(it, gres=(Gres("gpu", "a100", 2, (0, 3)),))),
    ("job_keeps", "kept", lambda it: with_grant(it, cpu_ids=(6, 7))),
    ("job_keeps", "kept", lambda it: with_grant(it, memory=1)),
    ("fitting_job_starts", "starts", lambda it: with_job(it, "b", request=Request(gres="gpu:1", mem=9, nodelist="n1"))),
    ("cores_beside_gpus", "sockets_of_its_gpus", lambda it: bound_with_gpus_on(it, socket=1)),
    ("step_sees", "new_step_starts", lambda it: replace(it, step=replace(it.step, status=1))),
    ("step_sees", "step_gpu_count", lambda it: seeing(it, "0")),
    ("step_sees", "own_gpus", lambda it: seeing(it, "0,3")),
    ("reservation_holds", "reserved_cores", lambda it: reserved(it, {})),
    ("reservation_holds", "gpus_beside_reservation", lambda it: reserved(it, {"n1": (7,)}, (Gres("gpu", None, 3),))),
    ("limit_holds", "gpus_under_limit", under_a_limit),
    ("node_state", "in_service", lambda it: with_node(it, state="mixed+drain")),
    ("node_state", "offered_gres", lambda it: with_node(it, gres="gpu:a100:3,shard:16")),
    ("node_state", "out_of_service", lambda it: after(it, taken_out={"n1": Out.DRAINED})),
]


@pytest.mark.parametrize(("rule", "code", "spoil"), SPOILT, ids=[row[1] for row in SPOILT])
def test_a_spoilt_event_breaks_its_rule(event, rule, code, spoil):
    assert (f"history.{rule}", code) in {(each.rule.id, each.claim.code) for each in judge(spoil(event)).violations}


def broken_codes(event):
    return {each.claim.code for each in judge(event).violations}


@pytest.mark.parametrize(("second", "codes"), [(1, set()), (2, {"gpus_beside_reservation"})])
def test_two_reservations_must_both_fit_beside_two_held_gpus(event, second, codes):
    first = Reservation(
        ("n1",), {"n1": (7,)}, (Gres("gpu", "a100", 1), Gres("gpu", None, 1)), "gres/gpu=1,gres/gpu:a100=1"
    )
    other = Reservation(("n1",), {"n1": (6,)}, (Gres("gpu", None, second),), f"gres/gpu={second}")
    assert broken_codes(after(event, reservations={"r": first, "s": other})) == codes


@pytest.mark.parametrize(("cores", "exclusive", "is_beyond"), [(8, True, False), (8, False, True), (7, True, True)])
def test_only_a_job_that_has_its_node_alone_may_have_more_than_the_reserved_gpus(event, cores, exclusive, is_beyond):
    inside = with_job(event, "a", request=Request(reservation="r", exclusive=exclusive))
    codes = broken_codes(reserved(inside, {"n1": tuple(range(cores))}, (Gres("gpu", None, 1),)))
    assert ("gpus_in_reservation" in codes) == is_beyond


def test_cores_beside_the_gpus_keep_their_rule(event):
    assert "history.cores_beside_gpus" in {rule.id for rule in judge(bound_with_gpus_on(event, socket=0)).kept}


def test_a_shrunk_history_does_not_change_a_reservation_that_it_no_longer_makes(event):
    longer, new = do.Reserve("r", "Duration=700"), do.Reserve("r", "Nodes=n2")
    made = reserved(event, {}).after
    assert [is_possible(longer, made), is_possible(longer, event.after), is_possible(new, event.after)] == [
        True,
        False,
        True,
    ]
    assert is_possible(do.Reserve("r", "PartitionName=gpu Flags=PART_NODES"), event.after)


def test_every_rule_is_spoilt():
    assert {f"history.{row[0]}" for row in SPOILT} == {rule.id for rule in all_rules() if rule.judges is Event}


@pytest.mark.parametrize(
    ("options", "fits"),
    [
        ({"gres": "gpu:1"}, True),
        ({"gres": "gpu:2"}, False),  # the other has shards in use
        ({"gres": "shard:4"}, True),
        ({"gres": "shard:5"}, False),
        ({"gres": "gpu:1", "cpus_per_task": 5}, True),
        ({"gres": "gpu:1", "cpus_per_task": 6}, False),
        ({"gres": "gpu:1", "mem": 5744}, True),
        ({"gres": "gpu:1", "mem": 5745}, False),
        ({"gres": "gpu:1", "exclusive": True}, False),
    ],
)
def test_what_fits_the_rest_of_a_node(event, options, fits):
    assert surely_fits(Request(nodelist="n1", **{"mem": 10, **options}), event.after) == fits


@pytest.mark.parametrize(
    ("limit", "options", "fits"),
    [
        (3, {"nodelist": "n2"}, True),
        (3, {}, True),
        (2, {}, False),
        (3, {"nodelist": "n[1-2]"}, False),
        (4, {"nodelist": "n[1-2]"}, True),
        (3, {"ntasks": 2}, False),  # it may get two nodes
    ],
)
def test_what_fits_under_a_limit_of_which_two_gpus_are_used(event, limit, options, fits):
    assert surely_fits(Request(gres="gpu:1", mem=10, qos="one", **options), under_a_limit(event, limit).after) == fits


def test_a_reservations_job_on_gpus_of_another_type_leaves_less_room(event):
    reservation = reserved(event, {"n1": (7,)}, (Gres("gpu", "v100", 1),))
    now = with_job(reservation, "a", request=Request(reservation="r")).after
    assert [surely_fits(Request(nodelist="n1", gres=f"gpu:a100:{n}", mem=10), now) for n in (1, 2)] == [True, False]


def test_a_second_round_of_preemption_is_waited_for():
    history = (
        do.Submit("whole", "--partition=cancel --gres=gpu:1", "n1", "salloc"),
        do.Submit("share", "--partition=cancel --gres=shard:1", "n1", "salloc"),
        do.Submit("urgent", "--partition=urgent --gres=gpu:4", "n1"),
    )
    with SandboxTarget(TargetOptions(slurm="24.11")) as target, contextlib.closing(Stages(target)) as stages:
        outcome = replay(stages, "typed+shards+preemption", history)
    assert (outcome.violations, outcome.events[-1].after.jobs["urgent"].state) == ([], JobState.RUNNING)


def test_overlooked_shares_excuse_no_other_job_that_fails_to_preempt():
    [entry] = (each for each in known_defects() if each.id == "preemption-overlooks-shares")
    with SandboxTarget(TargetOptions(slurm="24.11")) as target, contextlib.closing(Stages(target)) as stages:
        [violation] = replay(stages, "typed+shards+preemption", entry.history).violations
    event = violation.event
    alone = after(event, jobs={label: job for label, job in event.after.jobs.items() if label != "elsewhere"})
    urgent = event.after.jobs["urgent"].request
    beside_the_share = with_job(event, "urgent", request=urgent.but(gres="gpu:3"))
    for_whole_gpus = with_job(event, "urgent", request=urgent.but(nodelist="n2"))
    excused = [
        entry.explains(replace(violation, event=each)) for each in (event, alone, beside_the_share, for_whole_gpus)
    ]
    assert excused == [True, False, False, False]
