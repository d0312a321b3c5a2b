"""The ways to give samples to clients: one file for each kind of `[partition]`."""
