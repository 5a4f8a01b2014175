"""Private clusters of real Slurm daemons with fake GPUs."""
