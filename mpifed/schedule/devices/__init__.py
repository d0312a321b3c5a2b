"""The clients' devices: how fast they are, and when they are online."""
