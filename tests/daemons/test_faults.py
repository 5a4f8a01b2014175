"""Every broken site fails, and the summary names what is at fault."""

import pytest
from broken_sites import BASE, BROKEN_SITES, broken_layout
from support import ROOT, grescheck, job_submit, released_record

from grescheck.results.compare import Kind, compare


@pytest.mark.parametrize("broken", BROKEN_SITES, ids=lambda site: site.name)
def test_a_broken_site_fails(tmp_path, broken):
    layout, site = broken.write(tmp_path)
    selection = ("-k", broken.caught_by, *(("-m", "history") if broken.needs_a_history else ()))
    done = grescheck("run", "--layout", layout, "--site", site, *selection, cwd=tmp_path).expect(1)
    assert broken.culprit in done.output.partition("= grescheck =")[2].partition("short test summary")[0]
    changes = [] if broken.needs_a_history else compare(released_record(broken.name, tmp_path), done.run).changes
    # The release took the second component's wrong memory for a known defect.
    changed = {(each.old, each.new) for each in changes if each.kind is not Kind.UNCHANGED}
    assert changed == ({("known", "fail")} if broken.name == "second_component_capped" else set())
    # The declared site differs in nothing else, so the fault alone is what failed.
    assert broken.name == "memory_not_tracked" or done.verdicts()["test_settings"] == "pass"


def test_the_site_itself_is_healthy(tmp_path):
    selection = " or ".join({f"({site.caught_by})" for site in BROKEN_SITES})
    done = grescheck("run", "--layout", BASE, "--site", BASE, "-k", selection, cwd=tmp_path).expect(0)
    assert "10 of 10 GPUs on 3 of 3 nodes" in done.output


def test_a_declared_feature_is_never_not_applicable(tmp_path):
    arguments = (
        "run",
        "--layout",
        broken_layout("memory_not_tracked", tmp_path),
        "-k",
        "test_with_one_gpu and srun-123M",
    )
    assert "memory is not tracked" in grescheck(*arguments, cwd=tmp_path).expect(10).output
    verdicts = grescheck(*arguments, "--site", BASE, cwd=tmp_path).expect(1).verdicts()
    assert verdicts["test_with_one_gpu[srun-123M]"] == "fail"


@pytest.mark.parametrize(
    ("node", "expires", "code"), [("n2", "2999-01-01", 0), ("n2", "2001-01-01", 1), ("n1", "2999-01-01", 1)]
)
def test_a_waiver_covers_its_node_until_it_expires(tmp_path, node, expires, code):
    waiver = f'[[waivers]]\nnodes = "{node}"\nreason = "ticket 7"\nexpires = {expires}\n'
    (tmp_path / "site.toml").write_text(BASE.read_text() + waiver)
    done = grescheck(
        "run", "--layout", broken_layout("node_memory_short", tmp_path), "--site=site.toml", "-m", "sweep", cwd=tmp_path
    )
    assert ("ticket 7" in done.expect(code).output) == (node == "n2")


def on_layout_with_plugin(folder, layout, lua, selection):
    (folder / "plugin.lua").write_text(lua)
    text = (ROOT / f"fixtures/clusters/{layout}.toml").read_text()
    (folder / "layout.toml").write_text(f'{text}\n[scripts]\njob_submit = "plugin.lua"\n')
    return grescheck("run", "--slurm=22.05", "--layout=layout.toml", "-k", selection, cwd=folder)


def test_limits_that_a_plugin_lets_jobs_escape_fail(tmp_path):
    done = on_layout_with_plugin(tmp_path, "accounting", job_submit('job.qos = "normal"'), "limited and srun")
    verdicts = {name: verdict for name, verdict in done.expect(1).verdicts().items() if "limited" in name}
    assert len(verdicts) == 6
    assert verdicts == {name: "fail" if "qos" in name else "pass" for name in verdicts}


def test_a_job_that_keeps_the_node_it_gave_up_fails(tmp_path):
    lua = job_submit("").replace("slurm_job_modify()", 'slurm_job_modify(job) job.req_nodes = "n[1-2]"')
    done = on_layout_with_plugin(tmp_path, "mixed", lua, "shrinks and per_node").expect(1)
    assert [verdict for name, verdict in done.verdicts().items() if "shrinks" in name] == ["fail", "fail"]
