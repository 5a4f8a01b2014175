"""`rehearse` and `upgrade --scripts`, on a site's own files."""

import json
import re

import pytest
from support import grescheck, job_submit

CONF = """
ClusterName=lab
SlurmctldHost=head
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
GresTypes=gpu
DefMemPerCPU=200
NodeName=g[1-2] Sockets=2 CoresPerSocket=8 RealMemory=64000 Gres=gpu:4
PartitionName=gpu Nodes=ALL Default=YES MaxTime=8:00:00 DefaultTime=30
PartitionName=debug Nodes=g2
"""
SCRIPTS = {
    "one.sh": "#SBATCH -G1 -J one\ntrain",
    "team/<b>same*.sh": "#SBATCH --gpus=1 -J other\nsrun train",
    "own_cpus.sh": "#SBATCH -n2 -G2 -c4 -t 10\nsrun train\nsrun -n $N test",
    "long.sh": "#SBATCH -G1 -c1 -t 6:00:00",
    "debug.sh": "#SBATCH -G1 -c1\n#SBATCH -p debug",
    "never.sh": "#SBATCH --gres=gpu:9",
    "typo.sh": "#SBATCH --gpsu=1",
}
FEW = ("-k", "three_on_two_nodes and mem_per_gpu and srun", "--out=out")


@pytest.fixture
def site(tmp_path):
    for name, lines in SCRIPTS.items():
        (tmp_path / "jobs" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "jobs" / name).write_text(f"#!/bin/bash\n{lines}\n")
    (tmp_path / "jobs/lost.sh").symlink_to("nowhere")
    configure(tmp_path / "old", CONF)
    return tmp_path


def configure(folder, conf, **files):
    folder.mkdir()
    for name, text in {"slurm.conf": conf, "gres.conf": "Name=gpu File=/dev/nvidia[0-3]", **files}.items():
        (folder / name).write_text(text)


def rehearse(site, *arguments):
    return grescheck("rehearse", "old", "new", "--slurm=24.11", *FEW, *arguments, cwd=site)


def groups(done, kind):
    found = json.loads((done.out / "comparison.json").read_text())["scripts"][kind]
    return {each["what"]: sorted(entry["path"].removeprefix("jobs/") for entry in each["scripts"]) for each in found}


def test_the_scripts_are_grouped_by_what_changes(site):
    changed = CONF.replace("8:00:00", "4:00:00 DefCpuPerGPU=4").replace("PartitionName=debug", "#")
    configure(site / "new", changed)
    done = rehearse(site, "--scripts", "jobs").expect(1)
    found = groups(done, "changed")
    assert found.pop("1 CPU and 200M become 4 CPUs and 800M") == ["one.sh", "team/<b>same*.sh"]
    assert found.pop("ran before, and now pends (PartitionTimeLimit)") == ["long.sh"]
    assert [(what.partition(" (")[0], paths) for what, paths in found.items()] == [
        ("ran before, and now is refused", ["debug.sh"])
    ]
    assert groups(done, "not_judged") == {
        "cannot be read": ["lost.sh"],
        "runs on neither side": ["never.sh", "typo.sh"],
    }
    assert groups(done, "unjudged_lines") == {"its options have variables": ["own_cpus.sh"]}
    order = ("2 scripts: 1 CPU and 200M become", "== checks ==", "DefCpuPerGPU: not set -> 4", "never.sh")
    assert sorted(order, key=done.output.index) == list(order)
    assert "<b>" not in (done.out / "comparison.html").read_text()
    assert "\\<b\\>same\\*.sh" in (done.out / "comparison.md").read_text()


def test_a_change_that_no_job_notices_exits_0(site):
    configure(site / "new", f"# tidied\n{CONF}SlurmctldDebug=verbose\n")
    done = rehearse(site, "--scripts", "jobs", "--format=markdown").expect(0)
    assert "Scripts: 0 changed, 5 unchanged, 3 not judged." in done.output


