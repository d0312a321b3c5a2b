"""Moving the clip norm towards a quantile of the updates' norms, privately."""

import math

import numpy as np

from mpifed.errors import BadInput
from mpifed.ragged import Array

_LEARNING_RATE = 0.2
_CLIENTS_PER_DEVIATION = 20


class AdaptiveClipping:
    """C <- C exp(-0.2 (b - quantile)), where b is a noisy share of the updates that C did not clip.

    The count behind b gets noise of deviation sigma = m / 20 in a cohort of m. The updates get a little more noise, so
    that both together spend the epsilon of the multiplier z alone.

    Andrew, Thakkar, McMahan and Ramaswamy, 2021. Differentially Private Learning with Adaptive Clipping.
    """

    def __init__(self, quantile: float, cohort_size: float, noise_multiplier: float) -> None:
        self._quantile = quantile
        self._cohort_size = cohort_size
        self._count_deviation = cohort_size / _CLIENTS_PER_DEVIATION
        if noise_multiplier >= 2 * self._count_deviation:  # the count alone would spend it all
            raise BadInput(
                f"With a noise multiplier of {noise_multiplier:g}, privacy.clip_quantile needs over "
                f"{noise_multiplier * _CLIENTS_PER_DEVIATION / 2:g} clients a round, and there are {cohort_size:g}. "
                "Use a larger cohort, or a fixed clip_norm."
            )

    def votes(self, norms: Array, clip_norm: float) -> Array:
        """Return 1/2 for each update within the clip norm, and -1/2 for the others. Centring halves the sensitivity."""
        return np.where(norms <= clip_norm, 0.5, -0.5)

    def growth(self, mean_vote: float, standard_noise: float) -> float:
        """Return the factor from this round's clip norm to the next one's."""
        share_unclipped = 0.5 + mean_vote + standard_noise * self._count_deviation / self._cohort_size
        return math.exp(-_LEARNING_RATE * (share_unclipped - self._quantile))

    def multiplier_of_updates(self, noise_multiplier: float) -> float:
        """Return (z^-2 - (2 sigma)^-2)^(-1/2)."""
        return float((noise_multiplier**-2 - (2 * self._count_deviation) ** -2) ** -0.5)
