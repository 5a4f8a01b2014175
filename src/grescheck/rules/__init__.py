"""What Slurm's documentation promises about any job, as pure functions. No I/O."""
