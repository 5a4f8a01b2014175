"""What a layout's [[sandbox.hardware]] means, and what is refused."""

import os

import pytest

from grescheck.errors import UsageError
from grescheck.model.made_up import made_up_nodes
from grescheck.model.release import Release
from grescheck.model.site import parse_site
from grescheck.sandbox import detection
from grescheck.sandbox.layouts import load_layout
from grescheck.sandbox.twin import twin_of
from grescheck.slurm.gres_listing import parse_listing

LAYOUT = """
[[nodes]]
name = "n[1-2]"
sockets = 2
cores_per_socket = 4
memory = "16000M"
gres = "gpu:a100:2(S:0-1)"
[[partitions]]
name = "gpu"
default = true
"""
NEWEST = Release(26, 5)


def site_with(keys, layout=LAYOUT):
    return parse_site(f"{layout}[[sandbox.hardware]]\n{keys}", "layout")


def hardware(keys, layout=LAYOUT):
    site = site_with(keys, layout)
    return made_up_nodes(site.sandbox.hardware, site.nodes)


def gres_lines(keys, release=NEWEST, layout=LAYOUT):
    entries = detection.gres_entries(hardware(keys, layout)["n1"], release)
    return [" ".join(f"{name}={value}" for name, value in entry.items() if value) for entry in entries]


def test_the_defaults_are_a_healthy_node():
    nodes = hardware("")
    assert [(gpu.device_file, gpu.pci, gpu.model, gpu.socket) for gpu in nodes["n1"].gpus] == [
        ("/dev/nvidia0", "0000:1b:00.0", "NVIDIA A100", 0),
        ("/dev/nvidia1", "0000:2b:00.0", "NVIDIA A100", 1),
    ]
    assert len({gpu.uuid for node in nodes.values() for gpu in node.gpus}) == 4


def test_default_minor_numbers_avoid_the_given_ones():
    assert [gpu.minor for gpu in hardware("gpus = [{}, { minor = 0 }]")["n1"].gpus] == [1, 0]
    assert [gpu.minor for gpu in hardware('vendor = "amd"\nspare_render_nodes = 7')["n1"].gpus] == [128, 136]


def test_which_layouts_show_hardware():
    assert [load_layout(name).sandbox.shows_hardware for name in ("mixed", "autodetect")] == [False, True]


@pytest.mark.parametrize(
    ("keys", "lines"),
    [
        ('autodetect = "nvidia"', ["AutoDetect=nvidia"]),
        ('autodetect = "nvidia"\ngpus = [{}, {}, { left_out = true, model = "T400" }]', ["AutoDetect=nvidia"]),
        (
            'autodetect = "nvidia"\ngpus = [{ left_out = true }, {}, {}]',  # detection would take the first two
            ["AutoDetect=nvidia", "Name=gpu Type=a100 File=/dev/nvidia1", "Name=gpu Type=a100 File=/dev/nvidia2"],
        ),
        (
            "gpus = [{ minor = 1 }, { minor = 0 }]",
            ["Name=gpu Type=a100 File=/dev/nvidia0 Cores=4-7", "Name=gpu Type=a100 File=/dev/nvidia1 Cores=0-3"],
        ),
        (
            "gpus = [{ cores_socket = 1 }, {}]",
            ["Name=gpu Type=a100 File=/dev/nvidia0 Cores=4-7", "Name=gpu Type=a100 File=/dev/nvidia1 Cores=4-7"],
        ),
        (
            'vendor = "amd"\ngpus = [{ links = [0, 2] }, { links = [2, 0] }]',
            [
                "Name=gpu Type=a100 File=/dev/dri/renderD128 Cores=0-3 Links=-1,2 Flags=amd_gpu_env",
                "Name=gpu Type=a100 File=/dev/dri/renderD129 Cores=4-7 Links=2,-1 Flags=amd_gpu_env",
            ],
        ),
    ],
)
def test_gres_conf(keys, lines):
    assert gres_lines(keys) == lines


def test_a_model_stays_text_in_fake_gpus_conf():
    made_up = hardware('autodetect = "generic"\ngpus = [{ model = "#A100|x $(y)" }, {}]')["n1"]
    first, _ = detection.fake_gpus_conf(made_up, NEWEST).splitlines()
    assert first.split("|")[:5] == ["_a100_x_$_y)", "8", "0-3", "-1,0", "/dev/nvidia0"]


