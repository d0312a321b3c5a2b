"""The rules `mean`, `trimmed_mean` and `median`, which trim nothing, f values or all they can in each coordinate."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from mpifed.experiment.aggregator import AggregatorSettings
from mpifed.ragged import Array
from mpifed.uploads.robust.base import AggregationRule, largest_minority

if TYPE_CHECKING:
    from mpifed.uploads.robust.updates import ShardedUpdates


class PlainMean(AggregationRule):
    """The mean after mixing or bucketing. Without them no rule is used, and the round takes its weighted sum."""

    class Settings(AggregatorSettings):
        """By itself, the mean has none of a robust rule's traits."""

    def combine(self, updates: ShardedUpdates) -> Array:
        return _trimmed_mean(updates, 0)


class TrimmedMean(AggregationRule):
    """In each coordinate, the mean without the f lowest and the f highest values.

    Yin, Chen, Ramchandran and Bartlett, 2018. Byzantine-Robust Distributed Learning: Towards Optimal Statistical Rates.
    """

    class Settings(AggregationRule.Settings):
        needs_tolerate = True

    def combine(self, updates: ShardedUpdates) -> Array:
        return _trimmed_mean(updates, min(updates.tolerate, largest_minority(len(updates))))


class CoordinateMedian(AggregationRule):
    """In each coordinate, the middle value or the mean of the middle two.

    Yin, Chen, Ramchandran and Bartlett, 2018. Byzantine-Robust Distributed Learning: Towards Optimal Statistical Rates.
    """

    def combine(self, updates: ShardedUpdates) -> Array:
        return _trimmed_mean(updates, largest_minority(len(updates)))


def _trimmed_mean(updates: ShardedUpdates, trimmed: int) -> Array:
    """Return each coordinate's mean, without that many values at either end."""

    def of_columns(values: Array) -> Array:
        values.sort(axis=0)
        middle = values[trimmed : len(values) - trimmed]
        return np.asarray(middle.mean(axis=0, dtype=np.float64))

    return updates.by_coordinate(of_columns)
