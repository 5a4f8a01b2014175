"""Verdicts, the run record and reports."""
