"""The compressor `qsgd`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from mpifed.experiment.fields import Count, setting
from mpifed.ragged import Array
from mpifed.uploads.compression.base import Compressor

if TYPE_CHECKING:
    from numpy.random import RandomState


class Qsgd(Compressor):
    """Rounds each entry at random to a multiple of N / s, so that the result is unbiased.

    N is the norm of the entry's bucket of B entries, and there are s = 2^(bits - 1) - 1 levels. The variance is at most
    omega |v|^2, with omega = min(B / 4s^2, sqrt(B) / s). Error feedback needs an error below the vector's own norm, so
    under it the result is divided by 1 + omega.

    Alistarh, Grubic, Li, Tomioka and Vojnovic, 2017. QSGD: Communication-Efficient SGD via Gradient Quantization and
    Encoding.
    """

    class Settings(Compressor.Settings):
        bits: Annotated[int, Field(ge=2, le=32)] = setting("Bits an entry, with its sign")
        bucket_size: Count = setting("Entries that share a norm", 512)

    settings: Settings

    def upload_bytes(self, size: int, value_bytes: int) -> int:
        buckets = math.ceil(size / self.settings.bucket_size)
        return value_bytes * buckets + math.ceil(size * self.settings.bits / 8)

    def compress(self, vector: Array, random: RandomState) -> Array:
        bucket_size = self.settings.bucket_size
        levels = 2 ** (self.settings.bits - 1) - 1
        spacing = _level_spacing(vector, bucket_size, levels)
        fraction, level_below = np.modf(np.abs(vector) / spacing)
        rounds_up = random.random_sample(len(vector)) < fraction
        sent: Array = np.copysign((level_below + rounds_up) * spacing, vector)
        if not self.settings.error_feedback:
            return sent
        omega: float = min(bucket_size / (4 * levels**2), math.sqrt(bucket_size) / levels)
        return sent / (1 + omega)


def _level_spacing(vector: Array, bucket_size: int, levels: int) -> Array:
    """Return N / s for each entry. A bucket of zeros stays zero on any grid, so it gets N = 1."""
    size = len(vector)
    bucket_starts = np.arange(0, size, bucket_size)
    norms = np.sqrt(np.add.reduceat(np.square(vector, dtype=np.float64), bucket_starts))
    spacing_by_bucket = np.where(norms > 0, norms, 1) / levels
    return np.repeat(spacing_by_bucket, min(bucket_size, size))[:size]
