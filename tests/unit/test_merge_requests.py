"""Changes to a cluster of hundreds of nodes, as a rehearsal sees them. No daemon runs."""

import pytest
from configurations import written

from grescheck.commands.two_sides import partitions_for_checks
from grescheck.errors import NoEvidence
from grescheck.model import hostlist
from grescheck.model.options import parse_components
from grescheck.results.granted import Granted
from grescheck.results.rehearsal import compare_scripts
from grescheck.results.script_result import Component, Fate, ScriptResult, Side, changes
from grescheck.sandbox.conf.changes import differences
from grescheck.sandbox.layouts import load_layout, settings_of, whole_site
from grescheck.sandbox.room import MOST_FURTHER_NODES, Room, sharing_twins
from grescheck.workflows.script_files import Script, Scripts

GPUS = "CPUs=32 RealMemory=256000 Gres=gpu:a100:4"
CONF = f"""JobSubmitPlugins=lua
TaskProlog=/etc/slurm/task.sh
NodeName=c[1-100] CPUs=32 RealMemory=128000
NodeName=g[1-100] {GPUS}
PartitionName=cpu Nodes=c[1-100] Default=YES
PartitionName=gpu Nodes=g[1-100] MaxTime=60
PartitionName=short Nodes=g[1-100] MaxNodes=8
"""
FILES = {
    "slurm_conf": CONF,
    "gres_conf": "AutoDetect=nvml",
    "cgroup_conf": "ConstrainDevices=yes",
    "job_submit_lua": "function slurm_job_submit(job_desc)\n  return slurm.SUCCESS\nend",
    "task_sh": "#!/bin/sh\necho export A=1",
}


def site(folder, old="", new=""):
    assert any(old in text for text in FILES.values())
    return written(folder, **{name: text.replace(old, new) for name, text in FILES.items()})


def changed(folder, old, new):
    return differences(settings_of(site(folder / "old")), settings_of(site(folder / "new", old, new)))


def further_nodes(folder, options):
    room = Room(whole_site(site(folder)), load_layout(str(folder)).left_out_nodes)
    return room.further_nodes(parse_components(options.split())[0])


@pytest.mark.parametrize(
    ("options", "nodes"),
    [
        ("-p gpu -N3 -G12", ""),
        ("-p gpu -N8 --gres=gpu:4", "g[4-8]"),
        ("-p gpu -N2-6", "g[4-6]"),
        ("--gpus=20", "g[4-5]"),
        ("-p gpu -n16 --gpus-per-task=1", "g4"),
        ("-p cpu -n20 -c8", "c[4-5]"),
        ("-p cpu -n10 --mem-per-cpu=64000", "c[4-5]"),
        ("-p gpu -w g50", "g50"),
        ("-p gpu -x g[1-10]", "g11"),
        ("-p gpu -N2 : -p gpu -N3", "g[4-5]"),
        ("-p gpu -N101", ""),
        ("-p short -N40", ""),
    ],
)
def test_a_twin_grows_by_the_nodes_that_a_job_needs(options, nodes, tmp_path):
    further = further_nodes(tmp_path, options)
    assert hostlist.fold(further) == nodes
    assert load_layout(str(tmp_path), also=further).nodes_by_name.keys() == {
        *hostlist.expand("c[1-3],g[1-3]"),
        *further,
    }


def test_a_job_that_only_the_site_can_hold_gives_no_evidence(tmp_path):
    with pytest.raises(NoEvidence, match="it needs 40 nodes"):
        further_nodes(tmp_path, "-p gpu -N40")


@pytest.mark.parametrize("may_differ", [True, False])
def test_such_a_job_leaves_a_rehearsal_open_unless_nothing_differs(may_differ, tmp_path):
    side = Side(whole_site(site(tmp_path)), set(), {"big": ScriptResult(fate=Fate.NOT_TRIED)})
    found = compare_scripts(Scripts([Script("big", "")]), side, side, may_differ)
    assert (found.unchanged, found.no_evidence) == ([], ["big"] * may_differ)


