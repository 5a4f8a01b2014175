"""Running clusters whose tasks get the wrong physical GPU, or the wrong cores beside it, and healthy ones like them."""

import os
from pathlib import Path

import pytest
from support import CAN_ENFORCE, RELEASES, WITH_A_DATABASE, job_submit, running_cluster

NODES = """
[settings]
def_mem_per_cpu = "100M"
{settings}
[[nodes]]
name = "n[1-3]"
sockets = 2
cores_per_socket = {cores}
memory = "16000M"
gres = "gpu:a100:{gres}"
[[partitions]]
name = "gpu"
default = true
"""
WITH_CORES = "4(S:0-1)"
SWEEP = ("run", "-m", "sweep")
SWAPPED = "[{cores_socket=1}, {cores_socket=1}, {cores_socket=0}, {cores_socket=0}]"
THREE_AND_ONE = "[{}, {}, {cores_socket=0}, {}]"
ALL_VARIABLES = "CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES ZE_AFFINITY_MASK GPU_DEVICE_ORDINAL"

needs_cgroups = pytest.mark.skipif(not CAN_ENFORCE, reason="these device cgroups need root and cgroup v1")


def layout(*entries, gres="4", sandbox="", cores=4):
    """Each entry has the keys of one [[sandbox.hardware]], parted by semicolons."""
    settings = "constrain_devices = true" if "enforce" in sandbox else ""
    tables = "".join(f"[[sandbox.hardware]]\n{entry.replace('; ', chr(10))}\n" for entry in entries)
    return f"{NODES.format(settings=settings, gres=gres, cores=cores)}[sandbox]\n{sandbox}\n{tables}"


def odd_n2(keys, everywhere=""):
    return f'nodes = "n1,n3"; {everywhere}', f'nodes = "n2"; {everywhere}; {keys}'


def exporting(value, names=ALL_VARIABLES):
    """A TaskProlog."""
    return f'#!/bin/sh\nfor name in {names}; do echo "export $name={value}"; done\n'


def codes(done):
    return {each.code for result in done.run.results for each in result.findings if not each.excused_by}


def failed(done):
    return {node.name: node.failed for node in done.run.coverage if node.failed}


def test_jobs_that_get_one_uuid_fail(tmp_path):
    one_uuid = exporting("GPU-1d2c3b4a-0000-4000-8000-00000000000$SLURM_LOCALID")
    with running_cluster(tmp_path, layout(), "24.11", task_prolog=one_uuid) as cluster:
        done = cluster.grescheck("run", "--whole-cluster", "-k", "never_share_a_gpu and srun").expect(1)
    assert codes(done) == {"one_index_a_gpu"}


@pytest.mark.parametrize(
    ("hardware", "prolog", "code"),
    [
        ((), exporting("0", "ROCR_VISIBLE_DEVICES"), "variables_agree"),
        (('vendor = "amd"',), exporting("0", "ROCR_VISIBLE_DEVICES"), "tasks_on_gpu"),
        # HIP counts within what ROCr leaves, so only GPU 0 is still found.
        (('vendor = "amd"',), exporting("$SLURM_STEP_GPUS", "HIP_VISIBLE_DEVICES"), "task_gpu_count"),
        ((), exporting("7", "SLURM_STEP_GPUS"), "step_gpus"),
        ((), exporting("0", "SLURM_STEP_GPUS"), "step_gpus"),
        ((), "#!/bin/sh\necho unset CUDA_VISIBLE_DEVICES\n", "variable_is_set"),
        (("",), "#!/bin/sh\necho unset CUDA_VISIBLE_DEVICES\n", "variable_is_set"),
        (("",), exporting("GPU-00000000-0000-4000-8000-000000000000"), "task_gpu_count"),
    ],
    ids=["rocr", "rocr_on_amd", "hip", "no_such_index", "one_index", "unset", "unset_on_nvidia", "no_such_uuid"],
)
def test_a_wrong_variable_fails(tmp_path, hardware, prolog, code):
    with running_cluster(tmp_path, layout(*hardware), "24.11", task_prolog=prolog) as cluster:
        done = cluster.grescheck(*SWEEP, "--nodelist=n2").expect(1)
    assert code in codes(done)
    assert not done.run.coverage[0].is_complete


@pytest.mark.parametrize("release", ["22.05", "24.11"])
def test_four_tasks_on_one_gpu_fail_where_gpus_have_cores(tmp_path, release):
    with running_cluster(tmp_path, layout(gres=WITH_CORES), release, task_prolog=exporting("0")) as cluster:
        done = cluster.grescheck("check", "--", "-N1", "--gpus=4", "--ntasks-per-gpu=1").expect(1)
    assert "4 tasks on GPU 0" in done.output


