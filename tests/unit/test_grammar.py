"""Sizes, GRES, node ranges and command lines. The properties are seeded."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grescheck.errors import UsageError
from grescheck.model import hostlist
from grescheck.model.gres import Gres, parse_gres, parse_tres
from grescheck.model.options import parse_components, parse_options
from grescheck.model.request import Request
from grescheck.model.units import parse_count, parse_indexes, parse_memory

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)
counts = st.integers(1, 999)
types = st.sampled_from([None, "a100", "1g.10gb", "nvidia_a100-sxm4-80gb"])


@pytest.mark.parametrize(
    ("text", "size"), [("1536", 1536), ("1.50G", 1536), ("1500K", 2), ("1g", 1024), ("512 GB", 524288), ("1T", 2**20)]
)
def test_sizes(text, size):
    assert parse_memory(text) == size


@pytest.mark.parametrize("text", ["gpu:768", "gres:gpu:768", "gres/gpu:768", "gres/gpu=768", "gpu:(null):768"])
def test_gres_dialects(text):
    assert parse_gres(text) == (Gres("gpu", None, 768),)


@seeded
@given(
    st.lists(
        st.builds(Gres, st.sampled_from(["gpu", "shard"]), types, counts, no_consume=st.booleans()),
        min_size=1,
        max_size=4,
    )
)
def test_gres_round_trip(items):
    assert list(parse_gres(",".join(map(str, items)))) == items


@seeded
@given(st.sets(st.from_regex(r"(n|gpu-a|r[12]c)[0-9]{1,3}", fullmatch=True), max_size=12))
def test_node_range_round_trip(names):
    assert set(hostlist.expand(hostlist.fold(names))) == names


@pytest.mark.parametrize("parser", [parse_memory, parse_count, parse_indexes, parse_gres, parse_tres, hostlist.expand])
@seeded
@given(st.text("gpuIDXS:,=/()[]-*@0129 .KG\u0663", max_size=14))
def test_any_text_is_read_or_refused_with_its_cause(parser, text):
    try:
        parser(text)
    except ValueError as error:
        assert "is not" in str(error) or "limit" in str(error)  # noqa: PT017


@pytest.mark.parametrize("ranges", ["n[1-999999999]", "a[1-999]b[1-999]"])
def test_a_huge_range_is_refused_without_expanding_it(ranges):
    with pytest.raises(ValueError, match="limit"):
        hostlist.expand(ranges)


@seeded
@given(
    st.builds(
        Request,
        nodes=st.none() | counts | st.just("2-4"),
        gpus=st.none() | counts | st.just("a100:2"),
        mem=st.none() | st.integers(0, 10**6),
        exclusive=st.booleans(),
        gres=st.none() | st.just("gpu:2,shard"),
    )
)
def test_request_round_trip(request_):
    assert parse_options(request_.options()) == (request_, [])


@pytest.mark.parametrize(
    "line", ["-N2 -G3 --mem-per-gpu=1G", "-N 2 --gpus 3 --mem-per-g 1024", "--nodes=5 -ON2 -G 3 --mem-per-gpu=1gb"]
)
def test_spellings_of_options(line):
    assert parse_options(line.split())[0].but(overcommit=False) == Request(nodes=2, gpus=3, mem_per_gpu=1024)


def test_options_that_act_are_withheld_and_unknown_ones_pass():
    words = [
        "-o",
        "out",
        "--wrap",
        "rm x",
        "--reboot",
        "--task-prol=x",
        "--comment=hi",
        "-C",
        "fast",
        "--spank-thing=1",
        "--exclusive=user",
    ]
    request, withheld = parse_options(words)
    assert withheld == ["--output=out", "--wrap=rm x", "--reboot", "--task-prolog=x"]
    assert request == Request(
        constraint="fast", neutral=("--comment=hi",), unmodelled=("--spank-thing=1", "--exclusive=user")
    )


@seeded
@given(
    st.lists(
        st.sampled_from(
            ["-N", "2", "--gpus", "--gpus=", "--mem=1.5G", "--", "-", ":", "--gp", "-Oq", "-w", "n[", "--gres=("]
        ),
        max_size=5,
    )
)
def test_any_command_line_is_read_or_refused(words):
    with contextlib.suppress(UsageError):
        assert len(parse_components(words)[0]) == words.count(":") + 1
