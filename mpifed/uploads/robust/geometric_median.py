"""The rule `geometric_median`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from mpifed.ragged import Array
from mpifed.uploads.robust.base import AggregationRule

if TYPE_CHECKING:
    from mpifed.uploads.robust.updates import ShardedUpdates

_STEPS = 10
_LEAST_DISTANCE = 1e-6
"""It keeps the weight of an update at the centre finite."""


class GeometricMedian(AggregationRule):
    """The point v with the least sum of distances to the updates, by ten of Weiszfeld's steps from 0.

    A step is v <- sum_i w_i u_i / sum_i w_i, with w_i = 1 / |u_i - v|.

    Pillutla, Kakade and Harchaoui, 2022. Robust Aggregation for Federated Learning.
    """

    def combine(self, updates: ShardedUpdates) -> Array:
        centre = np.zeros_like(updates.previous)
        for _ in range(_STEPS):
            closeness = 1 / np.maximum(updates.distances_to(centre), _LEAST_DISTANCE)
            weights = closeness / closeness.sum()
            centre = updates.weighted_sum(weights)
        updates.record_weights(weights)
        return centre
