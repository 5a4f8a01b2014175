import pytest
from support import running_cluster


def pytest_collection_modifyitems(config, items):
    if "exhaustive" not in config.option.markexpr:
        items[:] = [item for item in items if not item.get_closest_marker("exhaustive")]


@pytest.fixture
def cluster(tmp_path):
    with running_cluster(tmp_path) as running:
        yield running
