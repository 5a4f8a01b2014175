"""`grescheck audit` on clusters that it did not start."""

import csv
import datetime
import time

import pytest
from audited import allocate, audit, end_all, layout, on_releases, submit, through, with_verdict
from churn import IS_ROOT, by_an_ordinary_user
from support import eventually, running_cluster

from grescheck.model.job import Job
from grescheck.model.recorded import Accounted
from grescheck.model.snapshot import Snapshot
from grescheck.sandbox.cluster import Daemon
from grescheck.workflows.recorded_jobs import rules_on_records

OVERBOOKED = {"memory.exists", "cluster.within_capacity"}


@on_releases("22.05")
def test_it_catches_real_overbooking(tmp_path, release):
    with running_cluster(tmp_path, layout("untyped"), release) as cluster:
        job = allocate(cluster, "-N2 --gpus=4 --mem-per-gpu=8000 -J'<b>secret</b>'")
        done = audit(cluster).expect(0)
        assert with_verdict(done, "known") == OVERBOOKED
        assert "1 job on 1 node holds more memory than exists; workaround: Fix the split" in done.output
        [cause] = done.run.audit.causes
        assert (cause.excused_by, cause.job_ids, cause.nodes) == ("memory-overbooked", (int(job),), "n1")
        assert [row["jobs"] for row in csv.DictReader((done.out / "findings.csv").open())] == [job, job]
        for name in ("run.json", "junit.xml", "report.html", "metrics.prom"):
            assert "secret" not in (done.out / name).read_text()
        assert "hold" in (done.out / "report.html").read_text().partition("Findings by cause")[2]
        # GresUsed has no indexes on such nodes, and a GPU that is booked for no job must show all the same.
        done = audit(cluster, "--strict", edit="s/GresUsed=gpu:3/GresUsed=gpu:4/").expect(1)
        assert with_verdict(done, "fail") == {*OVERBOOKED, "cluster.gres_adds_up"}


