"""The `mpifed` command line."""
