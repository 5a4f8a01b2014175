"""Reading a site's own files, without a daemon."""

import os
import re
import shutil
import time
from pathlib import Path

import pytest
from configurations import FOLDER, SMALLEST, written
from support import ELSEWHERE, ROOT

from grescheck.errors import UsageError
from grescheck.model.matrix import parse_matrix
from grescheck.model.release import Release
from grescheck.model.site import parse_site
from grescheck.rules import inventory
from grescheck.sandbox import left_out
from grescheck.sandbox.conf import keys
from grescheck.sandbox.layouts import load_layout, refusals, settings_of
from grescheck.slurm.discovery import parse_config

CAMPUS = FOLDER / "campus"
NODE = "NodeName=n1 Sockets=2 CoresPerSocket=4 Gres=gpu:2"


def gres_lines(layout):
    return list(layout.own.gres_lines(Path("/d")))


def notes(layout):
    return "\n".join(layout.not_mirrored)


def difference(old, new):
    old, new = settings_of(str(old)), settings_of(str(new))
    return {key: (old.get(key), new.get(key)) for key in {**old, **new} if old.get(key) != new.get(key)}


def edited(folder, change, pattern="*.conf"):
    site = shutil.copytree(CAMPUS, folder / "site")
    for file in site.rglob(pattern):
        text = change(file.read_text())
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
    return site


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: b"# r\xe9seau\n" + text.encode(),
        lambda text: re.sub(r"(?m)(^| )(\w+=|Include)", lambda key: key[0].upper(), text),
        lambda text: re.sub(r"(?m)(^| )(\w+)=", r"\1\t\2 = ", text),
        lambda text: re.sub(r" (\w+=)", r" \\  # goes on\n \1", text),
        lambda text: re.sub(r"(?m)(^| )(\w+)=([^\s\"]+)", r'\1\2="\3"', text).rstrip(),
        lambda text: text.replace("Features=", "Feature=").replace("File=/", "Files=/").replace("Links=", "Link="),
    ],
)
def test_files_as_people_save_them_give_the_same_twin(change, tmp_path):
    site = edited(tmp_path, change)
    clean, other = load_layout(str(CAMPUS)), load_layout(str(site / "slurm.conf"))
    for part in ("general", "nodes", "partitions", "gres"):
        assert getattr(other.own, part) == getattr(clean.own, part)
    assert difference(CAMPUS, site) == {}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("MaxTime=2-0", "MaxTime=48:00:00"),
        ("Default=YES", "default=yes state=up OverSubscribe=no MaxNodes=INFINITE LLN=0"),
        ("Nodes=big_memory", "Nodes=g2,g1"),
        ("80G,nvlink", "nvlink,80G"),
        ("Sockets=2", "SocketsPerBoard=2 CPUs=16"),
        ("CR_Core_Memory", "cr_core_memory"),
        ("default_gbytes,defer", "defer,default_gbytes"),
        ("[0-1] Cores=8-15", "0 Cores=8-11,12-15\nNodeName=g3,g4 Name=gpu Type=v100 File=/dev/nvidia1 Cores=8-15"),
        ("CPU=2.0", "cpu=2"),
        ("demo_minutes = 7", "demo_minutes=7 --[[ a\nweek ]]"),
    ],
)
def test_another_spelling_is_no_difference(old, new, tmp_path):
    assert any(old in file.read_text() for file in CAMPUS.rglob("*.*"))
    assert difference(CAMPUS, edited(tmp_path, lambda text: text.replace(old, new), "*.*")) == {}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("Licenses", "DefCpuPerGPU=4\nLicenses", {"DefCpuPerGPU": (None, "4")}),
        ("Licenses", "Prolog=/a/B\nLicenses", {"Prolog": (None, "/a/B")}),
        ("LLN=YES", "LLN=YES MaxTime=90", {"partition spread: MaxTime": ("2-00:00:00", "01:30:00")}),
        ("Features=32G", "Features=32g", {"nodes g[3-4]: Features": ("32G", "32g")}),
        (
            "Cores=0-7",
            "Cores=0-3",
            {"gres.conf for g[3-4]: gpu /dev/nvidia[2-3]": ("Cores=0-7 Type=v100", "Cores=0-3 Type=v100")},
        ),
        ("g[2,4],m1", "g[2,4]", {"topology.conf: right Nodes": ("g[2,4],m1", "g[2,4]")}),
    ],
)
def test_a_change_is_one_difference(old, new, expected, tmp_path):
    assert difference(CAMPUS, edited(tmp_path, lambda text: text.replace(old, new))) == expected


