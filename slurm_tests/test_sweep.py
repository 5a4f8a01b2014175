"""Every GPU of every node. These run with --site, --payload or `-m sweep`."""

import pytest

from grescheck.checks import assert_all, spec
from grescheck.jobs.sweep import sweep_node


@spec("srun(1)", "--gpus-per-task")
@pytest.mark.sweep
def test_every_gpu(bench, swept_node, sweep):
    """Each of the node's GPUs is allocated, is seen by a task as a device of its own, and passes the payload."""
    swept = sweep_node(bench, swept_node, sweep)
    assert_all(swept.problems, swept.untested)
