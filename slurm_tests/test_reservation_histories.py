"""Reservations of nodes, cores and GPUs. A job that is sent with salloc here starts at once or not at all."""

import pytest

from grescheck import operations as do
from grescheck.checks import SHARED_NODES, SITE, Feature, covers, history, needs, spec

pytestmark = needs(SHARED_NODES)


def outsiders(count, gres="gpu:1", name="out"):
    """They take all that they can get, a GPU at a time."""
    return [do.Submit(f"{name}{at}", f"--gres={gres}", launcher="salloc") for at in range(count)]


def insiders(gres):
    """The first takes the reservation's two GPUs, and the second must not get another."""
    more = do.Submit("more", f"--reservation=r --gres={gres}:1", launcher="salloc")
    return [do.Submit("inside", f"--reservation=r --gres={gres}:2", fits=True), more, do.Step("inside")]


@spec("Advanced Resource Reservation Guide", "Reservation Creation, Modification, Deletion")
@pytest.mark.parametrize("size", ["", "CoreCnt=2"], ids=["node", "cores"])
@history(SITE)
def test_a_reservation_of_a_node_or_cores(stage, size):
    """Its jobs get their GPUs there, and other jobs get its cores only once it has ended."""
    node = stage.node_with("no job", lambda node: not node.used_cpus and node.cores > 2)
    inside = [do.Reserve("r", f"Nodes={node.name} {size}"), do.Submit("inside", "--reservation=r --gpus=1")]
    outside = do.Submit("outside", f"--gpus=1 --cpus-per-task={node.usable_cpus - node.cpus_per_core}", node.name)
    ended = [do.Cancel("inside"), do.EndReservation("r"), do.Step("outside")]
    return [*inside, do.Step("inside"), outside, do.Reconfigure(), *ended]


@spec("Advanced Resource Reservation Guide", "Reservation Modification")
@history("typed")
def test_a_reservation_that_moves(stage):
    """The job that waited for the old node gets its GPUs, and the reservation's jobs get those of the new one."""
    moved = [do.Reserve("r", "Nodes=n1"), do.Submit("outside", "--gpus=4", "n1"), do.Reserve("r", "Nodes=n2")]
    return [*moved, do.Step("outside"), do.Submit("inside", "--reservation=r --gpus=4"), do.Step("inside")]


@spec("scontrol(1)", "create reservation TRES")
@covers("25.05.3-reserved-gpus-mixed-up", case="typed+accounting")
@needs(Feature.RESERVED_GRES)
@history("untyped+accounting", "typed+accounting", "typed+affinity+accounting", "typed+shards+accounting")
def test_a_reservation_of_gpus(stage):
    """Other jobs get all GPUs but the two that are reserved, and its own jobs get those two and no more."""
    return [do.Reserve("r", "Nodes=n1 TRES=gres/gpu=2,cpu=2"), *outsiders(7), *insiders("gpu")]


@spec("scontrol(1)", "create reservation TRES")
@covers("25.05.0-reservation-without-shards")
@needs(Feature.RESERVED_GRES)
@pytest.mark.parametrize("count", [1, 3])
@history("typed+ranges+accounting", "typed+affinity+ranges+accounting")
def test_a_reservation_of_part_of_a_range(stage, count):
    """Other jobs still get the GPU that shares a line of gres.conf with a reserved one."""
    inside = do.Submit("inside", f"--reservation=r --gres=gpu:{count}", fits=True)
    return [do.Reserve("r", f"Nodes=n1 TRES=gres/gpu={count},cpu=2"), *outsiders(9 - count), inside]


@spec("scontrol(1)", "create reservation TRES")
@covers("23.11.6-reservation-without-cores")
@needs(Feature.RESERVED_GRES)
@pytest.mark.parametrize("second", ["n1", "n2"], ids=["one_node", "two_nodes"])
@history("untyped+accounting", "typed+affinity+accounting")
def test_two_reservations_of_gpus(stage, second):
    """Other jobs get the GPUs of neither, and each one's job gets its own."""
    both = [do.Reserve(name, f"Nodes={node} TRES=gres/gpu=1,cpu=1") for name, node in (("r", "n1"), ("s", second))]
    inside = [do.Submit(f"in_{name}", f"--reservation={name} --gres=gpu:1", fits=True) for name in "rs"]
    return [*both, *outsiders(7), *inside]


@spec("scontrol(1)", "create reservation TRESPerNode")
@covers("24.05.2-reservation-cpu-count")
@needs(Feature.RESERVED_GRES)
@pytest.mark.parametrize("nodes", ["NodeCnt=2", "Nodes=n[1-2]"], ids=["counted", "named"])
@history("typed+accounting")
def test_a_reservation_on_each_node(stage, nodes):
    """Every one of its nodes has those GPUs and CPUs for its jobs."""
    inside = do.Submit("inside", "--reservation=r --nodes=2 --ntasks=2 --cpus-per-task=2 --gres=gpu:1", fits=True)
    return [do.Reserve("r", f"{nodes} TRESPerNode=gres/gpu=1,cpu=2"), *outsiders(7), inside]


