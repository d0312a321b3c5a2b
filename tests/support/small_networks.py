"""The models of the stored runs. Their checkpoints hold a digest of this file, so it stays as it is."""

from torch import nn


def batch_norm(input_shape, outputs):
    return nn.Sequential(nn.Linear(input_shape[0], 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Linear(6, outputs))
