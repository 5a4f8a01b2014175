"""Fetching Debian's Slurm."""

import pytest
from support import finished, started

from grescheck.errors import UsageError
from grescheck.sandbox import debian


def test_an_interrupted_fetch_is_redone_once_by_concurrent_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("GRESCHECK_CACHE", str(tmp_path / "a cache"))
    command = ("sandbox", "--slurm=22.05", "--", "srun", "-V")
    with started(*command, cwd=tmp_path) as interrupted:
        while "unpacking" not in (line := interrupted.stdout.readline()):
            assert line
        interrupted.kill()
    with started(*command, cwd=tmp_path) as first, started(*command, cwd=tmp_path) as second:
        outputs = "".join(finished(each, tmp_path).expect(0).output for each in (first, second))
    assert (outputs.count("downloading"), outputs.count("slurm-wlm 22.05")) == (1, 2)


def test_a_release_that_debian_has_dropped_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("GRESCHECK_CACHE", str(tmp_path))
    with pytest.raises(UsageError, match=r"Debian no longer has Slurm 21\.08: bookworm has Slurm 22\.05"):
        debian.unpacked("slurm", "bookworm", ["slurmctld"], "21.08")