@spec("scontrol(1)", "create reservation TRES")
@needs(Feature.RESERVED_GRES)
@history("typed+accounting", "typed+affinity+accounting")
def test_a_reservation_of_gpus_beside_jobs_that_name_a_type(stage):
    """Naming the type does not get a job past a reservation that names none."""
    reserved = do.Reserve("r", "Nodes=n1 TRES=gres/gpu=2,cpu=2")
    return [reserved, *outsiders(3, "gpu:a100:3", "large"), *outsiders(3, "gpu:a100:1"), *insiders("gpu")]


@spec("scontrol(1)", "create reservation TRES, TRESPerNode")
@covers("25.05.0-reservation-by-type", case="alone")
@covers("25.05.0-reservation-by-type", case="with_cores")
@covers("23.11.6-reservation-tres-per-node", case="per_node")
@needs(Feature.RESERVED_GRES)
@pytest.mark.parametrize(
    "what",
    [
        pytest.param("TRES=gres/gpu:a100=2", id="alone"),
        pytest.param("Nodes=n1 TRES=gres/gpu:a100=2,cpu=2", id="with_cores"),
        pytest.param("NodeCnt=1 TRESPerNode=gres/gpu:a100=2,gres/gpu=2,cpu=2", id="per_node"),
    ],
)
@history("typed+accounting", "two_types+accounting")
def test_a_reservation_of_a_type(stage, what):
    """No job outside it gets its GPUs, whether that job names the type or not."""
    return [do.Reserve("r", what), *outsiders(3, "gpu:a100:1", "typed"), *outsiders(4), *insiders("gpu:a100")]


@spec("scontrol(1)", "create reservation TRES")
@needs(Feature.RESERVED_GRES)
@history("two_types+accounting")
def test_a_reservation_of_a_nodes_second_type(stage):
    """Other jobs get the node's first type, and not the reserved one."""
    reserved = do.Reserve("r", "Nodes=n1 TRES=gres/gpu:v100=2,gres/gpu=2,cpu=2")
    return [reserved, do.Submit("a", "--gres=gpu:a100:2", "n1", "salloc"), *outsiders(5), *insiders("gpu:v100")]


@spec("scontrol(1)", "create reservation TRES")
@covers("25.05.3-reserved-gpus-mixed-up")
@needs(Feature.RESERVED_GRES)
@history("untyped+accounting", "typed+affinity+accounting")
def test_the_jobs_of_a_reservation_come_first(stage):
    """Each gets a reserved GPU of its own, so that other jobs still get all the rest."""
    inside = [do.Submit(f"in{at}", "--reservation=r --gres=gpu:1", launcher="salloc") for at in range(3)]
    reserved = [do.Submit("early", "--gres=gpu:1", "n1", "salloc"), do.Reserve("r", "Nodes=n1 TRES=gres/gpu=2,cpu=4")]
    return [*reserved, do.Cancel("early"), *inside, *outsiders(7), do.Step("in0")]


@spec("scontrol(1)", "create reservation Flags=FLEX")
@covers("25.05.3-reserved-gpus-mixed-up")
@needs(Feature.RESERVED_GRES)
@history("typed+accounting", "typed+affinity+accounting")
def test_a_job_that_is_larger_than_its_reservation(stage):
    """It does not get GPUs from outside."""
    larger = do.Submit("larger", "--reservation=r --gres=gpu:a100:2 --cpus-per-task=2", launcher="salloc")
    inside = do.Submit("inside", "--reservation=r --gres=gpu:1", launcher="salloc")
    return [do.Reserve("r", "Nodes=n1 TRES=gres/gpu=1,cpu=2"), larger, inside, *outsiders(8), do.Step("inside")]


@spec("scontrol(1)", "create reservation Flags=IGNORE_JOBS")
@covers("25.11.2-reservation-starts-on-busy-gpus")
@needs(Feature.RESERVED_GRES)
@history("typed+accounting")
def test_a_reservation_of_busy_gpus(stage):
    """Without IGNORE_JOBS, no reservation starts on GPUs that running jobs hold."""
    return [*outsiders(2, "gpu:4"), do.Reserve("r", "TRES=gres/gpu=1,cpu=1")]


@spec("Advanced Resource Reservation Guide", "Reservation Use")
@covers("26.05.0-reservation-after-restart", case="new_node")
@needs(Feature.RESERVED_GRES)
@pytest.mark.parametrize("reload", [do.Reconfigure(), do.AddNode()], ids=["reconfigure", "new_node"])
@history("untyped+accounting")
def test_reserved_gpus_outlast_a_reload(stage, reload):
    """They are still kept from other jobs, and still there for the reservation's own."""
    return [do.Reserve("r", "Nodes=n2 TRES=gres/gpu=2,cpu=2"), reload, *outsiders(7), *insiders("gpu")]


@spec("Advanced Resource Reservation Guide", "Reservation Creation")
@covers("25.11.1-reservation-replaced-nodes")
@needs(Feature.RESERVED_GRES)
@history("typed+accounting")
def test_a_reservation_whose_node_is_drained(stage):
    """It has as many GPUs on the node that takes its place."""
    return [do.Reserve("r", "TRES=gres/gpu=2,cpu=2"), do.Drain("n1"), *outsiders(3), do.ResumeNode("n1")]