def test_a_change_to_a_module_of_the_script_is_a_difference(tmp_path):
    assert list(difference(CAMPUS, edited(tmp_path, lambda text: text.replace("7", "8"), "*.lua"))) == [
        "lua/limits.lua"
    ]


def test_a_site_file_is_described_in_the_same_words(tmp_path):
    (tmp_path / "site.toml").write_text(ELSEWHERE)
    text = """ClusterName=elsewhere\nGresTypes=gpu\nSelectType=select/cons_tres\nSelectTypeParameters=CR_Core_Memory
        DefMemPerCPU=300\nNodeName=gpu-a[07-08] CPUs=12 CoresPerSocket=6 RealMemory=30000 Gres=gpu:h200:3
        NodeName=big1 CoresPerSocket=16 RealMemory=40960 Gres=gpu:l40s:2\nPartitionName=accel Nodes=ALL Default=YES"""
    assert difference(tmp_path / "site.toml", written(tmp_path, text)) == {"DefMemPerCPU": ("200", "300")}


@pytest.mark.parametrize(
    "line",
    [
        "AccountingStoragePass={}",
        "JobCompLoc=http://user:{}@search:9200",
        "AuthAltParameters=jwt_key={}",
        'MailProg="/bin/notify --token={}"',
        "StoragePass={}",
        "NodeName=n2 NoSuchKey={}",
    ],
)
def test_a_secret_is_hidden_but_its_change_is_not(line, tmp_path):
    old, new = (written(tmp_path / word, SMALLEST + line.format(word * 2)) for word in ("abc", "xyz"))
    assert len(difference(old, new)) == 1
    assert (
        "abcabc" not in f"{settings_of(old)} {load_layout(old).not_mirrored} {refusals(load_layout(old), keys.NEWEST)}"
    )


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"slurm_conf": "AuthInfo=a hunter2"}, "slurm.conf line 1: expected Key=Value after AuthInfo"),
        ({"slurm_conf": "\nNodeName=n1 \\\n CPUs=2 \\\n RealMemory=64G"}, "line 4: RealMemory: .* whole number of MiB"),
        ({"slurm_conf": "NodeName=n1\xa0CPUs=2"}, "line 1: .* no-break space"),
        ({"slurm_conf": "ClusterName={{ name }}"}, "line 1: .* template"),
        ({"slurm_conf": "DefMemPerCPU=1 Prolog=/hunter2"}, "line 1: DefMemPerCPU: .* a line of its own"),
        ({"slurm_conf": SMALLEST + 'Licenses=a"Prolog=/hunter2'}, "line 6: Licenses: a twin takes only"),
        ({"slurm_conf": SMALLEST + "Licenses=a\\\\\nProlog=/hunter2"}, "line 6: Licenses: a twin takes only"),
        ({"slurm_conf": SMALLEST + 'PartitionName="p RootOnly=YES"'}, "a sandbox cannot have a partition"),
        ({"slurm_conf": SMALLEST + 'NodeName="n2;reboot"'}, "line 6: NodeName: .* not a list of nodes"),
        ({"slurm_conf": SMALLEST + "NodeName=n[1-2]"}, "line 6: NodeName: n1 is also on slurm.conf line 4"),
        ({"slurm_conf": SMALLEST + "PartitionName=p Nodes=n[1-3]"}, r"line 6: Nodes: no NodeName .* n\[2-3\]"),
        ({"slurm_conf": SMALLEST + "NodeName=m[1-999999999]"}, "line 6: NodeName: more than the limit"),
        ({"slurm_conf": SMALLEST + "NodeName=m Sockets=9999 CoresPerSocket=9999"}, "line 6: .* limit"),
        ({"slurm_conf": "PartitionName=p"}, "has no NodeName line"),
        ({"slurm_conf": NODE}, "has no PartitionName line"),
        ({"slurm_conf": "Include conf.d/*.conf"}, r"line 1: Include: Slurm does not expand \*"),
        ({"slurm_conf": "Include a.conf", "a_conf": "\ninclude /etc/slurm/slurm.conf"}, "a.conf line 2: .* itself"),
        ({"slurm_conf": "Include /no/such.conf"}, "line 1: Include: there is no file /no/such.conf"),
        ({"slurm_conf": "Include /dev/zero"}, "there is no file /dev/zero"),
        ({"slurm_conf": "Include %c.conf"}, "%c needs a ClusterName"),
        ({"slurm_conf": "Include a.conf\n" * 99, "a_conf": "Include b.conf\n" * 99, "b_conf": ""}, "limit of 2,000"),
        ({"gres_conf": "Name=gpu File=/dev/nvidia[0-99999]"}, "gres.conf line 1: File: more than the limit"),
        ({"gres_conf": "Name=gpu File=/dev/nvidia[0-1] Cores=all"}, "gres.conf line 1: Cores: "),
        ({"topology_yaml": "- &a [1]\n- *a"}, "topology.yaml: .* alias"),
        ({"topology_yaml": "- a: [\n"}, "topology.yaml line 2: this is not YAML"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_line(files, message, tmp_path):
    with pytest.raises(UsageError, match=message) as caught:
        load_layout(written(tmp_path, **files))
    assert str(caught.value).startswith(f"{tmp_path}: ")
    assert "hunter2" not in str(caught.value)


def test_a_pipe_in_place_of_a_file_is_refused(tmp_path):
    os.mkfifo(tmp_path / "gres.conf")
    with pytest.raises(UsageError, match="not a plain file"):
        load_layout(written(tmp_path))


def test_a_value_with_a_space_stays_one_value(tmp_path):
    layout = load_layout(written(tmp_path, SMALLEST + 'PartitionName=p TRESBillingWeights="CPU=1 RootOnly=YES"'))
    assert (
        layout.own.partition_lines(keys.NEWEST)[1] == 'PartitionName=p TRESBillingWeights="CPU=1 RootOnly=YES" Nodes=""'
    )


def test_an_include_is_taken_from_the_checkout_and_not_from_the_installed_files(tmp_path):
    written(tmp_path / "etc", conf__big_conf="DefCpuPerGPU=1")
    written(tmp_path / "generated", SMALLEST, more_conf="DefMemPerGPU=5")
    (tmp_path / "generated/slurm.conf").unlink()
    includes = f"ClusterName=BIG\nInclude {tmp_path}/etc/conf/%c.conf\nInclude {tmp_path}/generated/more.conf\n"
    site = written(
        tmp_path / "checkout", includes + SMALLEST, conf__big_conf="DefCpuPerGPU=2", more_conf="DefMemPerGPU=6"
    )
    layout = load_layout(site)
    assert (layout.settings.def_cpu_per_gpu, layout.settings.def_mem_per_gpu) == (2, 5)
    assert "more.conf, which was read from this machine" in notes(layout)


@pytest.mark.parametrize(
    ("line", "release", "expected"),
    [
        ("DefCpusPerGPU=2", "22.05", "it has no key DefCpusPerGPU; did you mean DefCpuPerGPU?"),
        ("PartitionName=p MaxCPUsPerSocket=2", "22.05", "MaxCPUsPerSocket came with 23.02"),
        ("PartitionName=p MaxCPUsPerSocket=2", "23.02", None),
        ("AccountingStoreJobComment=YES", "22.05", "AccountingStoreJobComment was removed in 21.08"),
        ("SelectType=select/cons_res", "24.11", "select/cons_res was removed in 23.11; the twin has select/cons_tres"),
        ("SelectType=select/cons_res", "22.05", None),
        ("FastSchedule=2", "20.11", "FastSchedule has been removed"),
        ("FastSchedule=1", "26.05", None),
        ("OfTheFuture=1", "30.05", None),
    ],
)
def test_a_key_that_a_release_refuses_is_an_answer(line, release, expected, tmp_path):
    said = refusals(load_layout(written(tmp_path, SMALLEST + line)), Release.parse(release))
    assert said == ([f"Slurm {release} would not start with slurm.conf line 6: {expected}"] if expected else [])


def test_every_key_is_given_to_slurm_or_listed(tmp_path):
    lines = [f"{key.name}=1" for key in keys.GENERAL.values() if key.name not in keys.DROPPED_WORDS]
    layout = load_layout(written(tmp_path, "\n".join([*lines, SMALLEST])))
    listed = {name for note in layout.not_mirrored for name in note.partition(": ")[0].split(", ")}
    assert listed.isdisjoint(layout.own.general)
    assert {line.partition("=")[0] for line in lines} - listed - set(layout.own.general) == {"ClusterName"}
    assert len(layout.not_mirrored) <= 12


@pytest.mark.parametrize(
    ("gres_conf", "listed", "expected", "note"),
    [
        ("", "", ["File=/d/nvidia0", "File=/d/nvidia1"], "no line here fits"),
        ("Name=gpu File=/dev/dri/renderD[128-129]", "", ["File=/d/dri_renderD128,/d/dri_renderD129"], ""),
        (
            "AutoDetect=rsmi",
            "",
            ["File=/d/nvidia0 Flags=amd_gpu_env", "File=/d/nvidia1 Flags=amd_gpu_env"],
            "it assumes",
        ),
        (
            "NodeName=n1 AutoDetect=nrt\nAutoDetect=off",
            "gpu:2(S:0-1)",
            ["File=/d/nvidia0 Cores=0-3", "File=/d/nvidia1 Cores=4-7"],
            "sockets are from inventory.toml",
        ),
        ("AutoDetect=nrt", "gpu:4(S:0-1)", ["File=/d/nvidia0", "File=/d/nvidia1"], "it assumes"),
    ],
)
def test_what_gres_conf_does_not_say_is_assumed_and_listed(gres_conf, listed, expected, note, tmp_path):
    nodes = f'[[nodes]]\nname = "n1"\nsockets = 2\ncores_per_socket = 4\nmemory = 1\ngres = "{listed}"\n'
    layout = load_layout(written(tmp_path, gres_conf=gres_conf, inventory_toml=f'{nodes}[[partitions]]\nname = "gpu"'))
    assert gres_lines(layout) == [f"NodeName=n1 Name=gpu {each}" for each in expected]
    assert note in notes(layout) if note else not layout.not_mirrored


@pytest.mark.parametrize(
    ("gres_conf", "drained"),
    [
        ("NodeName=n[1-2] Name=gpu File=/dev/nvidia[0-1]", ["n2"]),
        ("Name=gpu File=/dev/nvidia0", ["n1", "n2"]),
        ("Name=gpu File=/dev/nvidia[0-1]", []),  # n1's own file
        ("NodeName=n2 Name=gpu Type=v100 File=/dev/nvidia[0-3]", ["n2"]),
    ],
)
def test_a_node_that_gres_conf_leaves_short_is_drained(gres_conf, drained, tmp_path):
    layout = load_layout(written(tmp_path, SMALLEST + "NodeName=n2 Gres=gpu:a100:4", gres_conf=gres_conf))
    assert [node.name for node in layout.nodes if not node.in_service] == drained


def test_shrinking_keeps_each_kind_of_node_but_not_each_name_or_rack(tmp_path):
    lines = [f"NodeName=n{at} Gres=gpu:2 Weight={5000 - at} Features=n{at},rack{at // 20}" for at in range(2000)]
    lines += ["NodeName=x[1-9] Gres=gpu:2 Weight=9000 Features=ib", "NodeName=later State=FUTURE"]
    gres_conf = "NodeName=n[0-1995],x[1-9] Name=gpu File=/dev/a[0-1]\nNodeName=n[1996-1999] Name=gpu File=/dev/b[0-1]"
    layout = load_layout(written(tmp_path, "\n".join([*lines, "PartitionName=p Nodes=ALL"]), gres_conf=gres_conf))
    assert {"n1993", "n1994", "n1995", "n1997", "n1998", "n1999"} <= set(layout.nodes_by_name)
    assert len(layout.nodes) == 30
    assert "more: only nodes that it leaves out have them" in notes(layout)
    assert "later: a node with State=FUTURE" in notes(layout)


def test_shrinking_keeps_three_nodes_with_a_rare_feature_and_those_that_hold_jobs(tmp_path):
    text = "NodeName=n[1-99] Gres=gpu:2\nNodeName=x[1-9] Gres=gpu:2 Features=ib\nPartitionName=p Nodes=ALL"
    layout = load_layout(written(tmp_path, text), "n50 gpus=1")
    assert (layout.partitions[0].nodes, layout.left_out_nodes) == ("n[1-3,50],x[1-3]", "n[4-49,51-99],x[4-9]")


def test_thousands_of_nodes_are_read_in_seconds(tmp_path):
    lines = [f"NodeName=n{at} NodeAddr=10.0.0.1 CPUs=8 Gres=gpu:8" for at in range(4000)]
    lines += [f"PartitionName=p{at} Nodes=ALL" for at in range(10)]
    site = written(tmp_path, "\n".join(lines), gres_conf="NodeName=n[0-3999] Name=gpu File=/dev/nvidia[0-7]")
    started = time.process_time()
    assert len(load_layout(site).nodes) == 3
    assert settings_of(site)["nodes n[0-3999]: Gres"] == "gpu:8"
    assert time.process_time() - started < 10


def test_a_matrix_names_each_cell_after_its_folder():
    _, cells = parse_matrix('releases = ["24.11"]\nlayouts = ["old/slurm.conf", "new/"]', "matrix")
    assert [cell.name for cell in cells] == ["24.11-old-all", "24.11-new-all"]


@pytest.mark.parametrize("captured", sorted((ROOT / "fixtures/captured").iterdir()), ids=lambda path: path.name)
def test_an_inventory_lists_only_what_is_in_use(captured):
    config, partitions = parse_config((captured / "config.txt").read_text()), (captured / "partitions.txt").read_text()
    assert [*left_out.of_settings(config), *left_out.of_nodes((captured / "nodes.txt").read_text())] == []
    assert list(left_out.of_settings({"SchedulerType": "sched/builtin"})) == ["SchedulerType=sched/builtin"]
    one_group = partitions.replace("AllowGroups=ALL", "AllowGroups=staff", 1)
    assert list(left_out.of_partitions(one_group)) == ["AllowGroups=staff of partition gpu"]


def test_a_site_file_is_held_to_features_and_weights_only_if_it_declares_them():
    def with_keys(node, partition):
        return parse_site(ELSEWHERE.replace('memory = "40G"', f'memory = "40G"\n{node}') + partition, "site")

    def differing(declared):
        claims = [*inventory.node_differences(declared, found, bool), *inventory.partition_differences(declared, found)]
        return [claim.actual for claim in claims]

    found = with_keys('features = "ib,80G"\nweight = 5', "lln = true\ndefault_minutes = 60")
    assert differing(with_keys("", "")) == differing(with_keys('features = ["80G", "ib"]', "lln = true")) == []
    wrong = with_keys('features = "ib,80g"\nweight = 0', "default_minutes = 5")
    assert differing(wrong) == ["ib,80G", 5, 60]
