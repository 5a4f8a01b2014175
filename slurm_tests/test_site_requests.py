"""The typical requests that the site file lists."""

import pytest

from grescheck.checks import EITHER, expects, spec


@spec("the site file", "[[requests]]")
@expects(EITHER)
@pytest.mark.typical_requests
def test_typical_request(job):
    """A request that the site's users rely on runs, and keeps every rule."""
    assert job.ran
    assert job.tasks, "no task started"
