"""Sends jobs, follows each to its end, and leaves nothing behind."""
