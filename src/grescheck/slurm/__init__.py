"""All that talks to Slurm: commands, launchers, observers, discovery and the in-job probe."""
