"""What grescheck does with many jobs: the sweep, and an upgrade in place."""
