"""Site, layout and matrix files as people save them."""

import codecs
import contextlib
import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ELSEWHERE, ROOT

from grescheck.errors import UsageError
from grescheck.files import read_text
from grescheck.model.matrix import parse_matrix
from grescheck.model.site import Waiver, parse_site
from grescheck.sandbox.layouts import load_layout, load_site

EXAMPLE = (ROOT / "config/site.example.toml").read_text()
NIGHTLY = (ROOT / "config/nightly.toml").read_text()


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").rstrip().encode(),
        lambda text: text.replace(" = ", "\t=  ").encode(),
        lambda text: text.replace('"96G"', '"96 GB"').replace('"1007G"', "1031168").encode(),
        lambda text: (
            text.replace("CR_Core_Memory", "cr_core_MEMORY").replace("def_mem_per_gpu", "DefMemPerGPU").encode()
        ),
        lambda text: text.replace('"gpu[001-200]"', '["gpu[001-100]", "gpu101, gpu[102-200]"]').encode(),
        lambda text: (
            text.replace("gpu:h100:8(S:0,1)", "GPU:h100:8(S:0-1)").replace("2027-01-31", '"2027-01-31"').encode()
        ),
    ],
)
def test_variations_mean_the_same(tmp_path, save):
    (tmp_path / "site.toml").write_bytes(save(EXAMPLE))
    assert load_site(tmp_path / "site.toml") == parse_site(EXAMPLE, "example")


@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [
        ("sockets = 2", "sokets = 2", r"nodes\[0\].sokets: unknown key; did you mean 'sockets'"),
        ('"1007G"', '"lots"', r"nodes\[0\].memory: .*such as"),
        ("gpu[001-200]", "n[1-999999999]", "limit of 100,000"),
        ("format = 1", "format = 2", "format 2 is unknown"),
        ('name = "gpu"', 'name = "gpu\\nProlog=/bin/x"', r"partitions\[0\].name: is empty, or holds a character"),
        ("CR_Core_Memory", "CR_Core\\nProlog=x", "select_type_parameters: is empty, or holds a character"),
        ("CR_Core_Memory", "CR_Core_Memroy", "select_type_parameters: .*did you mean 'cr_core_memory'"),
        ("expires = 2027-01-31", "", "needs the key `expires`"),
        ('nodes = "gpu117"', 'rule = "memory.pergpu"', "did you mean 'memory.per_gpu'"),
        ('nodes = "gpu117"', "", "at least one of check, rule and nodes"),
        ('["sbatch"]', '["sbach"]', "did you mean 'sbatch'"),
        ("--comment=grescheck", "--wrap=x", "policy.options: checks cannot run with --wrap"),
        ("[submit]", "[submit", "not valid TOML"),
    ],
)
def test_a_mistake_is_named(tmp_path, good, bad, message):
    (tmp_path / "site.toml").write_text(EXAMPLE.replace(good, bad))
    with pytest.raises(UsageError, match=f"site.toml: .*{message}"):
        load_site(tmp_path / "site.toml")


@pytest.mark.parametrize(("parser", "text"), [(parse_site, EXAMPLE), (parse_matrix, NIGHTLY)], ids=["site", "matrix"])
@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(
    st.integers(0, 99),
    st.sampled_from(["1", "-1", "1.5", "true", '""', '"x y"', "[]", "[1]", "{}", "[{}]", "2027-01-01", "inf", '"\'"']),
)
def test_any_value_is_read_or_refused(parser, text, at, value):
    lines = text.splitlines()
    keys = [number for number, line in enumerate(lines) if " = " in line]
    number = keys[at % len(keys)]
    lines[number] = f"{lines[number].partition(' = ')[0]} = {value}"
    with contextlib.suppress(UsageError):
        assert parser("\n".join(lines), "file")


def test_a_huge_file_is_refused(tmp_path):
    (tmp_path / "big").write_bytes(b"#" * (4 * 2**20 + 1))
    with pytest.raises(UsageError, match="limit of 4 MiB"):
        read_text(tmp_path / "big")


def test_a_twin_keeps_a_few_nodes_of_each_shape_and_says_what_it_lacks(tmp_path):
    text = ELSEWHERE.replace("gpu-a[07-08]", "gpu-a[001-500]").replace(
        "[settings]", '[settings]\njob_submit_plugins = "lua"\nconstrain_devices = true'
    )
    (tmp_path / "site.toml").write_text(text)
    twin = load_layout(str(tmp_path / "site.toml"))
    assert twin.partitions[0].nodes == "big1,gpu-a[001-003]"
    assert [note.split()[:3] for note in twin.not_mirrored] == [
        ["497", "of", "501"],
        ["the", "job_submit", "plugins"],
        ["cgroup", "constraints;", "with"],
    ]


@pytest.mark.parametrize(
    ("waiver", "check_id", "covered"),
    [
        ({"check": "test_gpus"}, "slurm_tests/test_counts.py::test_gpus[srun-two]", True),
        ({"check": "test_gpus"}, "slurm_tests/test_counts.py::test_gpus_per_node[srun-two]", False),
        ({"check": "test_gpus[srun-two]"}, "slurm_tests/test_counts.py::test_gpus[srun-two]", True),
        ({"check": "test_gpus[srun-two]"}, "slurm_tests/test_counts.py::test_gpus[sbatch-two]", False),
        ({"check": "*[srun-*"}, "slurm_tests/test_counts.py::test_gpus[srun-two]", True),
        ({"nodes": "n[1-2]"}, "slurm_tests/test_sweep.py::test_every_gpu[n1]", True),
        ({"nodes": "n[1-2]"}, "slurm_tests/test_counts.py::test_gpus[srun-two]", False),
        ({"nodes": "n1", "check": "*"}, "slurm_tests/test_counts.py::test_gpus[srun-two]", False),
        ({"nodes": "n1", "rule": "gpus.total"}, "slurm_tests/test_counts.py::test_gpus[srun-two]", True),
    ],
)
def test_a_waiver_covers_no_more_than_it_names(waiver, check_id, covered):
    assert Waiver(reason="r", expires=datetime.date.max, **waiver).covers(check_id, "gpus.total", "n1") is covered
