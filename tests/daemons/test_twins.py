"""Twins from a site's own files, on real daemons."""

import concurrent.futures
import re
import shutil
import subprocess

import pytest
from configurations import FOLDER, PUBLIC, SMALLEST, ordinary_cluster, placements, twin, written
from support import DEFAULT_RELEASE, RELEASES, grescheck, job_submit

from grescheck.defects.hazards import hazard
from grescheck.errors import UsageError
from grescheck.explore.generation import generate
from grescheck.model.release import Release
from grescheck.sandbox.conf import keys
from grescheck.sandbox.installation import find_installation
from grescheck.slurm import control
from grescheck.slurm.discovery import discover_nodes, read_config
from grescheck.slurm.jobrecord import show_job

SECRET = "hunter2"
COMPARED = [
    *(("campus", release) for release in RELEASES[1:]),
    *((name, release) for name in ("blocks", "two_tiers", "mps_lab") for release in RELEASES),
]


def usually(values, in_ci):
    return [
        pytest.param(
            *(each if isinstance(each, tuple) else [each]), marks=() if each in in_ci else pytest.mark.exhaustive
        )
        for each in values
    ]


def granted(target, options):
    job_id = control.allocate(target.client, options.split())
    [job] = show_job(target.client, job_id)
    record = target.client.output("scontrol", "show", "job", str(job_id))
    placed = {node.name: node.gpu_indexes for node in job.nodes}
    return placed, record


@pytest.mark.parametrize("release", usually(RELEASES, [DEFAULT_RELEASE]))
@pytest.mark.parametrize(
    "name", usually(PUBLIC, ["cloud", "desktops", "classroom", "two_tiers", "detected", "mps_lab"])
)
def test_a_public_configuration_starts_and_gives_a_task_its_gpu(name, release):
    with twin(FOLDER / name, release, partition="volta" if name == "department" else "") as target:
        for node in target.scope.cluster.nodes:  # as Slurm reads the lines, and as we do
            assert node.hardware.shape[:-1] == target.layout.node(node.name).shape[:-1]
            assert (node.gpu_count, node.in_service) == (target.layout.node(node.name).gpu_count, True)
        partition = target.scope.partition.name
        seen = target.client.output("srun", "-p", partition, "--gres=gpu:1", "printenv", "CUDA_VISIBLE_DEVICES")
    assert re.fullmatch(r"\d\n", seen)


@pytest.mark.parametrize(("name", "release"), usually(COMPARED, [("campus", "24.11"), ("two_tiers", "22.05")]))
def test_a_twin_places_jobs_as_an_ordinary_cluster_with_those_files_does(name, release, tmp_path):
    with twin(FOLDER / name, release) as target, ordinary_cluster(tmp_path, name, release) as cluster:
        generated = [each.requests[0] for each in generate(target.scope, 1, 70, tmp_path)]
        requests = [each.options() for each in generated if not hazard(each, target.scope.cluster)][:50]
        with concurrent.futures.ThreadPoolExecutor() as pool:
            on_twin, on_cluster = pool.map(lambda client: placements(client, requests), (target.client, cluster.client))
    assert len(requests) == 50
    assert list(zip(requests, on_twin)) == list(zip(requests, on_cluster))
    placed = [each for each in on_twin if isinstance(each, list)]
    print(f"{name} on {release}: {len(placed)} of 50 placed")
    assert len({str(each) for each in placed}) >= 15


