"""The experiment file: its schema, overrides and sweeps."""
