"""A twin from a site's own slurm.conf and the files beside it."""