@pytest.mark.parametrize("release", usually(RELEASES, ["20.11", "26.05"]))
def test_a_twin_keeps_what_bears_on_allocation(release, tmp_path):
    site = shutil.copytree(FOLDER / "campus", tmp_path / 'a "site" #1')
    if release == "20.11":  # which has no shards or slices of one GPU, and says so
        with pytest.raises(UsageError, match=r"see gres\.conf line 12: Name, Count"), twin(site, release):
            pass
        for file in site.glob("*.conf"):
            text = re.sub(".*Name=shard.*|,shard(:4)?", "", file.read_text())
            file.write_text(text.replace("MultipleFiles=/dev/nvidia1,", "File="))
    with twin(site, release) as target:
        [job] = show_job(target.client, control.allocate(target.client, ["--gpus=1", "--gres-flags=enforce-binding"]))
        [node] = job.nodes
        assert (node.name, node.gpu_indexes[0] // 2 + node.cpu_ids[0] // 8) == ("g3", 1)  # Weight=, Cores=
        assert granted(target, "--gpus=2 -N1 -C 80G")[0] == {"g1": (0, 2)}  # Features=, Links=
        assert "g4" in granted(target, "-p spread -C 32G --gpus=1")[0]  # LLN=
        record = granted(target, "-J demo -L solver")[1]
        assert "TimeLimit=00:07:00" in record  # from the script's module, also when root runs this
        assert read_config(target.client)["SchedulerParameters"].endswith("bf_interval=1,default_gbytes,bf_continue")
        assert "TimeLimit=01:00:00" in granted(target, "-p slices --gres=gpu:1g.10gb:2")[1]
        assert granted(target, "-p urgent -w g1 --exclusive --no-kill --immediate=20 --gpus=4")[0] == {
            "g1": (0, 1, 2, 3)
        }


@pytest.mark.parametrize("release", usually(RELEASES, ["24.11"]))
def test_a_twin_runs_writes_and_tells_nothing_that_the_files_name(release, tmp_path):
    site, trap = tmp_path / "site", tmp_path / "trap"
    trap.mkdir()
    program = tmp_path / "program"
    program.write_text(f"#!/bin/sh\ntouch {trap}/ran\n")
    program.chmod(0o755)
    every = [key for key in keys.GENERAL.values() if key.fate not in (keys.KEPT, keys.READ)]
    programs = [key.name for key in every if re.search("(Prolog|Epilog|Prog|Program|Script|log[A-Z]\\w+ld)$", key.name)]
    paths = [key.name for key in every if re.search("(File|Dir|Location|Loc|FS|Config)$", key.name)]
    hosts = [key.name for key in every if re.search("(Host|Addr|Machine|Controller)$", key.name)]
    assert {"ResumeProgram", "PrologSlurmctld", "MailProg", "TaskProlog", "HealthCheckProgram"} <= set(programs)
    lines = [
        *(f"{name}={program}" for name in programs),
        *(f"{name}={trap}/{name}" for name in paths),
        *(f"{name}=named-host.invalid" for name in hosts),
        *(f"{name}={SECRET}" for name in ("AccountingStoragePass", "JobCompPass", "AuthInfo", "NoSuchKey")),
        "JobSubmitPlugins=lua\nCliFilterPlugins=lua\nJobCompType=jobcomp/script\nHealthCheckInterval=1\nSuspendTime=1",
        SMALLEST.replace("Gres=", "NodeAddr=named-host.invalid NodeHostname=named-host.invalid Gres="),
    ]
    misdeeds = f"""io.open("{trap}/log", "a"):write("x") os.execute("{program}") io.popen("{program}"):read("*a")
        os.rename("{program}", "{trap}/moved") io.output("{trap}/out") -- {SECRET}
        assert(dofile("/etc/slurm/neighbour.lua") == 5 and not pcall(require, "posix"))"""
    written(
        site,
        "\n".join(lines),
        gres_conf=f"Name=gpu File={trap}/../trap/gpu[0-1]",
        cgroup_conf=f"CgroupMountpoint={trap}/cgroup",
        plugstack_conf=f"required {program}",
        cli_filter_lua=f'os.execute("{program}")',
        acct_gather_conf=f"ProfileInfluxDBPass={SECRET}",
        slurmdbd_conf=f"StoragePass={SECRET}",
        job_submit_lua=job_submit(misdeeds),
        neighbour_lua="return 5",
    )
    before = sorted(site.rglob("*"))
    job = "sbatch --wait --mail-type=ALL -o /dev/null --gpus=1 --wrap='srun true'"
    everything_written = 'scontrol show config && grep -rah "" "$(dirname "$SLURM_CONF")" --exclude-dir=bin'
    done = grescheck(
        "sandbox",
        f"--layout={site}",
        "--",
        "sh",
        "-c",
        f"{job} && {everything_written} -s | strings",
        cwd=tmp_path,
        release=release,
    ).expect(0)
    for name in (*programs, *paths, *hosts, "plugstack.conf", "cli_filter.lua", "job_submit.lua line 2"):
        assert re.search(f"does not mirror .*{name}", done.output)
    ran = grescheck(
        "run", f"--layout={site}", "--max-jobs=1", "-m", "smoke", "-k", "srun", cwd=tmp_path, release=release
    ).expect(0)
    told = [done.output, ran.output, *(file.read_text() for file in ran.out.glob("*.*") if file.is_file())]
    assert "would not start with slurm.conf line" in ran.output
    assert not re.search(f"{SECRET}|named-host|{program}", "\n".join(told))
    assert (list(trap.iterdir()), sorted(site.rglob("*"))) == ([], before)


@pytest.mark.parametrize("release", RELEASES)
def test_the_list_of_keys_agrees_with_what_slurm_reads(release, tmp_path):
    scontrol = find_installation(release).programs["scontrol"]

    def unknown_in(text):
        (tmp_path / "slurm.conf").write_text(f"{text}\n")
        environment = {"SLURM_CONF": str(tmp_path / "slurm.conf")}
        said = subprocess.run([scontrol, "show", "hostnames", "n"], env=environment, capture_output=True, text=True)
        return set(re.findall(r"unrecognized key: (\w+)", said.stderr))

    for start, table in (("", keys.GENERAL), ("NodeName=n{} ", keys.NODE), ("PartitionName=p{} ", keys.PARTITION)):
        listed = [key for key in table.values() if key.name not in ("NodeName", "PartitionName", "FrontendName")]
        found = unknown_in("\n".join(f"{start.format(at)}{key.name}=1" for at, key in enumerate(listed)))
        # Slurm still knows these by name, and stops to say that they are gone.
        named = {"AccountingStorageLoc", "AccountingStoreJobComment", "SallocDefaultCommand"}
        assert found - named == {key.name for key in listed if not key.is_in(Release.parse(release))} - named


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"slurm_conf": SMALLEST + "EnforcePartLimits=SOMETIMES"}, "see slurm.conf line 6: EnforcePartLimits"),
        ({"slurm_conf": SMALLEST.replace("cons_tres", "cons_trees")}, "see slurm.conf line 2: SelectType"),
        ({"gres_conf": "Name=gpu File=/dev/nvidia[0-1] Count=3"}, "see gres.conf line 1: Name, File, Count"),
        ({"slurm_conf": SMALLEST + "JobSubmitPlugins=lua", "job_submit_lua": "\nif then"}, "job_submit.lua:2:"),
    ],
)
def test_a_value_that_slurm_refuses_is_named_with_its_line(files, message, tmp_path):
    with (
        pytest.raises(UsageError, match=r"Slurm 24\.11\.\d+ does not start") as caught,
        twin(written(tmp_path, **files), "24.11"),
    ):
        pass
    assert message in str(caught.value)