JOBS = (
    "-wn1 --gres=gpu:a100:1 --mem-per-gpu=1111 --cpus-per-gpu=4",
    "-wn1 --gpus=v100:1 --mem=1222 -n1 -c2 --gres-flags=enforce-binding",
    "-wn2 -n2 --gpus-per-task=1 --mem-per-cpu=133",
    "-wn2 --gres=shard:3 --mem=1444",
    "-wn3 --gpus-per-socket=1 --sockets-per-node=1 --mem=1555",
    "-wn3 -n2 --ntasks-per-gpu=2 --mem=1666",
    "-wn4 --gpus=1 --exclusive --mem=1777",
)
SPOILABLE = """
[settings]
def_mem_per_cpu = 100
accounting = true
accounting_storage_tres = "gres/gpu"
[[nodes]]
name = "n[1,3,4]"
sockets = 2
cores_per_socket = 8
memory = 16000
gres = "gpu:a100:2(S:0),gpu:v100:2(S:1)"
[[nodes]]
name = "n2"
cores_per_socket = 8
memory = 16000
gres = "gpu:a100:4,shard:16"
[[partitions]]
name = "gpu"
default = true
"""
# Each edit of the real output breaks these rules, at least.
SPOILS = {
    r"s/(TresPerNode=\S*a100):1/\1:2/": "gpus.per_node",
    r"s/(TresPerJob=\S*v100):1/\1:2/": "gpus.total",
    r"s/(TresPerTask=\S*gpu[:=])1/\12/": "gpus.per_task",
    r"s/(TresPerSocket=\S*gpu):1/\1:3/": "gpus.per_socket",
    r"s/(NtasksPerTRES.)2/\11/": "gpus.ntasks_per_gpu",
    r"s/(MemPerTres=\S*):1111/\1:2222/": "memory.per_gpu",
    r"s/(CpusPerTres=\S*):4/\1:5/": "cpus.per_gpu",
    r"s/MinMemoryCPU=133M/MinMemoryCPU=134M/": "memory.per_cpu_or_node",
    r"s/ReqNodeList=n3/ReqNodeList=n1/": "nodes.placement",
}
MORE_SPOILS = {
    r"s/(CpusPerTres=\S*):4/\1:1/": "cpus.no_surplus",
    r"s/(TresPerNode=\S*)a100/\1v100/": "gpus.only_what_was_asked",
    r"s/CPUs.Task=2/CPUs\/Task=3/": "cpus.per_task",
    r"s/NumNodes=1 NumCPUs=4/NumNodes=2 NumCPUs=5/": "nodes.count cpus.total",
    r"s/Mem=1444/Mem=17000/": "memory.exists memory.total",
    r"s/(Mem=1777 GRES=).*/\1/": "gpus.exclusive gpus.on_every_node tres.gres",
    r"s/GRES=shard:3/GRES=shard:17/": "gpus.exists shares.capacity",
    r"s/CPU_IDs=\S+ Mem=1222/CPU_IDs=7-8 Mem=1222/": "cpus.beside_gpus",
}
OF_NODES = {
    r"s/(Mem=1222 GRES=\S*v100:1.IDX:)./\10/": "cluster.gpu_held_once",
    r"s/CPU_IDs=\S+ (Mem=1(555|666))/CPU_IDs=0-1 \1/": "cluster.core_held_once",
    r"s/(GresUsed=gpu:a100):2\(IDX:(.)-.\),shard/\1:3(IDX:1-3),shard/": "cluster.gres_adds_up",
    r"s/AllocMem=1777/AllocMem=1778/": "cluster.memory_adds_up",
    r"s/CPUAlloc=16/CPUAlloc=15/": "cluster.cpus_add_up",
    r"s/RealMemory=16000 AllocMem=2333/RealMemory=2000 AllocMem=2333/": "cluster.within_capacity",
}
OF_ENDED_JOBS = {
    r"s/(gpu=)1(,mem=1222M,node=1\|billing)/\12\2/": "accounted.gpus",
    r"s/cpu=1(,mem=1444M,node=1\|billing)/cpu=2\1/": "accounted.cpus",
    r"s/mem=1555M,node=1\|gpu/mem=1554M,node=1|gpu/": "accounted.memory",
    r"s/gpu=4,mem=1777M/gpu=5,mem=1777M/": "accounted.exists",
}
ONLY_AS_KNOWN_DEFECTS = {"memory.max_per_node", "memory.max_per_cpu"}  # see the test of changed settings


def rules_in(*spoils):
    return {rule for each in spoils for rules in each.values() for rule in rules.split()}


def test_every_rule_of_an_audit_is_seen_to_fail():
    wanted = {rule.id for kind in (Job, Snapshot, Accounted) for rule in rules_on_records(kind)}
    assert rules_in(SPOILS, MORE_SPOILS, OF_NODES, OF_ENDED_JOBS) | ONLY_AS_KNOWN_DEFECTS == wanted


def test_a_spoilt_record_fails_its_rule(tmp_path):
    with running_cluster(tmp_path, SPOILABLE, "24.11") as cluster:
        time.sleep(1)  # what started with the controller may have had other settings
        for options in JOBS:
            allocate(cluster, options)
        healthy = audit(cluster).expect(0)
        assert rules_in(SPOILS, MORE_SPOILS, OF_NODES) <= with_verdict(healthy, "pass")
        assert with_verdict(audit(cluster, edit=";".join(SPOILS)).expect(1), "fail") == rules_in(SPOILS)
        for spoils in (MORE_SPOILS, OF_NODES):
            done = audit(cluster, edit=";".join(spoils)).expect(1)
            assert rules_in(spoils) - with_verdict(done, "fail") == set(), done.output

        odd = audit(cluster, edit="s/Mem=1222/Mem=lots/;s/CPUTot=8/CPUTot=many/").expect(10)
        assert with_verdict(odd, "inconclusive") == {"test_records_can_be_read"}
        assert all(words in odd.output for words in ("node n2: cannot read", "job 2: cannot read"))
        assert (odd.run.audit.running_jobs, odd.run.audit.nodes) == (4, 3)

        end_all(cluster)
        eventually(lambda: cluster.slurm("sacct", "-nXa", "-oState").count("CANCELLED") == len(JOBS))
        ended = audit(cluster, "--since=30d", edit="").expect(0)
        assert (ended.run.audit.running_jobs, ended.run.audit.ended_jobs) == (0, len(JOBS))
        assert 5 < (tmp_path / "calls.log").read_text().count("sacct --allusers") < 15
        done = audit(cluster, "--since=1h", edit=";".join(OF_ENDED_JOBS)).expect(1)
        assert with_verdict(done, "fail") == rules_in(OF_ENDED_JOBS), done.output


