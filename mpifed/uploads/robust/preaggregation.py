"""Bucketing and mixing, which bring unlike honest updates closer together before a rule sees them."""

import numpy as np

from mpifed.experiment.aggregator import AggregatorSettings
from mpifed.ragged import Array
from mpifed.randomness import derive
from mpifed.uploads.robust.base import largest_minority
from mpifed.uploads.robust.updates import ShardedUpdates


def preaggregate(updates: ShardedUpdates, settings: AggregatorSettings) -> None:
    """Replace the updates as the settings ask: by bucketing first, and then by mixing."""
    if settings.bucketing:
        random_order = np.argsort(derive(updates.key, np.arange(len(updates))))
        average_buckets(updates, settings.bucketing, random_order)
    if settings.mixing:
        mix_with_nearest(updates)


def average_buckets(updates: ShardedUpdates, size: int, order: Array) -> None:
    """Cut the updates, in that order, into buckets of `size`, and replace each bucket by its mean.

    Karimireddy, He and Jaggi, 2022. Byzantine-Robust Learning on Heterogeneous Datasets via Bucketing.
    """
    bucket_of_update = order.argsort() // size
    buckets = np.arange(bucket_of_update.max() + 1)
    updates.replace_by_means(bucket_of_update == buckets[:, None])


def mix_with_nearest(updates: ShardedUpdates) -> None:
    """Replace each update by the mean of its n - f nearest, of which it is one.

    Allouah, Farhadkhani, Guerraoui, Gupta, Pinot and Stephan, 2023. Fixing by Mixing: A Recipe for Optimal Byzantine ML
    under Heterogeneity.
    """
    n = len(updates)
    f = min(updates.tolerate, largest_minority(n))
    nearest_first = np.argsort(updates.squared_distances(), axis=1, kind="stable")
    places_by_distance = nearest_first.argsort(axis=1)
    updates.replace_by_means(places_by_distance < n - f)
