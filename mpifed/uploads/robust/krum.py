"""The rules `krum` and `multi_krum`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from mpifed.ragged import Array
from mpifed.uploads.robust.base import AggregationRule

if TYPE_CHECKING:
    from mpifed.uploads.robust.updates import ShardedUpdates


class Krum(AggregationRule):
    """The update with the lowest score, which is the sum of its squared distances to its n - f - 2 nearest.

    The rule needs n >= 2f + 3, so f is lowered in a smaller round.

    Blanchard, El Mhamdi, Guerraoui and Stainer, 2017. Machine Learning with Adversaries: Byzantine Tolerant Gradient
    Descent.
    """

    class Settings(AggregationRule.Settings):
        needs_tolerate = True

    def updates_taken(self, n: int, f: int) -> int:
        return 1

    def combine(self, updates: ShardedUpdates) -> Array:
        n = len(updates)
        f = max(0, min(updates.tolerate, (n - 3) // 2))
        neighbours = max(1, n - f - 2)
        distances = np.sort(updates.squared_distances(), axis=1)
        scores = distances[:, 1 : 1 + neighbours].sum(axis=1)  # the nearest of all is the update itself
        best = np.argsort(scores, kind="stable")[: self.updates_taken(n, f)]

        weights = np.zeros(n)
        weights[best] = 1 / len(best)
        updates.record_weights(weights)
        return updates.weighted_sum(weights)


class MultiKrum(Krum):
    """The mean of the n - f updates with the lowest of Krum's scores."""

    def updates_taken(self, n: int, f: int) -> int:
        return n - f
