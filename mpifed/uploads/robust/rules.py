"""Robust rules, and the steps that may come before them. `tolerated` is f, the attackers to expect."""

from collections.abc import Callable
from functools import partial

import numpy as np

from mpifed.errors import BadInput
from mpifed.experiment import uploads
from mpifed.ragged import Array
from mpifed.randomness import derive
from mpifed.uploads.robust.updates import Updates
from mpifed.user_code.plugins import Plugin

Rule = Callable[[Updates, int], Array]
"""Takes the updates and the round's key."""
_WEISZFELD_STEPS, _NEAREST = 10, 1e-6


def trimmed_mean(updates: Updates, tolerated: int) -> Array:
    """Yin, Chen, Ramchandran and Bartlett, ICML 2018. With as much trimming as there can be, it is the median."""
    cut = _trimmed(updates, tolerated)

    def of_columns(values: Array) -> Array:
        values.sort(axis=0)
        return np.asarray(values[cut : len(values) - cut].mean(axis=0, dtype=np.float64))

    return updates.by_coordinate(of_columns)


def krum(updates: Updates, tolerated: int, takes_many: bool) -> Array:
    """Blanchard, El Mhamdi, Guerraoui and Stainer, NeurIPS 2017."""
    count = len(updates)
    rejected = max(0, min(tolerated, (count - 3) // 2))
    scores = np.sort(updates.squared_distances(), axis=1)[:, 1 : 1 + max(1, count - rejected - 2)].sum(axis=1)
    best = np.argsort(scores, kind="stable")[: count - rejected if takes_many else 1]
    return updates.weighted_sum(np.isin(np.arange(count), best) / len(best))


def geometric_median(updates: Updates) -> Array:
    """Pillutla, Kakade and Harchaoui, 2022."""
    centre = np.zeros_like(updates.previous)
    for _ in range(_WEISZFELD_STEPS):
        weights = 1 / np.maximum(updates.distances_to(centre), _NEAREST)
        centre = updates.weighted_sum(weights / weights.sum())
    return centre


def centered_clipping(updates: Updates, radius: float) -> Array:
    """Karimireddy, He and Jaggi, ICML 2021."""
    weights = radius / np.maximum(updates.distances_to(updates.previous), radius) / len(updates)
    return np.asarray(updates.previous * (1 - weights.sum()) + updates.weighted_sum(weights))


def mix(updates: Updates, tolerated: int) -> None:
    """Allouah, Farhadkhani, Guerraoui, Gupta, Pinot and Stephan, AISTATS 2023."""
    nearest = np.argsort(updates.squared_distances(), axis=1, kind="stable")
    updates.replace_by_means(nearest.argsort(axis=1) < len(updates) - _trimmed(updates, tolerated))


def bucket(updates: Updates, size: int, order: Array) -> None:
    """Karimireddy, He and Jaggi, ICLR 2022."""
    buckets = order.argsort() // size
    updates.replace_by_means(buckets == np.arange(buckets.max() + 1)[:, None])


def make_rule(settings: uploads.AggregatorSettings) -> Rule:
    tolerated, last = settings.tolerate or 0, _last_step(settings)

    def rule(updates: Updates, key: int) -> Array:
        if settings.bucketing:
            bucket(updates, settings.bucketing, np.argsort(derive(key, np.arange(len(updates)))))
        if settings.mixing:
            mix(updates, tolerated)
        return last(updates, key)

    return rule


def _last_step(settings: uploads.AggregatorSettings) -> Rule:
    if isinstance(settings, uploads.UserRule):
        return partial(_users, Plugin("aggregator", settings.factory, settings.args, "combine"))
    if isinstance(settings, uploads.CenteredClipping):
        return lambda updates, key: centered_clipping(updates, settings.radius)
    tolerated = settings.tolerate or 0
    rules: dict[str, Rule] = {
        "mean": lambda updates, key: trimmed_mean(updates, 0),
        "median": lambda updates, key: trimmed_mean(updates, len(updates)),
        "trimmed_mean": lambda updates, key: trimmed_mean(updates, tolerated),
        "krum": lambda updates, key: krum(updates, tolerated, takes_many=False),
        "multi_krum": lambda updates, key: krum(updates, tolerated, takes_many=True),
        "geometric_median": lambda updates, key: geometric_median(updates),
    }
    return rules[settings.kind]


def _users(plugin: Plugin, updates: Updates, key: int) -> Array:
    found = np.asarray(plugin.call("combine", key, updates))
    if found.shape != updates.previous.shape or found.dtype.kind not in "fiu":
        raise BadInput(f"{plugin.name}.combine should return one number for each parameter. Fix it.")
    return found.astype(np.float64)


def _trimmed(updates: Updates, tolerated: int) -> int:
    return min(tolerated, (len(updates) - 1) // 2)
