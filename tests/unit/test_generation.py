"""The requests that explore generates."""

from msgspec.structs import replace

from grescheck.explore.generation import generate
from grescheck.model.scope import Scope
from grescheck.rules.admission import Decision, admit
from grescheck.sandbox.layouts import load_layout


def test_a_seed_repeats_and_a_real_cluster_gets_only_what_must_run(tmp_path):
    cluster = replace(load_layout("mixed"), version="22.05.8")
    real, sandbox = (Scope(cluster, cluster.partition(None), sandbox=each) for each in (False, True))
    assert (
        generate(sandbox, 1, 50, tmp_path) == generate(sandbox, 1, 50, tmp_path) != generate(sandbox, 2, 50, tmp_path)
    )
    assert {admit(each.requests, cluster).decision for each in generate(real, 1, 50, tmp_path)} == {Decision.MUST_RUN}
