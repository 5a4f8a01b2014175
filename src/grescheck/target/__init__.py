"""What a run sends its jobs to: a running cluster, or a sandbox."""