IMITATION = "x\n   TresPerNode=gres/gpu:3\n   MemPerTres=gres/gpu:7\n   OverSubscribe=NO\n\nJobId=1 JobName=x\n"


@on_releases("26.05")
def test_unusual_jobs_and_changed_settings_raise_no_alarm(tmp_path, release):
    with running_cluster(
        tmp_path, layout("mixed").replace("cores_per_socket = 4", "cores_per_socket = 8"), release
    ) as c:
        audit(c, edit="").expect(10)
        when_idle = (tmp_path / "calls.log").read_text().splitlines()

        submit(c, "--gres=gpu:1 -wn1 : --gpus=1 --mem-per-gpu=300 -wn2")
        eventually(lambda: len(c.jobs("-tR")) == 2)
        submit(c, "--array=1-2 --gres=gpu:v100:1")
        updated = submit(c, "-H -wn2 --gpus=1 --mem-per-gpu=500")
        c.slurm("scontrol", "update", f"JobId={updated}", "MinMemoryNode=700")
        c.slurm("scontrol", "release", updated)
        eventually(lambda: len(c.jobs("-tR")) == 5)
        resized = allocate(c, "-N2 -wn[1-2] -n4 --gpus=2 --mem=200")
        c.slurm("env", "-C", str(tmp_path), "scontrol", "update", f"JobId={resized}", "NodeList=n1")
        c.slurm("scontrol", "suspend", allocate(c, "-wn1 -pdef_mem --gpus=1 --mem=150"))
        allocate(c, "-wn2 -pdef_cpu --gpus=1 -c1")
        allocate(c, "-wn3 -N1 -n3 -O")
        allocate(c, "-wn3 -pmax_mem_cpu --mem-per-cpu=2500")
        allocate(c, "-wn3 -pmax_mem_node --mem=3000 --mincpus=3")
        c.client.run(
            "salloc", "--no-shell", "-wn2", "-pdef_mem", "--gpus=1", f"-J{IMITATION}", f"--comment={IMITATION}"
        )
        c.admin.restart(Daemon.SLURMCTLD)
        for change in (
            "PartitionName=max_mem_node MaxMemPerNode=1000",
            "PartitionName=def_mem JobDefaults=DefMemPerGPU=77 Nodes=n3",
            "PartitionName=gpu DefMemPerCPU=55 OverSubscribe=EXCLUSIVE"
            if release < "26"
            else "PartitionName=gpu DefMemPerCPU=55",
        ):
            c.slurm("scontrol", "update", *change.split())
        done = audit(c, edit="").expect(0)
        assert (done.run.audit.running_jobs, done.run.audit.causes) == (12, ())
        assert all(words in done.output for words in ("was resized", "--overcommit", "today's limit", "MemPerTres"))
        calls = (tmp_path / "calls.log").read_text().splitlines()
        assert calls == when_idle
        assert all(call.startswith(("squeue", "scontrol")) and ("squeue" in call or " show " in call) for call in calls)


@pytest.mark.exhaustive
def test_ignored_limits_are_known_defects(tmp_path):
    with running_cluster(tmp_path, layout("mixed")) as cluster:
        for partition in ("max_mem_node", "max_mem_cpu"):
            allocate(cluster, f"-p{partition} --gpus=1 --mem-per-gpu=6000")
        assert with_verdict(audit(cluster, "--strict").expect(1), "fail") == ONLY_AS_KNOWN_DEFECTS


