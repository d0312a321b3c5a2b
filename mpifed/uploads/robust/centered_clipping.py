"""The rule `centered_clipping`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from mpifed.experiment.fields import Positive, setting
from mpifed.ragged import Array
from mpifed.uploads.robust.base import AggregationRule

if TYPE_CHECKING:
    from mpifed.uploads.robust.updates import ShardedUpdates


class CenteredClipping(AggregationRule):
    """v + mean_i (u_i - v) min(1, radius / |u_i - v|), where v is the last round's result.

    Karimireddy, He and Jaggi, 2021. Learning from History for Byzantine Robust Optimization.
    """

    class Settings(AggregationRule.Settings):
        radius: Positive = setting("Clip each update to this distance from the last result")

    settings: Settings

    def combine(self, updates: ShardedUpdates) -> Array:
        radius = self.settings.radius
        centre = updates.previous
        clip_factors = radius / np.maximum(updates.distances_to(centre), radius)
        weights = clip_factors / len(updates)
        updates.record_weights(weights)
        return np.asarray(centre * (1 - weights.sum()) + updates.weighted_sum(weights))
