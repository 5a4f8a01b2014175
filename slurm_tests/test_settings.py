"""Settings that no layout has. Each check changes a copy of one shipped layout, in the sandbox only."""

import re

import pytest

from grescheck.checks import Need, Request, assert_value, covers, needs, scenario, since, spec
from grescheck.workflows.settings import Administrator


def on_layout(name):
    # Copies that share a database have numbered names, and the scope is that of the first.
    return Need(f"it runs only on the layout {name}", lambda scope: scope.sandbox and scope.cluster.name == name)


def small(node, **options):
    return Request(nodes=1, nodelist=node.name, mem=200, **options)


def tied_to_sockets(bench):
    return bench.scope.node_with("GPUs that are tied to sockets", lambda node: node.has_affinity)


def with_restricted_cores(bench, more="", **settings):
    """Slurm drains the node whose GPUs have no Cores, which these checks do not use."""
    return Administrator(bench).configured(f"RestrictedCoresPerGPU=1 {more}", **settings)


def assert_only_gpu_jobs_get_the_rest(bench, node, cores, gres):
    assert Administrator(bench).refusal_of(f"--nodelist={node.name}", "--ntasks=1", f"--cpus-per-task={cores + 1}")
    bench.start(small(node, ntasks=1, cpus_per_task=cores))
    assert all(bench.queue(small(node, ntasks=1, gres=gres)).job.ran for _ in range(node.gpu_count))


@spec("slurm.conf(5)", "RestrictedCoresPerGPU")
@covers("25.11.1-restricted-cores-refuse-shards", "25.11.3-restricted-cores-one-shard-job", case="shards")
@needs(on_layout("shards"), since("24.05.0"))
@pytest.mark.parametrize(
    "gres", [pytest.param("gpu:1", id="gpus"), pytest.param("shard:1", id="shards", marks=needs(since("25.11.3")))]
)
@scenario(jobs=5, launchers=["srun"])
def test_restricted_cores_are_kept_for_gpus(bench, gres):
    """Jobs without GPUs cannot have the restricted cores, and as many jobs with a GPU or a shard still start."""
    node = tied_to_sockets(bench)
    with with_restricted_cores(bench):
        assert_only_gpu_jobs_get_the_rest(bench, node, node.cores - node.gpu_count, gres)


@spec("slurm.conf(5)", "RestrictedCoresPerGPU")
@covers("25.11.4-restricted-cores-exclusive")
@needs(on_layout("shards"), since("24.05.0"))
@scenario(jobs=1, launchers=["srun"])
def test_restricted_cores_of_an_exclusive_job(bench):
    """An --exclusive job that asks for one GPU gets all the node's GPUs and cores, the restricted ones too."""
    node = tied_to_sockets(bench)
    with with_restricted_cores(bench):
        job = bench.start(small(node, gres="gpu:1", exclusive=True)).job
        assert (job.allocation.gpu_count, job.allocation.cpu_count) == (node.gpu_count, node.total_cpus)


@spec("slurm.conf(5)", "RestrictedCoresPerGPU, CpuSpecList")
@covers("24.11.4-restricted-and-reserved-cores")
@needs(on_layout("shards"), since("24.11.4"))
@scenario(jobs=5, launchers=["srun"])
def test_restricted_cores_are_not_the_reserved_ones(bench):
    """A core that is set aside for the system is not among the restricted cores, so each GPU still has one."""
    node = tied_to_sockets(bench)
    with with_restricted_cores(bench, "CpuSpecList=0"):
        assert_only_gpu_jobs_get_the_rest(bench, node, node.cores - node.gpu_count - 1, "gpu:1")


def with_wrong_cores(bench, more, at):
    """That one of n2's lines in gres.conf names only one core of its socket."""
    administrator = Administrator(bench)
    line = re.findall(r"(?m)^NodeName=n2 .*", administrator.gres_conf)[at]
    return administrator.configured(more, administrator.gres_conf.replace(line, re.sub(r"(Cores=\d+)\S*", r"\1", line)))


plain_and_restricted = pytest.mark.parametrize("more", ["", "RestrictedCoresPerGPU=1"], ids=["plain", "restricted"])


