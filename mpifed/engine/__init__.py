"""Batches, gradients and predictions for a block of clients."""
