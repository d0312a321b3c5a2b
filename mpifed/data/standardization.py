"""The mean and deviation by which `data.normalize` standardizes the inputs."""

import math

import numpy as np

from mpifed.data.corpus import Corpus
from mpifed.data.sparse import SparseRows
from mpifed.ragged import Array

_VALUES_AT_ONCE = 2**18


def mean_and_deviation(corpus: Corpus, rows: Array, by_channel: bool) -> tuple[Array, Array]:
    """Measure the scaled inputs of `rows`. The results broadcast over one sample, and no deviation is 0."""
    mean, variance = _moments(corpus.x, rows)
    if by_channel:
        # Only a sample of three or more axes has channels, along its first.
        first_axis = 1 if mean.ndim > 2 else 0
        axes = tuple(range(first_axis, mean.ndim))
        channel_mean = mean.mean(axes, keepdims=True)
        variance = (variance + (mean - channel_mean) ** 2).mean(axes, keepdims=True)
        mean = channel_mean
    deviation = np.where(variance > 0, np.sqrt(variance) * corpus.scale, 1)
    return mean * corpus.scale, deviation


def _moments(x: Array | SparseRows, rows: Array) -> tuple[Array, Array]:
    """Return each feature's mean and variance. The sums are taken about one sample, so that they do not cancel."""
    if isinstance(x, SparseRows):
        return x.moments(rows)
    origin = x[rows[0]].astype(np.float64)
    total = np.zeros_like(origin)
    squares = np.zeros_like(origin)
    for piece in np.array_split(rows, math.ceil(len(rows) * origin.size / _VALUES_AT_ONCE)):
        centred = x[piece] - origin
        total += centred.sum(axis=0)
        squares += np.einsum("i...,i...->...", centred, centred)
    offset = total / len(rows)
    variance = np.maximum(squares / len(rows) - offset**2, 0)
    return origin + offset, variance
