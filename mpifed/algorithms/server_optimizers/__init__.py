"""The server's optimizers, which turn the update of any algorithm into a step."""
