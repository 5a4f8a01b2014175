"""The cluster against its site file. These run with --site, whatever else is selected."""

import pytest

from grescheck.checks import assert_all, spec
from grescheck.rules import inventory

pytestmark = [pytest.mark.inventory, spec("--site", "FILE")]


def test_nodes(site, scope):
    """Every declared node is there and in service, with its GPUs, CPUs and memory, and there is no other GPU node."""
    assert_all(inventory.node_differences(site, scope.cluster, scope.includes))


def test_settings(site, cluster):
    """The cluster's settings and limits are as declared."""
    assert_all(inventory.setting_differences(site, cluster))


def test_partitions(site, cluster):
    """Every declared partition is there, with its nodes, defaults and limits."""
    assert_all(inventory.partition_differences(site, cluster))
