"""The weightings of several nodes' updates, as one."""

from collections.abc import Sequence

import numpy as np

from mpifed.algorithms.base import Cohort
from mpifed.algorithms.weighting import Weighting
from mpifed.ragged import Array


def pooled(
    weightings: Sequence[Weighting], weight_scales: Array, coefficient_scales: Array, order: Array | slice = slice(None)
) -> Weighting:
    """Lay the weightings end to end, each with its p and its c scaled, and take their updates in that order."""
    sizes = [len(weighting.coefficients) for weighting in weightings]

    def column(pieces: list[Array], scales: Array | None = None) -> Array:
        values = np.concatenate(pieces)
        return (values if scales is None else values * np.repeat(scales, sizes))[order]

    cohort = Cohort(
        weights=column([weighting.cohort.weights for weighting in weightings], weight_scales),
        normalizers=column([weighting.cohort.normalizers for weighting in weightings]),
        steps=column([weighting.cohort.steps for weighting in weightings]),
    )
    coefficients = column([weighting.coefficients for weighting in weightings], coefficient_scales)
    return Weighting(cohort, coefficients, column([weighting.factors for weighting in weightings]))
