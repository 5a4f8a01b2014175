import pytest
from support import running_cluster

from grescheck.plugin.declarations import MARKERS


def pytest_configure(config):
    for marker in MARKERS:  # the catalogue is made by importing the checks
        config.addinivalue_line("markers", marker)


def pytest_collection_modifyitems(config, items):
    if "exhaustive" not in config.option.markexpr:
        items[:] = [item for item in items if not item.get_closest_marker("exhaustive")]


@pytest.fixture
def cluster(tmp_path):
    with running_cluster(tmp_path) as running:
        yield running
