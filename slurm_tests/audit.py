"""The checks of `grescheck audit`. The name of this file keeps them out of every other run."""

from grescheck.checks import NoEvidence, spec
from grescheck.model.job import Job
from grescheck.model.recorded import Accounted
from grescheck.model.snapshot import Snapshot
from grescheck.plugin.audit_checks import assert_kept, for_each_rule_on, some


@spec("scontrol(1)", "show job, show node")
def test_records_can_be_read(audit):
    """Every job's and node's record can be read."""
    if audit.unreadable:
        raise NoEvidence(some(audit.unreadable))


@for_each_rule_on(Job)
def test_running_jobs(audit, rule):
    assert_kept(rule, audit.running)


@for_each_rule_on(Snapshot)
def test_nodes_and_their_jobs(audit, rule):
    assert_kept(rule, audit.nodes)


@for_each_rule_on(Accounted)
def test_ended_jobs(audit, rule):
    assert_kept(rule, audit.ended)
