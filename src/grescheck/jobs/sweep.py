"""Users' copies of slurm_tests/test_sweep.py import the sweep from here."""

from grescheck.workflows.sweep import Sweep, SweptNode, sweep_node

__all__ = ["Sweep", "SweptNode", "sweep_node"]
