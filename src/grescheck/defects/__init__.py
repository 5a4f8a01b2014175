"""The known defects of Slurm, and whether a broken promise is one of them."""
