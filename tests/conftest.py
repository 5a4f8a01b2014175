"""The tests are parted by what they need.

unit/        nothing: no daemon, no network
daemons/     Slurm's daemons, for which they mostly wait, so that many run side by side
installing/  the package mirrors, and a browser
suite/       both cores: they run hundreds of checks
"""

import itertools
import os

import pytest
from support import running_cluster

from grescheck.plugin.declarations import MARKERS

_ORDER = ("unit", "daemons", "installing", "suite")


def pytest_configure(config):
    for marker in MARKERS:  # the catalogue is made by importing the checks
        config.addinivalue_line("markers", marker)
    for name in ("SLURM_CONF", "SLURM_CONF_SERVER"):  # no test may reach the host's own cluster
        os.environ.pop(name, None)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if "exhaustive" not in config.option.markexpr:
        items[:] = [item for item in items if not item.get_closest_marker("exhaustive")]
    items.sort(key=lambda item: _ORDER.index(item.path.parent.name))
    # Two of these at a time fill the cores. More would only make Slurm's own time limits run out.
    # Those that mostly wait are in a group of their own, which runs beside these two.
    turns = itertools.cycle(["first", "second"])
    for item in (item for item in items if item.path.parent.name == "suite"):
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(next(turns)))


@pytest.fixture
def cluster(tmp_path):
    with running_cluster(tmp_path) as running:
        yield running