@pytest.mark.parametrize(
    ("keys", "release", "message"),
    [
        ('autodetect = "nvidia"', "24.05", "AutoDetect=nvidia, which Slurm has from 24.11"),
        ('autodetect = "nvidia"\nnames_by_uuid = true', "24.11", "from 26.05"),
        ('autodetect = "generic"\nnames_by_uuid = true', "20.11", "UUIDs, which Slurm has from 21.08"),
        ('autodetect = "generic"\nnames_by_uuid = true', "25.11", "takes no UUID"),
        ("gpus = [{ slices = 2 }]", "20.11", "MIG slices"),
    ],
)
def test_what_a_release_lacks_is_named(keys, release, message):
    with pytest.raises(UsageError, match=message):
        gres_lines(keys, Release.parse(f"{release}.1"))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('vendor = "nvida"', "did you mean 'nvidia'"),
        ('autodetect = "nvml"', "'nvml' is unknown"),
        ('vendor = "amd"\nautodetect = "nvidia"', "finds no AMD GPU"),
        ("spare_render_nodes = 1", "needs vendor"),
        ("names_by_uuid = true", "set autodetect"),
        ('nodes = "n3"', "no .* entry describes n3"),
        ('[[sandbox.hardware]]\nnodes = "n2"', "n2 is in an earlier entry"),
        ('[sandbox]\nplain_device_files = "n2"', "n2 cannot also have plain_device_files"),
        ("gpus = [{}, {}, {}]", "offer Slurm 3 GPUs, but the gres of n1 has 2"),
        ("gpus = [{ minor = 1 }, { minor = 1 }]", "two have the minor number 1"),
        ('gpus = [{ pci = "0000:2B:00.0" }, {}]', "two have the PCI address 0000:2b:00.0"),
        ('gpus = [{ pci = "../x" }, {}]', "not an address"),
        ('gpus = [{ uuid = "1" }, {}]', "not of the form GPU-"),
        ('gpus = [{ model = "a\\nDevice Minor: 3" }, {}]', "model"),
        ("gpus = [{ socket = 2 }, {}]", "n1 has 2 sockets"),
        ("gpus = [{ links = [1] }, {}]", "a number for each"),
        ('vendor = "amd"\ngpus = [{ minor = 0 }, {}]', "numbered from 128"),
        ('autodetect = "nvidia"\ngpus = [{ slices = 2 }]', "slices: needs"),
        ("gpus = [{}, {}, { left_out = true, cores_socket = 0 }]", "has no Cores="),
        ("gpus = [{ minr = 1 }, {}]", "did you mean 'minor'"),
    ],
)
def test_a_mistake_is_named(keys, message):
    with pytest.raises(UsageError, match=f"layout: sandbox.hardware.*{message}"):
        site_with(keys)


def test_task_affinity_needs_the_nodes_cpus():
    cores = max(os.sched_getaffinity(0)) + 1
    layout = LAYOUT.replace("cores_per_socket = 4", f"cores_per_socket = {cores}")
    with pytest.raises(UsageError, match=f"needs the host's first {2 * cores} CPUs"):
        twin_of(parse_site(f"{layout}[sandbox]\ntask_affinity = true", "layout"))


def test_a_twin_that_shrinks_keeps_nodes_of_each_entry():
    twin = twin_of(site_with('nodes = "n30"', LAYOUT.replace("n[1-2]", "n[1-40]")))
    assert list(twin.nodes_by_name) == ["n1", "n2", "n3", "n30"]


def test_the_listing_of_slurmd():
    text = (
        "slurmd: Gres Name=gpu Type=a100 Count=1 Index=2 ID=7696487 File=/dev/nvidia2 Cores=0-1 CoreCnt=8 Links=-1,0\n"
        "[2026-01-01T00:00:00.0] Gres Name=gpu Type=(null) Count=1 Index=0 ID=7696487 File=/dev/nvidia0 Links=(null)\n"
        "slurmd: Gres Name=shard Type=(null) Count=1 Index=0 ID=1 File=/dev/nvidia0 Cores= CoreCnt=8 Links=(null)\n"
    )
    assert parse_listing(text) == [(("/dev/nvidia2",), "a100", (0, 1)), (("/dev/nvidia0",), None, ())]


def test_a_line_for_two_gpus_lists_both():
    line = (
        "slurmd: Gres Name=gpu Type=a100 Count=2 Index=1 ID=7696487 File=/dev/nvidia0,/dev/nvidia1 Cores=0-1 CoreCnt=8"
    )
    assert parse_listing(line) == [(("/dev/nvidia0",), "a100", (0, 1)), (("/dev/nvidia1",), "a100", (0, 1))]
