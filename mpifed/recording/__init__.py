"""Writing a run to its folder while it goes on: trace rows, checkpoints and the best model."""