@spec("gres.conf(5)", "Cores; sinfo(1) INVAL")
@covers("25.05.3-invalid-cores-accepted", case="restricted")
@needs(on_layout("affinity"), since("24.11.0"))
@plain_and_restricted
@scenario(jobs=0, launchers=["sbatch"])
def test_a_node_that_starts_with_wrong_cores(bench, more):
    """It is invalid, since Cores= must name whole sockets."""
    with with_wrong_cores(bench, more, 0):
        state = bench.node_now("n2").state
    subject = f"the state of a node with wrong Cores= and {more or 'no further setting'}"
    assert_value(subject, "invalid", "invalid" if "invalid_reg" in state else state)


@spec("sbatch(1)", "--test-only; salloc(1) --immediate")
@covers("24.11.1-job-test-on-invalid-node", case="plain")
@covers("25.05.3-invalid-cores-crash", case="restricted")
@needs(on_layout("affinity"), since("24.11.0"))
@pytest.mark.parametrize("at", [0, -1], ids=["first_gpu", "last_gpu"])
@plain_and_restricted
@scenario(jobs=0, launchers=["sbatch"])
def test_jobs_beside_a_node_with_wrong_cores(bench, more, at):
    """The controller survives jobs that must wait or fit nowhere, and being asked when they would start."""
    administrator = Administrator(bench)
    subject = f"whether the controller survives a job beside wrong Cores= and {more or 'no further setting'}"
    with with_wrong_cores(bench, more, at):
        first = administrator.started_at_once("--nodelist=n1", "--gres=gpu:4", "--time=5")
        for options in ("--nodelist=n1 --gres=gpu:1", "--nodelist=n2 --gres=gpu:1", "--gpus=9", "--gres=gpu:a100:9"):
            assert_value(subject, True, administrator.controller_survives())
            administrator.refusal_of(*options.split())
            assert_value(subject, True, administrator.controller_survives())
            administrator.started_at_once(*options.split())
        assert_value(subject, True, administrator.controller_survives())
        assert first


@spec("Dynamic Nodes", "Creating Nodes")
@covers("23.11.4-dynamic-node-autodetect", case="autodetect")
@needs(on_layout("limits"), since("22.05.0"))
@pytest.mark.parametrize(
    "gpus", ["NodeName=d1 Name=gpu File=/dev/nvidia[0-1]", "AutoDetect=nvml"], ids=["files", "autodetect"]
)
@scenario(jobs=0, launchers=["sbatch"])
def test_a_dynamic_node_with_gpus(bench, gpus):
    """The controller takes a new node's GPUs from gres.conf. It cannot detect them, and survives being asked to."""
    administrator = Administrator(bench)
    with administrator.configured(MaxNodeCount="9", PrivateData="cloud"):
        administrator.replace_gres_conf(gpus)
        said = administrator.scontrol("create", "NodeName=d1", "CPUs=4", "RealMemory=1000", "Gres=gpu:2", "State=CLOUD")
        assert_value(
            f"whether the controller survives a new node under {gpus}", True, administrator.controller_survives(), said
        )
        if "File=" in gpus:
            assert (said, bench.node_now("d1").gpu_count) == ("", 2)


@spec("srun(1)", "--gres-flags=enforce-binding")
@covers("23.11.5-shards-enforce-binding", case="shards")
@needs(on_layout("shards"))
@pytest.mark.parametrize(
    "gres", [pytest.param("gpu:1", id="gpus"), pytest.param("shard:4", id="shards", marks=needs(since("23.11.5")))]
)
@scenario(jobs=4, launchers=["srun"])
def test_bound_jobs_fill_a_node(bench, gres):
    """With enforce-binding, each job's core is beside its GPU, also when only the other socket has one left."""
    node = tied_to_sockets(bench)
    sockets = Administrator(bench).sockets_of_gpus(node)
    for _ in range(node.gpu_count):
        [held] = bench.start(small(node, ntasks=1, gres=gres, gres_flags="enforce-binding")).job.allocation.nodes
        assert [sockets[index] for item in held.gres for index in item.indexes] == [node.sockets_of(held.cpu_ids)]


