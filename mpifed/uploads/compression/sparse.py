"""The compressors `top_k` and `random_k`, which send k of a vector's d entries."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from mpifed.experiment.fields import setting
from mpifed.ragged import Array
from mpifed.uploads.compression.base import Compressor

if TYPE_CHECKING:
    from numpy.random import RandomState

_SEED_BYTES = 8
_ROUNDING_SLACK = 1e-9
"""0.29 * 100 is just below 29 in floating point, and should give 29 entries."""


class Sparsifier(Compressor):
    """What both have in common."""

    class Settings(Compressor.Settings):
        share: Annotated[float, Field(gt=0, le=1)] = setting("Share of the entries that are sent")

    settings: Settings

    def entries_sent(self, size: int) -> int:
        """Return k, which is share * d rounded down, and at least 1."""
        return max(1, math.floor(self.settings.share * size + _ROUNDING_SLACK))


class TopK(Sparsifier):
    """Sends the k entries of the largest magnitude.

    Stich, Cordonnier and Jaggi, 2018. Sparsified SGD with Memory.
    """

    def upload_bytes(self, size: int, value_bytes: int) -> int:
        k = self.entries_sent(size)
        bits_per_index = (size - 1).bit_length()
        index_bits = min(k * bits_per_index, size)  # a list or a bitmap, whichever is shorter
        return value_bytes * k + math.ceil(index_bits / 8)

    def compress(self, vector: Array, random: RandomState) -> Array:
        return _keep_highest(vector, np.abs(vector), self.entries_sent(len(vector)))


class RandomK(Sparsifier):
    """Sends k random entries, times d / k so that the result is unbiased. A seed tells the server which.

    Error feedback needs an error below the vector's own norm, so under it the entries are not scaled.

    Stich, Cordonnier and Jaggi, 2018. Sparsified SGD with Memory.
    """

    def upload_bytes(self, size: int, value_bytes: int) -> int:
        return value_bytes * self.entries_sent(size) + _SEED_BYTES

    def compress(self, vector: Array, random: RandomState) -> Array:
        size = len(vector)
        k = self.entries_sent(size)
        sent = _keep_highest(vector, -random.random_sample(size), k)
        if self.settings.error_feedback:
            return sent
        return sent * (size / k)


def _keep_highest(vector: Array, scores: Array, k: int) -> Array:
    """Return the vector with zeros for all but the k entries of the highest score. Ties go to the lower index."""
    threshold = np.partition(scores, -k)[-k]
    above = np.flatnonzero(scores > threshold)
    tied = np.flatnonzero(scores == threshold)
    kept = np.concatenate([above, tied[: k - len(above)]])
    sent = np.zeros_like(vector)
    sent[kept] = vector[kept]
    return sent
