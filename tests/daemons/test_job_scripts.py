"""`check` on scripts as users write them: on a running cluster, on its twin, and in a sandbox with other names."""

import re

import pytest
from support import ELSEWHERE, grescheck, job_submit, running_cluster

from grescheck.model.batchscript import read_header
from grescheck.model.release import Release

SITE = ELSEWHERE.replace('"gpu:h200:3"', '"gpu:h200:3"\nfeatures = "ib"') + (
    'max_minutes = 600\n[[partitions]]\nname = "short"\nmax_minutes = 30\n'
)
pytestmark = pytest.mark.xdist_group("job scripts")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("site"), SITE, "24.11") as running:
        running.occupy("--gpus=l40s:1")
        yield running


def script(folder, lines):
    text = "\n".join(["#!/bin/bash", *(f"#SBATCH {line}" if line[0] == "-" else line for line in lines), ""])
    (folder / "job.sh").write_bytes(text.encode("latin-1"))
    return "job.sh"


@pytest.mark.parametrize(
    ("lines", "code", "says"),
    [
        (["--gpus=1 --time=04:00:00 --time-min=01:00:00"], 0, "it ran"),
        (["--gpus=1 -p short --time=31"], 0, "outcome: .*PartitionTimeLimit"),
        (["--gpus=1", "--cpu-bind=cores"], 4, "job.sh: line 3: sbatch refuses .* an option of srun"),
        (["--hint=nomultithreads", "--gpus=1"], 4, "job.sh: line 2: sbatch refuses --hint"),
        (["--mem=1G", "--mem-per-gpu=1G", "--gpus=1"], 4, "line 3: .*mutually exclusive"),
        (["--gpus=1", "--exclude=nobody"], 4, "line 3: Slurm refuses its --exclude"),
        (["--gpus=1", "--partition=elsewhere"], 4, "line 3: Slurm refuses its --partition"),
        (["--gpus=1", "--array=1-5000"], 4, "line 3: Slurm refuses its --array"),
        (["--gpus=$N"], 4, "line 2: .*no count of GPUs"),
        (["--gpus=1 --container-image=x"], 4, "line 2: sbatch refuses --container-image"),
        (["--job=demo --gpus=1 \\", "# größe", "#SLURM -c2"], 0, "asked: +sbatch --gpus=1 --cpus-per-task=2"),
        (["--gpus-per-node=1 -N1", "#PBS -l nodes=2:ppn=2"], 0, "asked: +sbatch --nodes=2 --ntasks=4"),
        (["--ignore-pbs -G1", "#PBS -l nodes=2"], 0, "asked: +sbatch --gpus=1"),
        (["-N3 -C ib --gres=gpu:1"], 0, r"why: +it needs 3 nodes, and partition accel has 2 for it \(gpu-a\[07-08\]\)"),
        (["-N1 -n3 --gres=gpu:3 --ntasks-per-socket=1"], 0, "why: +it needs 3 sockets"),
        (
            ["-N1 -n2 -C ib --gpus-per-task=1 --gpu-bind=map_gpu:5,4"],
            0,
            "(?s)slurm: .*Bind request.*0 and 1 share GPU 0",
        ),
        (["-C ib --gpus=2 --ntasks-per-gpu=1", "srun -n1 a"], 0, "(?s)runs as 2.*see the srun on line 3"),
        (["-G1", "srun --gpus=2 a", "srun -n $N a"], 0, "(?s)needs 2 GPUs, and the job has 1.*line 4: .*variables"),
        (["-G1", "srun --hint=none a"], 4, "job.sh: line 3: srun fails"),
    ],
)
def test_a_script_on_a_cluster_in_use(cluster, lines, code, says):
    done = cluster.grescheck("check", script(cluster.folder, lines)).expect(code)
    assert re.search(says, done.output), done.output
    assert list(cluster.jobs("-t", "R,PD").values()) == ["theirs"]


