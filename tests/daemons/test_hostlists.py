"""Node ranges, against Slurm's own reading of them."""

import pytest

from grescheck.model import hostlist


@pytest.mark.parametrize("ranges", ["n[08-11],big1", "r[1-2]c[1-2]", "gpu-a[1,3-4]", "n[9-10]"])
def test_ranges_mean_what_scontrol_says(cluster, ranges):
    assert sorted(hostlist.expand(ranges)) == sorted(cluster.slurm("scontrol", "show", "hostnames", ranges).split())