def test_gpus_that_the_user_may_not_open_are_not_proven(tmp_path):
    closed = ('nodes = "n1"', 'nodes = "n2"; gpus = [{}, {forbidden=true}, {}, {}]')
    all_closed = f'nodes = "n3"; gpus = [{"{forbidden=true}," * 4}]'
    with running_cluster(tmp_path, layout(*closed, all_closed), "24.11") as cluster:
        done = cluster.grescheck(*SWEEP).expect(1)
    assert failed(done) == {"n2": (1,), "n3": (0, 1, 2, 3)}
    assert done.run.coverage[1].proven == (0,)
    assert "may not open /dev/nvidia1" in done.output


@pytest.mark.parametrize("release", ["24.11", pytest.param("26.05", marks=pytest.mark.exhaustive)])
def test_autodetect_with_a_gpu_left_out_is_healthy(tmp_path, release):
    text = (Path(__file__).parents[2] / "fixtures/clusters/autodetect.toml").read_text()
    with running_cluster(tmp_path, text, release) as cluster:
        done = cluster.grescheck(*SWEEP).expect(0)
    assert "12 of 12 GPUs on 3 of 3 nodes: 12 opened" in done.output
    assert "gres.conf leaves out 1 GPU" in done.output
    gpus = done.run.coverage[0].details
    assert [(gpu.paired_socket, gpu.local_sockets) for gpu in gpus] == [(0, (0,))] * 2 + [(1, (1,))] * 2
    assert len({(gpu.uuid, gpu.pci, gpu.device_file) for gpu in gpus if gpu.uuid and gpu.pci}) == 4


@pytest.mark.parametrize(
    "release", [each if each == "24.11" else pytest.param(each, marks=pytest.mark.exhaustive) for each in RELEASES]
)
@pytest.mark.parametrize("tells", ["true", "false"])
@pytest.mark.parametrize(("gpus", "wrong"), [(SWAPPED, (0, 1, 2, 3)), (THREE_AND_ONE, (2,))], ids=["swapped", "3+1"])
def test_wrong_cores_are_named(tmp_path, release, tells, gpus, wrong):
    text = layout(*odd_n2(f"gpus = {gpus}", f"tells_locality = {tells}"), gres=WITH_CORES)
    with running_cluster(tmp_path, text, release) as cluster:
        done = cluster.grescheck(*SWEEP).expect(1)
        assert failed(done) == {"n2": wrong}
        assert codes(done) == {"paired_cores" if tells == "true" else "paired_alike"}
        findings = [each for result in done.run.results for each in result.findings if each.subject == "2"]
        assert ["Cores=4-7" in each.expected and "cores 0-3" in each.actual for each in findings] == [True]
        again = cluster.grescheck("run", "--lf").expect(1)
        assert ([node.name for node in again.run.coverage], failed(again)) == (["n2"], {"n2": wrong})


