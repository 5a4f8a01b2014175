"""A pytest conformance suite for Slurm's GPU allocation."""

__version__ = "0.1.0"