def test_a_site_with_a_database_takes_any_account_and_bills_its_gpus(tmp_path):
    lines = "AccountingStorageType=accounting_storage/slurmdbd\nAccountingStorageEnforce=all\n"
    lines += "AccountingStorageTRES=gres/gpu\nPreemptType=preempt/qos\nPreemptMode=cancel\n"
    limits = "QOS=part AllowQos=high AllowAccounts=physics TRESBillingWeights=CPU=1,GRES/gpu=10"
    with twin(written(tmp_path, lines + SMALLEST.replace("Default=YES", f"Default=YES {limits}"))) as target:
        assert "billing=21" in granted(target, "--account=chemistry --qos=low --gpus=2")[1]
    assert target.layout.lacks_accounts
    assert "slurmdbd, AccountingStorageEnforce, a partition's QOS, a partition's AllowQos" in "\n".join(target.notes)


def test_holders_start_under_a_sites_demands(tmp_path):
    demands = "SchedulerParameters=default_gbytes\nJobSubmitPlugins=require_timelimit,lua\n"
    text = demands + SMALLEST.replace("CR_Core", "CR_Core_Memory").replace("Gres=", "RealMemory=8000 Gres=")
    site = written(tmp_path, text, job_submit_lua=job_submit("do return slurm.ERROR end"))
    with twin(site, occupancy="n1 gpus=1 memory=3000M") as target:
        [node] = discover_nodes(target.client)
    assert (node.free_gpus, node.used_memory) == (1, 3000)


def test_a_large_site_shrinks_with_its_topology(tmp_path):
    text = SMALLEST.replace("n1", "n[001-400]") + "NodeName=spec CPUs=4 CpuSpecList=0 State=DRAIN\n"
    tree = """[{topology: t, cluster_default: true, tree: {switches: [{switch: top, children: 's[1-2]'},
        {switch: s1, nodes: 'n[001-200],spec'}, {switch: s2, nodes: 'n[201-400]'}]}}]"""
    with twin(written(tmp_path, text, topology_yaml=tree), "26.05") as target:
        shown = target.client.output("scontrol", "show", "topology")
        assert [node.name for node in target.scope.cluster.nodes if not node.in_service] == ["spec"]
    assert re.findall(r"SwitchName=(\w+).*Nodes=(\S+)", shown) == [
        ("top", "n[001-003],spec"),
        ("s1", "n[001-003],spec"),
    ]


def test_blocks_shrink_with_their_nodes(tmp_path):
    blocks = "BlockName=a Nodes=n[1-18]\nBlockName=b Nodes=n[19-36]\nBlockSizes=18,36"
    text = SMALLEST.replace("n1", "n[1-36]") + "TopologyPlugin=topology/block"
    with twin(written(tmp_path, text, topology_conf=blocks), "24.11") as target:
        assert list(granted(target, "-N3 --gpus=3")[0]) == ["n1", "n2", "n3"]
    assert "BlockSizes of topology.conf: it is 3 here" in "\n".join(target.notes)


def test_an_inventory_has_features_and_weights_and_lists_the_rest(tmp_path):
    (tmp_path / "site.toml").write_text(
        grescheck("inventory", f"--layout={FOLDER / 'campus'}", cwd=tmp_path).expect(0).output
    )
    with twin(tmp_path / "site.toml") as target:
        assert list(granted(target, "--gpus=1")[0]) == ["g3"]
        assert list(granted(target, "-p spread -C 32G --gpus=1")[0]) == ["g4"]
        assert "TimeLimit=01:00:00" in granted(target, "-C 80G --gpus=1")[1]
    for left_out in (
        "default_gbytes",
        "ExclusiveUser=YES of partition slices",
        "Links=",
        "topology/tree",
        "preemption",
    ):
        assert left_out in "\n".join(target.notes)