def test_a_probe_never_starts_with_the_scripts_time_limit(cluster):
    lines = ["-G1 --time=9:00:00 --comment=long", f"touch {cluster.folder}/ran", f"srun touch {cluster.folder}/ran"]
    cluster.grescheck("check", script(cluster.folder, lines)).expect(0)
    assert "long 5:00" in cluster.slurm("squeue", "-h", "-t", "all", "-o", "%k %l")
    assert not (cluster.folder / "ran").exists()


def test_our_command_line_wins(cluster):
    name = script(cluster.folder, ["-G1 --partition=elsewhere"])
    assert "in partition short" in cluster.grescheck("check", "--partition=short", name).expect(0).output


def test_a_job_id_points_to_explain(cluster):
    assert "grescheck explain 12" in cluster.grescheck("check", "--", "--jobid=12").expect(4).output


@pytest.mark.parametrize(
    "line", ["-J a#b", "-J a\\#b \\", "-J 'a \"b\"'c", '-J "a\\"b"', "-J a\\ b", "-J a '' -J b", "-J \\a\\\\b"]
)
def test_a_directive_is_split_as_sbatch_splits_it(cluster, line):
    text = f"#!/bin/sh\n#SBATCH {line}\n"
    said = cluster.client.run("sbatch", "--test-only", "--verbose", input=text).stderr
    [words] = read_header(text, Release(24, 11)).components
    assert re.findall(r"job-name +: (.*)", said) == [words[-1].text]


def test_a_sandbox_replaces_names_and_a_twin_does_not(tmp_path):
    name = script(tmp_path, ["-G1 -p theirs -A lab", "--reservation=course", "-C 80G"])
    output = grescheck("check", name, cwd=tmp_path).expect(0).output
    for missing in ("partition theirs, so gpu takes", "account lab", "reservation course", "feature 80G"):
        assert f"the sandbox has no {missing}" in output
    (tmp_path / "site.toml").write_text(SITE)
    assert "line 2: " in grescheck("check", "--layout=site.toml", name, cwd=tmp_path).expect(4).output


def test_a_plugin_may_choose_the_partition_but_not_drop_a_constraint(tmp_path):
    routing = job_submit('if job.partition == nil then job.partition = "short" end\njob.features = ""')
    with running_cluster(tmp_path, SITE, job_submit=routing) as cluster:
        assert "in partition short" in cluster.grescheck("check", script(tmp_path, ["-G1"])).expect(0).output
        # The plugin also drops the constraint, so the job lands on a node without the feature.
        cluster.occupy("-N2", "--nodelist=gpu-a[07-08]", "--exclusive")
        output = cluster.grescheck("check", script(tmp_path, ["-G1 -C ib"])).expect(1).output
        assert "only nodes that meet --constraint=ib" in output


@pytest.mark.exhaustive
def test_a_script_with_an_account_is_not_told_to_give_one(tmp_path):
    demanding = job_submit('if job.account == nil then slurm.log_user("give an account") return slurm.ERROR end')
    with running_cluster(tmp_path, SITE, job_submit=demanding) as cluster:
        output = cluster.grescheck("check", script(tmp_path, ["-A lab --gres=gpu:9"])).expect(0).output
        assert "give an account" not in output


def test_a_request_of_the_site_file_keeps_its_time(cluster):
    (cluster.folder / "site.toml").write_text(
        SITE + '[[requests]]\nname = "flexible"\noptions = "-G1 --time=4:00:00 --time-min=1:00:00"\n'
        '[[requests]]\nname = "too_long"\noptions = "-G1 --time=11:00:00"\n'
    )
    done = cluster.grescheck("run", "--site=site.toml", "-k", "typical and sbatch").expect(1)
    verdicts = done.verdicts()
    assert [verdicts[f"test_typical_request[sbatch-{name}]"] for name in ("flexible", "too_long")] == ["pass", "fail"]
