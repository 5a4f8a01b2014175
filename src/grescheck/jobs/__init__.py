"""The target of a run, the pool that runs its jobs, and their clean-up."""
