"""Why a request does not fit, in the site's numbers."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import submission

from grescheck.model.site import parse_site
from grescheck.rules.admission import Decision, admit
from grescheck.rules.shortage import needs_more_nodes, shortage

SITE = parse_site(
    """
version = "24.11.5"
[settings]
def_mem_per_cpu = 100
[[nodes]]
name = "a[1-2]"
sockets = 2
cores_per_socket = 8
memory = 64000
gres = "gpu:a100:4(S:0-1)"
features = "ib"
[[nodes]]
name = "v1"
sockets = 2
cores_per_socket = 4
threads_per_core = 2
memory = 16000
gres = "gpu:v100:2"
[[partitions]]
name = "gpu"
default = true
max_minutes = 60
[[partitions]]
name = "lean"
max_nodes = 1
def_cpu_per_gpu = 6
max_mem_per_node = 8000
""",
    "site",
)


def requests(options):
    return submission(f"sbatch {options}").requests


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ("--gres=gpu:6", "it needs 6 GPUs on one node, but a[1-2] have 4, 2 short; v1 has 2, 4 short"),
        ("-N3 --gres=gpu:3", "3 GPUs on each of 3 nodes, but v1 has 2, 1 short"),
        ("--gpus=12", "12 GPUs in all, but the best 3 nodes for it (a[1-2],v1) can give 10 GPUs, 2 GPUs short"),
        ("--gpus=h100:1", "GPU types: a100 and v100"),
        ("-N1 --gpus=4 --mem-per-gpu=20G", "81920M on one node (--mem-per-gpu=20G for 4 GPUs), but a[1-2] have 64000M"),
        ("--gres=gpu:v100:1 --mem-per-cpu=9000", "18000M on one node (--mem-per-cpu=9000 for 2 CPUs), but v1 has"),
        ("-n1 -c12 --gpus=a100:1 --gres-flags=enforce-binding", "12 CPUs on one node beside its GPU, for enforce"),
        ("-N1 -n3 --gres=gpu:3 --ntasks-per-socket=1", "3 sockets on one node for 3 tasks"),
        ("-N1 -n9 -w v1 --ntasks-per-core=1", "9 cores on one node for 9 tasks with --ntasks-per-core=1, but v1 has 8"),
        ("-n4 -c9", "its 4 tasks need 9 CPUs and 900M each, and the best 3 nodes hold 3 of them"),
        ("-C eth", "no node of partition gpu meets --constraint=eth; its features are ib"),
        ("-N3 -C ib", "it needs 3 nodes, and partition gpu has 2 for it (a[1-2])"),
        ("-w v1 -C ib", "it names v1"),
        ("-t 1:00:01", "--time=1:00:01 exceeds the 60 minutes of partition gpu's MaxTime"),
        ("-p lean -N2", "MaxNodes=1"),
        ("-p lean --gres=gpu:3", "18 CPUs on one node (DefCpuPerGPU=6), but a[1-2] have 16, 2 short"),
        ("-p lean --mem=9000", "within MaxMemPerNode=8000"),
        ("--gpus=1 : --gres=gpu:5", "component 1: it needs 5 GPUs"),
    ],
)
def test_the_resource_the_nodes_and_the_amount(options, why):
    assert why in shortage(requests(options), SITE)


@pytest.mark.parametrize(
    ("options", "expected"),
    [("-N8 --gres=gpu:4", True), ("--gpus=64", True), ("-N8 --gres=gpu:5", False), ("-N2", False), ("-t 61", False)],
)
def test_whether_a_larger_cluster_would_do(options, expected):
    assert needs_more_nodes(requests(options), SITE) is expected


def one_of(*options):
    return st.sampled_from(["", *options])


@settings(derandomize=True, database=None, deadline=None, max_examples=400)
@given(
    st.tuples(
        one_of("-N1", "-N2", "-N1-3", "-N4"),
        one_of("-n1", "-n3", "-n12", "--ntasks-per-node=2", "--ntasks-per-node=9"),
        one_of("-G3", "-G9", "-Gv100:2", "--gres=gpu:3", "--gres=gpu:5", "--gpus-per-task=1", "--gpus-per-task=3"),
        one_of("-c2", "-c9", "--cpus-per-gpu=5"),
        one_of("--mem=20G", "--mem-per-cpu=5G", "--mem-per-gpu=20G"),
        one_of("-C ib", "-x a1", "-p lean", "--ntasks-per-socket=2", "--hint=nomultithread"),
    )
)
def test_nothing_is_short_for_a_job_that_must_run(options):
    asked = requests(" ".join(options))
    assert not (admit(asked, SITE).decision is Decision.MUST_RUN and shortage(asked, SITE))