@pytest.mark.parametrize(("count", "cores", "flags"), [(10, 16, ""), (8, 4, ""), (4, 4, "CR_Socket_Memory")])
def test_an_uneven_split_is_found_with_few_jobs(tmp_path, count, cores, flags):
    gpus = ",".join("{cores_socket=0}" if at == count // 2 else "{}" for at in range(count))
    text = layout(f"gpus = [{gpus}]", gres=f"{count}(S:0-1)", cores=cores)
    text = text.replace("[settings]", f'[settings]\nselect_type_parameters = "{flags or "CR_Core_Memory"}"')
    with running_cluster(tmp_path, text, "24.11") as cluster:
        assert failed(cluster.grescheck(*SWEEP, "--nodelist=n1").expect(1)) == {"n1": (count // 2,)}
        assert "are not checked" in cluster.grescheck(*SWEEP, "--nodelist=n1", "--max-jobs=1").expect(10).output


def test_the_split_is_found_although_the_larger_job_is_slower_to_be_sent(tmp_path):
    text = layout(f"gpus = {THREE_AND_ONE}", gres=WITH_CORES)
    text = text.replace("[settings]", '[settings]\nselect_type_parameters = "CR_Socket_Memory"')
    with running_cluster(tmp_path, text, "24.11") as cluster:
        slow = cluster.with_slow_srun("--gpus-per-task=3")
        assert failed(cluster.grescheck(*SWEEP, "--nodelist=n1", env=slow).expect(1)) == {"n1": (2,)}


def test_device_files_out_of_order_across_the_sockets_are_named_as_that(tmp_path):
    text = layout('autodetect = "nvidia"; gpus = [{minor=2}, {minor=3}, {minor=0}, {minor=1}]', gres=WITH_CORES)
    with running_cluster(tmp_path, text, "24.11") as cluster:
        assert codes(cluster.grescheck(*SWEEP, "--nodelist=n1").expect(1)) == {"device_order"}


@pytest.mark.parametrize("sandbox", ["", pytest.param("enforce = true", marks=needs_cgroups)])
def test_a_display_comes_last_unless_the_site_orders_by_address(tmp_path, sandbox):
    text = layout('gpus = [{model="NVIDIA T400", left_out=true}, {}, {}, {}, {}]', sandbox=sandbox)
    with running_cluster(tmp_path, text, "24.11") as cluster:
        gpus = cluster.grescheck(*SWEEP, "--payload=true").expect(0).run.coverage[0].details
        cluster.grescheck(*SWEEP, env={"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}).expect(1)
    assert [gpu.device_file for gpu in gpus] == [f"/dev/nvidia{minor}" for minor in range(1, 5)]


def test_default_cpus_do_not_keep_a_node_from_being_swept(tmp_path):
    with running_cluster(
        tmp_path, layout().replace("[settings]", "[settings]\ndef_cpu_per_gpu = 4"), "24.11"
    ) as cluster:
        assert "12 of 12 GPUs" in cluster.grescheck(*SWEEP).expect(0).output


def test_two_like_nodes_that_differ_are_undecided(tmp_path):
    text = layout(*odd_n2(f"gpus = {SWAPPED}", "tells_locality = false"), gres=WITH_CORES)
    with running_cluster(tmp_path, text, "24.11") as cluster:
        assert "n[1-2] are alike but differ" in cluster.grescheck(*SWEEP, "--nodelist=n[1-2]").expect(10).output


def test_a_twice_used_uuid_and_another_model_are_named(tmp_path):
    twice = '{uuid = "GPU-1d2c3b4a-0000-4000-8000-000000000000"}'
    entries = (f'nodes = "n1"; gpus = [{twice}, {{}}, {{}}, {{}}]', f'nodes = "n2"; gpus = [{{}}, {{}}, {twice}, {{}}]')
    slower = 'nodes = "n3"; gpus = [{}, {model = "NVIDIA A30"}, {}, {}]'
    with running_cluster(tmp_path, layout(*entries, slower), "24.11") as cluster:
        done = cluster.grescheck(*SWEEP).expect(1)
    assert (failed(done), codes(done)) == ({"n1": (0,), "n2": (2,), "n3": (1,)}, {"unique_uuid", "one_model"})


def test_a_replaced_gpu_is_reported(tmp_path):
    for name, gpus in (
        ("before", "[{}, {}, {}, {}]"),
        ("after", '[{}, {uuid = "GPU-1d2c3b4a-0000-4000-8000-000000000000"}, {}, {}]'),
    ):
        (folder := tmp_path / name).mkdir()
        with running_cluster(folder, layout(*odd_n2(f"gpus = {gpus}")), "24.11") as cluster:
            if name == "before":
                before = cluster.grescheck(*SWEEP).expect(0).out
                site = tmp_path / "site.toml"
                site.write_text(cluster.grescheck("inventory", "--gpus-from", before).expect(0).output)
                cluster.grescheck(*SWEEP, "--site", site).expect(0)
            else:
                done = cluster.grescheck(*SWEEP, "--site", site, "--baseline", before).expect(1)
    assert (failed(done), codes(done)) == ({"n2": (1,)}, {"gpu_replaced"})
    assert [(each.kind, each.node) for each in done.run.gpu_changes] == [("replaced", "n2")]
    assert "GPU-1d2c3b4a" in (done.out / "gpus.csv").read_text()


def test_the_free_gpus_of_a_busy_node_are_proven_and_placed(tmp_path):
    with running_cluster(tmp_path, layout(*odd_n2(f"gpus = {THREE_AND_ONE}"), gres=WITH_CORES), "24.11") as cluster:
        for node in ("n1", "n2"):
            cluster.occupy("-w", node, "--gres=gpu:1", "--mem=100")
        done = cluster.grescheck(*SWEEP).expect(1)
    assert failed(done) == {"n2": (2,)}
    assert [len(node.proven) for node in done.run.coverage] == [3, 2, 4]


def test_a_node_is_swept_in_pieces_where_jobs_must_be_small(tmp_path):
    at_most_one = job_submit("if (job.num_tasks or 1) > 1 and job.num_tasks < 100 then return slurm.ERROR end")
    with running_cluster(tmp_path, layout(""), "24.11", job_submit=at_most_one) as cluster:
        assert "12 of 12 GPUs" in cluster.grescheck(*SWEEP).expect(0).output
        assert "needs --max-jobs=4" in cluster.grescheck(*SWEEP, "--max-jobs=2", "--nodelist=n1").output


def test_the_sweep_stays_within_a_qos_limit(tmp_path):
    def limited(*limits):
        cluster.slurm("sacctmgr", "-i", "modify", "qos", "normal", "set", *limits)
        return cluster.grescheck(*SWEEP, "--queue-timeout=60")

    text = WITH_A_DATABASE.replace("[settings]", '[settings]\naccounting_storage_tres = "gres/gpu"')
    with running_cluster(tmp_path, text, "24.11") as cluster:
        assert "8 of 8 GPUs" in limited("MaxTRESPerJob=gres/gpu=2").expect(0).output
        assert "8 of 8 GPUs" in limited("Flags=DenyOnLimit").expect(0).output
        done = limited("MaxTRESPerJob=gres/gpu=-1", "MaxTRESPerUser=gres/gpu=2", "Flags-=DenyOnLimit").expect(10)
    assert "6 of 8 GPUs" in done.output
    assert "a job cannot choose which it gets" in done.output


@needs_cgroups
@pytest.mark.parametrize(
    "release", ["24.11", *(pytest.param(each, marks=pytest.mark.exhaustive) for each in ("22.05", "26.05"))]
)
def test_in_cgroups_the_gpu_that_fails_is_blamed(tmp_path, release):
    # Neither the device files nor the sockets are in the order of the PCI addresses.
    gpus = "gpus = [{minor=1, socket=1}, {minor=0, socket=1}, {minor=3, socket=0}, {minor=2, socket=0}]"
    with running_cluster(tmp_path, layout(gpus, gres=WITH_CORES, sandbox="enforce = true"), release) as cluster:
        done = cluster.grescheck(*SWEEP, "--nodelist=n2", "--payload", "! [ -r /dev/nvidia2 ]").expect(1)
    [node] = done.run.coverage
    assert [gpu.device_file for gpu in node.details] == [f"/dev/nvidia{index}" for index in range(4)]
    assert (node.failed, node.proven, codes(done)) == ((2,), (0, 1, 3), {"payload_status"})


@needs_cgroups
def test_a_global_index_inside_a_cgroup_fails(tmp_path):
    text = layout("", sandbox="enforce = true")
    with running_cluster(tmp_path, text, "24.11", task_prolog=exporting("$SLURM_STEP_GPUS")) as cluster:
        cluster.occupy("-w", "n1", "--gres=gpu:1", "--mem=100")
        done = cluster.grescheck("check", "--", "-w", "n1", "--gpus=1").expect(1)
    assert "CUDA_VISIBLE_DEVICES=1 names a GPU that is not there for it" in done.output


@needs_cgroups
@pytest.mark.parametrize(
    "hardware",
    ['vendor = "amd"; spare_render_nodes = 7', "gpus = [{}, {}, {}, {}, {left_out = true}]"],
    ids=["render_nodes", "display"],
)
def test_a_cgroup_that_denies_nothing_fails_with_more_files_than_gpus(tmp_path, hardware):
    # The task moves itself out of its device cgroup, as if Slurm had made none.
    escape = "#!/bin/sh\n[ $SLURMD_NODENAME != n2 ] || echo $SLURM_TASK_PID >/sys/fs/cgroup/devices/cgroup.procs\n"
    with running_cluster(tmp_path, layout(hardware, sandbox="enforce = true"), "24.11", task_prolog=escape) as cluster:
        cluster.grescheck("check", "--", "-w", "n1", "--gpus=1").expect(0)
        assert "may open" in cluster.grescheck("check", "--", "-w", "n2", "--gpus=1").expect(1).output
        assert list(failed(cluster.grescheck(*SWEEP).expect(1))) == ["n2"]


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="each socket needs a CPU of the host")
def test_tasks_are_held_to_their_cores_and_the_gpus_beside_them(tmp_path):
    def violated(node, *options):
        done = cluster.grescheck("check", "--", "-w", node, *options)
        return [rule for rule in ("cpus.mask", "devices.local") if f"FAIL      {rule}" in done.output] or done.code

    strays = "#!/bin/sh\n[ $SLURMD_NODENAME != n3 ] || taskset -p 3 $SLURM_TASK_PID >/dev/null\n"
    text = layout(
        *odd_n2("gpus = [{cores_socket=1}, {cores_socket=0}]"), gres="2(S:0-1)", sandbox="task_affinity = true", cores=1
    )
    closest, enforced = ("-n2", "--gpus=2", "--gpu-bind=closest"), ("--gpus=1", "--gres-flags=enforce-binding")
    with running_cluster(tmp_path, text, "24.11", task_prolog=strays) as cluster:
        assert [violated("n1", *closest), violated("n1", *enforced)] == [0, 0]
        assert [violated("n2", *closest), violated("n2", *enforced)] == [["devices.local"]] * 2
        assert violated("n3", "--gpus=1") == ["cpus.mask"]
