"""Slurm's several accounts of one job agree."""

import pytest

from grescheck.checks import NotApplicable, Request, Submission, cases, spec


@spec("scontrol(1)", "--json; sacct(1)")
@pytest.mark.parametrize("observer", ["scontrol --json", "pyslurm", "sacct"], ids=["json", "pyslurm", "sacct"])
@cases(uneven_split=Submission((Request(nodes=2, gpus=3, mem_per_gpu=140),), observe=True))
def test_observers_agree(job, observer):
    """Each observer reports the memory that scontrol's text does."""
    seen = job.evidence.observations[observer]
    if seen.unavailable:
        raise NotApplicable(seen.unavailable)
    if seen.nodes:
        assert {node.name: node.memory for node in seen.nodes} == {
            node.name: node.memory for node in job.allocation.nodes
        }
    else:
        assert seen.tres.get("mem") == job.allocation.tres.get("mem")
