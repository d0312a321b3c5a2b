"""A run's folder: the trace, the checkpoint and the claim on both."""