@spec("slurm.conf(5)", "SelectType")
@covers("24.11.0-linear-takes-gpu-options")
@needs(on_layout("affinity"), since("24.11.0"))
@scenario(jobs=0, launchers=["sbatch"])
def test_linear_refuses_gpu_options(bench):
    """Under select/linear, the GPU options that need select/cons_tres are refused as unsupported."""
    administrator = Administrator(bench)
    with administrator.configured(SelectType="select/linear", SelectTypeParameters="CR_Memory"):
        assert not administrator.refusal_of("--ntasks=1")
        others = ("--gpus=1", "--gpus-per-task=1 -n1", "--gres=gpu:1 --cpus-per-gpu=1", "--gres=gpu:1 --mem-per-gpu=9")
        assert [each for each in others if "unsupported" not in administrator.refusal_of(*each.split())] == []


@spec("sacctmgr(1)", "MaxTRESPerJob")
@covers("25.11.6-sacctmgr-hyphen")
@needs(on_layout("limits"))
@scenario(jobs=0, launchers=["sbatch"])
def test_a_limit_on_a_name_with_a_hyphen(bench):
    """sacctmgr keeps a limit on a GRES whose name has a hyphen."""
    administrator = Administrator(bench)
    administrator.change_accounting("add", "qos", "hyphen")
    administrator.change_accounting("modify", "qos", "hyphen", "set", "MaxTRESPerJob=gres/nvme-pool=2")
    assert administrator.accounting_table("qos", "hyphen", "format=MaxTRES") == [["gres/nvme-pool=2"]]


@spec("sacctmgr(1)", "FLAT FILE DUMP AND LOAD")
@covers("26.05.1-sacctmgr-load-types")
@needs(on_layout("limits"))
@scenario(jobs=0, launchers=["sbatch"])
def test_a_typed_limit_is_loaded(bench):
    """sacctmgr loads a limit on one type of GPU from a file."""
    administrator = Administrator(bench)
    said = administrator.load_accounting(
        "Cluster - 'limits'\nParent - 'root'\nAccount - 'loaded':GrpTRES=gres/gpu:a100=2\n"
    )
    rows = administrator.accounting_table("associations", "account=loaded", "format=GrpTRES")
    assert_value("the loaded GrpTRES", ("gres/gpu:a100=2",), tuple(limit for [limit] in rows), said)


@spec("Resource Limits", "Hierarchy")
@covers("25.11.1-two-qos-limits")
@needs(on_layout("limits"))
@scenario(jobs=0, launchers=["sbatch"])
def test_limits_of_two_qos(bench):
    """A partition's QOS with a GrpTRES does not lift the MaxTRESPerUser of the job's QOS."""
    administrator = Administrator(bench)
    administrator.change_accounting("add", "qos", "of_all", "GrpTRES=gres/gpu=8")
    administrator.change_accounting("add", "qos", "of_one", "MaxTRESPerUser=gres/gpu=1", "Flags=DenyOnLimit")
    with administrator.configured(AccountingStorageEnforce="associations,limits", PartitionName="DEFAULT QOS=of_all"):
        taken = tuple(count for count in (1, 2) if not administrator.refusal_of("--qos=of_one", f"--gres=gpu:{count}"))
    assert_value("GPU counts that the job's QOS lets in beside the partition's", (1,), taken)


@spec("sacctmgr(1)", "UsageFactor, GrpTRESRunMins")
@covers("23.11.7-run-minutes-usage-factor")
@needs(on_layout("limits"))
@scenario(jobs=0, launchers=["sbatch"])
def test_gpu_minutes_under_a_usage_factor(bench):
    """A job whose time limit is lowered gives back the GPU minutes that it was charged, factor and all."""
    administrator = Administrator(bench)
    limit = ("UsageFactor=4", "GrpTRESRunMins=gres/gpu=1000", "Flags=UsageFactorSafe")
    administrator.change_accounting("add", "qos", "fourfold", *limit)

    def start(minutes):
        return administrator.started_at_once("--qos=fourfold", "--gres=gpu:1", f"--time={minutes}")

    with administrator.configured(AccountingStorageEnforce="associations,limits"):
        assert (first := start(240))
        assert not start(200)
        assert not administrator.scontrol("update", f"JobId={first}", "TimeLimit=5")
        assert_value("whether a job starts on the GPU minutes that another gave back", True, bool(start(200)))
