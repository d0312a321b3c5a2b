"""Client-level differential privacy, and its accounting."""
