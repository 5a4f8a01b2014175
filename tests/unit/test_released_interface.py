"""What a release offered is still there. Its check files and records are run in tests/suite."""

import argparse
import ast
import inspect
import json
import subprocess
import tarfile

import pytest
from support import GRESCHECK, RELEASED, ROOT

from grescheck import checks
from grescheck.commands.main import _parser
from grescheck.errors import ExitCode
from grescheck.jobs.scenario import Bench, Handle
from grescheck.jobs.sweep import SweptNode
from grescheck.model import cluster, evidence, gres, job, node, policy, scope, site
from grescheck.plugin import hooks
from grescheck.plugin.declarations import MARKERS
from grescheck.rules.judge import all_rules
from grescheck.sandbox.layouts import shipped_layouts

PINNED = json.loads((RELEASED / "interface.json").read_text())
CLASSES = {
    **{
        name: each
        for module in (cluster, evidence, gres, job, node, policy, scope, site)
        for name, each in vars(module).items()
    },
    **{each.__name__: each for each in (Bench, Handle, SweptNode, checks.Request, checks.Feature)},
}


def missing(pinned, present):
    return sorted(set(pinned.split()) - set(present))


def test_the_names_that_checks_import():
    assert missing(PINNED["exports"], [name for name in checks.__all__ if hasattr(checks, name)]) == []
    assert missing(PINNED["features"], checks.Feature.__members__) == []


@pytest.mark.parametrize("name", PINNED["signatures"])
def test_parameters_keep_their_names_and_places(name):
    pinned = PINNED["signatures"][name].split()
    assert list(inspect.signature(getattr(checks, name)).parameters)[: len(pinned)] == pinned


@pytest.mark.parametrize("name", PINNED["members"])
def test_the_members_that_checks_use(name):
    kind = CLASSES[name]
    fields = [field for base in kind.__mro__ for field in vars(base).get("__annotations__", {})]
    set_at_creation = getattr(getattr(kind.__init__, "__code__", None), "co_names", ())
    assert missing(PINNED["members"][name], [*dir(kind), *fields, *set_at_creation]) == []


def test_all_that_the_released_checks_import_is_there():
    with tarfile.open(RELEASED / "checks.tar.gz") as archive:
        trees = [ast.parse(archive.extractfile(each).read()) for each in archive if each.name.endswith(".py")]
    imports = [node for tree in trees for node in tree.body if isinstance(node, ast.ImportFrom)]
    assert {node.module for node in imports} == {"grescheck.checks", "grescheck.jobs.sweep", "grescheck.rules"}
    exec(compile(ast.Module(imports, []), "released checks", "exec"), names := {})
    assert missing("node_differences setting_differences partition_differences", dir(names["inventory"])) == []


def test_fixtures_markers_rules_layouts_and_exit_codes():
    assert missing(PINNED["fixtures"], dir(hooks)) == []
    assert missing(PINNED["markers"], [marker.partition("(")[0] for marker in MARKERS]) == []
    assert missing(PINNED["rules"], [rule.id for rule in all_rules()]) == []
    assert missing(PINNED["layouts"], shipped_layouts()) == []
    assert {name: ExitCode[name] for name in PINNED["exit_codes"]} == PINNED["exit_codes"]


@pytest.mark.parametrize("command", PINNED["commands"])
def test_commands_and_flags(command):
    [commands] = (each for each in _parser()._actions if isinstance(each, argparse._SubParsersAction))
    flags = [flag for action in commands.choices[command]._actions for flag in action.option_strings or [action.dest]]
    assert missing(PINNED["commands"][command], flags) == []


def test_check_ids(tmp_path):
    site_file = ROOT / "fixtures/clusters/mixed.toml"
    command = [*GRESCHECK, "run", "--collect-only", "-q", "--target=sandbox", f"--site={site_file}"]
    collected = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout.split()
    pinned = [
        name + case
        for name, cases in PINNED["checks"].items()
        for case in [f"[{each}]" for each in cases.split()] or [""]
    ]
    assert missing(" ".join(pinned), collected) == []