def test_a_plugin_that_breaks_a_promise_is_a_regression(site):
    halve = 'if job.mem_per_tres then job.mem_per_tres = "gres/gpu:61" end'
    configure(site / "new", f"{CONF}JobSubmitPlugins=lua\n", **{"job_submit.lua": job_submit(halve)})
    assert "1 regression" in rehearse(site).expect(1).output


def test_a_plugin_that_refuses_or_moves_jobs_changes_scripts(site):
    body = 'if job.time_limit == 360 then slurm.log_user("no") return slurm.ERROR end\n'
    body += 'if job.time_limit == 10 then job.partition = "debug" end'
    configure(site / "new", f"{CONF}JobSubmitPlugins=lua\n", **{"job_submit.lua": job_submit(body)})
    found = groups(rehearse(site, "--scripts", "jobs").expect(1), "changed")
    assert found["partition gpu becomes partition debug"] == found["it moves from g1 to g2"] == ["own_cpus.sh"]
    assert [paths for what, paths in found.items() if "refused" in what] == [["long.sh"]]


def test_an_upgrade_shows_the_cpus_of_a_step(site):
    arguments = ("--from=22.05", "--to=24.11", "--layout=old", "--scripts", "jobs/own_cpus.sh", "jobs/one.sh")
    done = grescheck("upgrade", *arguments, *FEW, cwd=site).expect(1)
    assert groups(done, "changed") == {"in an srun, 1 CPU for each task becomes 4 CPUs for each task": ["own_cpus.sh"]}


@pytest.mark.parametrize(
    ("arguments", "says"),
    [(["--scripts", "nowhere"], "nowhere: No such file"), (["--scripts", "old"], "no file there")],
)
def test_no_script_at_all_is_an_error(site, arguments, says):
    configure(site / "new", CONF)
    assert says in rehearse(site, *arguments).expect(4).output


@pytest.mark.exhaustive
def test_check_grows_a_twin_and_takes_the_requests_own_partition(site):
    configure(site / "wide", CONF.replace("g[1-2]", "g[1-200]").replace(" Default=YES", ""))
    request = ("-p", "gpu", "-N5", "--gres=gpu:1", "--exclude=g[2,90]")
    output = grescheck("check", "--layout=wide", "--slurm=24.11", "--", *request, cwd=site).expect(0).output
    assert re.findall(r"(?m)^  (g\d+): ", output) == ["g1", "g3", "g4", "g5", "g6"]


def test_a_folder_is_not_taken_for_the_shipped_layout_of_its_name(site):
    configure(site / "mixed", CONF)
    assert "write ./mixed" in grescheck("rehearse", "old", "mixed", cwd=site).expect(4).output


@pytest.mark.exhaustive
def test_a_job_that_needs_more_nodes_than_a_shrunk_twin_has(site):
    large = CONF.replace("g[1-2]", "g[1-200]")
    configure(site / "wide", large)
    configure(site / "new", large.replace("DefaultTime=30", "DefaultTime=30 MaxNodes=4"))
    (site / "wide.sh").write_text("#!/bin/sh\n#SBATCH -N5 --gres=gpu:1\n")
    done = grescheck("rehearse", "wide", "new", "--slurm=24.11", *FEW, "--scripts", "wide.sh", cwd=site).expect(1)
    assert groups(done, "changed") == {"ran before, and now pends (PartitionNodeLimit)": ["wide.sh"]}


@pytest.mark.exhaustive
def test_draining_the_only_node_of_a_partition_changes_its_scripts(site):
    configure(site / "new", f"{CONF}DownNodes=g2 State=DRAIN\n")
    done = rehearse(site, "--scripts", "jobs/debug.sh", "jobs/one.sh").expect(1)
    [(what, paths)] = groups(done, "changed").items()
    assert (what.partition(" (")[0], paths) == ("ran before, and now pends", ["debug.sh"])


@pytest.mark.exhaustive
def test_a_change_that_no_twin_shows_is_no_pass(site):
    configure(site / "new", CONF.replace("DefaultTime=30", "DefaultTime=30 AllowGroups=staff"))
    done = rehearse(site, "--scripts", "jobs/one.sh").expect(10)
    assert json.loads((done.out / "comparison.json").read_text())["not_rehearsed"] == ["partition gpu: AllowGroups"]
