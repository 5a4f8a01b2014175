"""Whether a request must run, must be refused or is left open."""

import pytest
from msgspec.structs import replace
from support import submission

from grescheck.defects.hazards import hazard, hazard_of
from grescheck.model import operations as op
from grescheck.model.site import parse_site
from grescheck.rules.admission import Decision, admit
from grescheck.sandbox.layouts import load_layout

RUN, REFUSE, OPEN = Decision.MUST_RUN, Decision.MUST_BE_REFUSED, Decision.OPEN


def decide(options, cluster="mixed", version="24.11.5"):
    layout = load_layout(cluster) if isinstance(cluster, str) else cluster
    return admit(submission(f"srun {options}").requests, replace(layout, version=version))


@pytest.mark.parametrize(
    ("options", "decision"),
    [
        ("--gpus=10", RUN),
        ("--gpus=11", REFUSE),
        ("--gpus=v100:2", RUN),
        ("--gpus=v100:3", REFUSE),
        ("--gpus=2 --mem-per-gpu=8001", RUN),
        ("-N1 --gpus=2 --mem-per-gpu=8000", RUN),
        ("-N1 --gpus=2 --mem-per-gpu=8001", REFUSE),
        ("-N3 --gpus-per-node=2", RUN),
        ("-N3 --gpus-per-node=3", REFUSE),
        ("--gpus=3 --gpus-per-node=2", REFUSE),
        ("-n5 --gpus-per-task=2", RUN),
        ("-n3 --gpus-per-task=3", REFUSE),
        ("-N2 --gpus=3 --ntasks-per-gpu=1", RUN),
        ("--gres=gpu:4 --cpus-per-gpu=2", RUN),
        ("--gres=gpu:3 --cpus-per-gpu=3", REFUSE),
        ("-w n3 --gres=gpu:3", REFUSE),
        ("-x n[1-2] --gpus=3", REFUSE),
        ("-p max_mem_node --gpus=1 --mem-per-gpu=4001", REFUSE),
        ("--gpus=1 --mem=1 --mem-per-gpu=1", REFUSE),
        ("--gpus=1 : --gpus=4", RUN),
        ("--gpus=v100:1 : --gpus=4", RUN),
        ("--gpus=1 : --gres=gpu:5", REFUSE),
        ("-n1 --gpus=6", OPEN),
        ("-N2 --gpus-per-task=1", OPEN),
        ("-n2 --gpus=1 --cpus-per-gpu=1", OPEN),
        ("--gpus=1 --exclusive --mem-per-gpu=9000", OPEN),
        ("--gpus=1 --constraint=fast", REFUSE),
        ("--gpus=1 --constraint=[fast|slow]", OPEN),
        ("-N1 -n2 --gres=gpu:2 --ntasks-per-socket=1", RUN),
        ("-N1 -n3 --gres=gpu:3 --ntasks-per-socket=1", REFUSE),
        ("-N1 --ntasks-per-node=3 --gres=gpu:3 --ntasks-per-socket=1", REFUSE),
        ("--gres=gpu:3 --ntasks-per-socket=1", OPEN),
        ("-n8 -N1 --gpus=1 --ntasks-per-core=1", RUN),
        ("--gpus=1 --time=4:00:00 --time-min=1:00:00", RUN),
        ("--gpus=1 --time=1:00:00 --time-min=4:00:00", REFUSE),
    ],
)
def test_decisions(options, decision):
    assert decide(options).decision is decision


def test_a_documented_change_moves_the_decision():
    options = "--gres=gpu:1 --gpus-per-node=2"
    assert [decide(options, version=version).decision for version in ("25.11.0", "26.05.0", "29.11.0")] == [
        OPEN,
        REFUSE,
        REFUSE,
    ]


def test_the_placement_adds_up_and_fits():
    placement = decide("-n7 --gpus-per-task=1 --mem-per-gpu=5000").placement
    assert [(seat.gpus, seat.tasks) for seat in placement] == [(3, 3), (3, 3), (1, 1)]


def test_a_drained_node_leaves_the_decision_open():
    layout = load_layout("mixed")
    drained = replace(layout, nodes=(*layout.nodes[:2], replace(layout.nodes[2], state="drain")))
    assert decide("--gpus=v100:1", drained).decision is OPEN


def test_thousands_of_nodes():
    text = (
        '[[nodes]]\nname="g[1-5000]"\ncores_per_socket=64\nmemory="1T"\ngres="gpu:8"\n[[partitions]]\nname="p"\n'
        "default=true"
    )
    cluster = parse_site(text, "test")
    assert len(decide("--gpus=40000", cluster).placement) == 5000
    assert decide("--gpus=40001", cluster).decision is REFUSE


@pytest.mark.parametrize(
    ("options", "versions"),
    [
        ("-n1 --gpus=2 --gres=gpu:1", ["22.05.8"]),
        ("--ntasks-per-node=1 --gpus-per-task=1 --sockets-per-node=2 -O", ["24.11.5"]),
        ("--ntasks-per-node=1 --gpus-per-task=1 --sockets-per-node=2", []),
    ],
)
def test_what_crashes_a_controller_is_a_hazard_on_its_releases(options, versions):
    request, layout = submission(f"srun {options}").requests[0], load_layout("mixed")
    tried = ("22.05.8", "24.11.5", "26.05.5")
    assert [each for each in tried if hazard(request, replace(layout, version=each))] == versions


@pytest.mark.parametrize(
    ("options", "version", "over_subscribe"),
    [
        ("--gpus=1 --spread-job", "24.11.5", "no"),
        ("--gres=shard:2", "23.11.5", "exclusive"),
        ("-n3 --gpus=2 --gpu-bind=single:1", "23.02.1", "no"),
    ],
)
def test_a_hazard_ends_with_its_fix(options, version, over_subscribe):
    request, layout = submission(f"srun {options}").requests[0], load_layout("mixed")
    layout = replace(layout, partitions=(replace(layout.partitions[0], over_subscribe=over_subscribe),))
    assert [bool(hazard(request, replace(layout, version=each))) for each in (version, "26.05.5")] == [True, False]


def test_operations_that_corrupt_or_leak_gpus_are_hazards():
    def hazards(version):
        cluster = replace(load_layout("mixed"), version=version)
        return [bool(hazard_of(each, cluster)) for each in (op.Shrink("a", "n1"), op.Requeue("a"), op.Cancel("a"))]

    assert [hazards("23.02.1"), hazards("23.02.2")] == [[True, True, False], [True, False, False]]
