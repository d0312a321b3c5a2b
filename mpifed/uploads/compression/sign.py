"""The compressor `sign`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from mpifed.ragged import Array
from mpifed.uploads.compression.base import Compressor

if TYPE_CHECKING:
    from numpy.random import RandomState


class ScaledSign(Compressor):
    """Sends sign(v) |v|_1 / d, as one number and a bit for each entry. A zero counts as positive.

    Karimireddy, Rebjock, Stich and Jaggi, 2019. Error Feedback Fixes SignSGD and other Gradient Compression Schemes.
    """

    def upload_bytes(self, size: int, value_bytes: int) -> int:
        return value_bytes + math.ceil(size / 8)

    def compress(self, vector: Array, random: RandomState) -> Array:
        magnitude = np.abs(vector).mean()
        return np.asarray(np.where(vector < 0, -magnitude, magnitude))