def test_large_jobs_share_twins_of_a_bounded_size():
    further = {ranges: hostlist.members(ranges) for ranges in ("a[1-5]", f"a[1-{MOST_FURTHER_NODES}]", "b1")}
    assert [len(users) for _, users in sharing_twins(further)] == [2, 1]


def test_the_order_of_the_lines_does_not_choose_the_nodes(tmp_path):
    tidied = site(tmp_path, f"NodeName=g[1-100] {GPUS}", f"NodeName=g[10-100] {GPUS}\nNodeName=g[1-9] {GPUS}")
    assert hostlist.fold(load_layout(tidied).nodes_by_name) == "c[1-3],g[1-3]"


@pytest.mark.parametrize(
    ("old", "new", "node", "expected"),
    [
        (f"g[1-100] {GPUS}", f"g[1-50] {GPUS} Weight=9\nNodeName=g[51-100] {GPUS}", "g51", ["it moves from g1 to g51"]),
        ("g[1-100]", "gpu[1-100]", "gpu1", []),
    ],
)
def test_a_weight_moves_a_job_and_a_new_name_does_not(old, new, node, expected, tmp_path):
    folders = site(tmp_path / "old"), site(tmp_path / "new", old, new)
    sides = [Side(whole_site(each), set(load_layout(each).nodes_by_name), {}) for each in folders]
    parts = (Component(granted=Granted(), time_limit="", gpus_by_node={name: (0,)}) for name in ("g1", node))
    was, now = (ScriptResult(fate=Fate.RUNS, components=(part,)) for part in parts)
    assert [what for what, _ in changes(was, now, *sides)] == expected


@pytest.mark.parametrize(
    ("old", "new", "is_unseen"),
    [
        ("MaxTime=60", "MaxTime=60 AllowAccounts=physics", True),
        ("MaxTime=60", "MaxTime=60 QOS=small", True),
        ("=nvml", "=off", True),
        ("Devices=yes", "Devices=no", True),
        ("A=1", "CUDA_VISIBLE_DEVICES=0", True),
        ("Plugins=lua", "Plugins=lua,ours", True),
        ("  return", "if job_desc.array_inx then job_desc.time_limit = 9 end return", True),
        ("  return", 'slurm.log_info("%s", job_desc.name) return', False),
        ("  return", "job_desc.time_limit = 9 return", False),
        ("JobSubmit", "TopologyPlugin=topology/tree\nJobSubmit", True),
        ("MaxTime=60", "MaxTime=30", False),
        ("MaxTime=60", "MaxTime=60\nPartitionName=new Nodes=g1 AllowGroups=staff", False),
        ("g[1-100]", "g[1-101]", False),
    ],
)
def test_a_change_that_no_twin_shows_is_told_apart(old, new, is_unseen, tmp_path):
    found = changed(tmp_path, old, new)
    assert found
    assert any(each.is_beyond_a_twin(enforces=False) for each in found) == is_unseen


def test_a_deleted_plugin_is_no_change_that_a_twin_shows(tmp_path):
    old, new = site(tmp_path / "old"), site(tmp_path / "new")
    (tmp_path / "new/job_submit.lua").unlink()
    [found] = differences(settings_of(old), settings_of(new))
    assert (found.name, found.is_beyond_a_twin(enforces=False)) == ("job_submit.lua", True)


def test_a_further_node_differs_alone(tmp_path):
    found = {each.name: (each.old, each.new) for each in changed(tmp_path, "g[1-100]", "g[1-101]")}
    assert found["nodes g101: Gres"] == ("", "gpu:a100:4")
    assert {name.partition(":")[0] for name in found} == {
        *("nodes g101", "gres.conf for g101", "partition gpu", "partition short")
    }


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("MaxTime=60", "MaxTime=30", ["gpu", "gpu"]),
        ("MaxTime=60", "State=DOWN", ["short", "short"]),
        ("PartitionName=", "PartitionName=x", ["gpu", "xgpu"]),
    ],
)
def test_the_checks_get_a_partition_on_each_side(old, new, expected, tmp_path):
    layouts = [load_layout(site(tmp_path / "old")), load_layout(site(tmp_path / "new", old, new))]
    assert partitions_for_checks(layouts) == expected
