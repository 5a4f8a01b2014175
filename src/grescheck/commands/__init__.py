"""The `grescheck` command, one file for each subcommand."""