@on_releases("22.05")
def test_the_defects_that_need_several_jobs(tmp_path, release):
    """And no other release has them."""
    with running_cluster(tmp_path, layout("multi_type"), release) as cluster:
        first, _ = (allocate(cluster, "--gres=mps:20") for _ in range(2))
        cluster.slurm("scancel", first)
        eventually(lambda: first not in cluster.jobs())
        allocate(cluster, "-wn3 --gpus=1")

        shrinking, resumed = allocate(cluster, "-N2 -wn[1-2]"), allocate(cluster, "-wn1")
        cluster.slurm("scontrol", "suspend", resumed)
        other = allocate(cluster, "-wn1")
        cluster.slurm("scontrol", "resume", resumed)
        cluster.slurm("env", "-C", str(tmp_path), "scontrol", "update", f"JobId={shrinking}", "NumNodes=1")
        cluster.slurm("scancel", other)
        eventually(lambda: other not in cluster.jobs())
        done = audit(cluster).expect(0)
    of_this_release = "shared-gpu-freed-early" if release < "23" else "shrunk-job-leaves-cores-booked"
    assert {each.excused_by for each in done.run.audit.causes} == {"resumed-job-loses-its-booking", of_this_release}


@on_releases("22.05")
def test_a_requeued_job_that_moves_to_another_partition(tmp_path, release):
    with running_cluster(tmp_path, layout("mixed"), release) as cluster:
        job = cluster.occupy("-n2", "--gpus-per-task=1", "--mem=100", "-pdef_cpu", "-wn1")
        cluster.slurm("scontrol", "requeuehold", job)
        # Its end on the node would put its start off again, and the node refuses it in that same second.
        eventually(lambda: "JobState=PENDING" in cluster.slurm("scontrol", "show", "job", job))
        time.sleep(1.1)
        for change in (f"update job={job} Partition=gpu", f"release {job}", f"update job={job} StartTime=now"):
            cluster.slurm("scontrol", *change.split())
        eventually(lambda: job in cluster.jobs("-tR"))
        causes = {each.excused_by for each in audit(cluster).expect(0).run.audit.causes}
    assert causes == ({"requeued-job-gets-gpus-for-old-cpus"} if release == "22.05" else set())


def test_options_narrow_it_and_waivers_apply(tmp_path):
    # With several partitions and no default, a run would ask for --partition.
    with running_cluster(tmp_path, layout("mixed").replace("default = true", "")) as cluster:
        allocate(cluster, "-pgpu -wn1 --gpus=1 --mem=300")
        allocate(cluster, "-pdef_mem -wn2 --gpus=1")
        allocate(cluster, "-pdef_mem -wn3 --gpus=1")
        judged = audit(cluster, "--partition=def_mem", "--nodelist=n[1-2]").expect(0).run.audit
        assert (judged.running_jobs, judged.nodes) == (1, 2)
        assert "has none" in audit(cluster, "--since=1d").expect(4).output

        expires = datetime.date.today() + datetime.timedelta(days=1)
        waiver = f'[[waivers]]\nreason = "ticket 7"\nexpires = {expires}\nrule = "cluster.memory_adds_up"\n'
        (tmp_path / "site.toml").write_text(f"{cluster.grescheck('inventory').output}\n{waiver}")
        done = audit(cluster, "--site=site.toml", edit="s/AllocMem=300/AllocMem=301/").expect(0)
        assert with_verdict(done, "known") == {"cluster.memory_adds_up"}
        assert "test_nodes" in with_verdict(done, "pass")

        # Tonight's jobs are other ones, which is no change of the cluster.
        (tmp_path / "out").rename(tmp_path / "earlier")
        end_all(cluster)
        allocate(cluster, "-pgpu --gres=gpu:1")
        audit(cluster, "--site=site.toml", "--baseline", "earlier").expect(0)


@pytest.mark.skipif(not IS_ROOT, reason="only root's daemons serve another user")
def test_hidden_jobs_are_no_leak_and_no_pass(cluster):
    cluster.restart_with("PrivateData=jobs\nPartitionName=closed Nodes=ALL AllowGroups=root")
    job = allocate(cluster, "--gpus=2 --mem=500")
    done = by_an_ordinary_user(cluster, "audit", "--out=out", env=through(cluster)).expect(10)
    assert (done.run.audit.causes, with_verdict(done, "inconclusive")) == ((), set())
    assert all(words in done.output for words in ("PrivateData", "no job was judged"))
    assert "PrivateData" in by_an_ordinary_user(cluster, "explain", job).expect(10).output
