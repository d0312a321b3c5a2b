"""How a schedule's updates spread over the levels of `[capacity]`, and how often they hold each parameter."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from mpifed.capacity.cuts import Channels
from mpifed.capacity.levelled import Levelled
from mpifed.models.layout import Slot
from mpifed.ragged import Array
from mpifed.schedule.levels import LevelOffer

RARELY = 0.1
"""A parameter that a smaller share of the updates holds is trained rarely."""
_PORTIONS_AT_ONCE = 1024


class Coverage:
    """Running totals over the updates of a schedule."""

    def __init__(self, capacity: Levelled, offer: LevelOffer) -> None:
        self._capacity = capacity
        self._offer = offer
        self._updates: Counter[float] = Counter()
        self._steps: Counter[float] = Counter()
        self._waiting: Counter[tuple[float, int]] = Counter()
        """The updates that `_holders` does not count yet, by their width and their draw."""
        self._holders: dict[Slot, Array] = dict.fromkeys(capacity.model.layout.parameters, np.zeros(1))
        """How many updates hold each place along a tensor's cut dimensions."""

    def add(self, jobs: Array) -> None:
        widths = jobs["capacity"].tolist()
        self._updates.update(widths)
        for width in set(widths):
            self._steps[width] += int(jobs["steps"][jobs["capacity"] == width].sum())
        self._waiting.update(zip(widths, self._capacity.rule.draws(jobs).tolist(), strict=True))
        if len(self._waiting) >= _PORTIONS_AT_ONCE:
            self._count_waiting()

    def summary(self) -> dict[str, Any]:
        """Return the plan's entries."""
        self._count_waiting()
        updates = self._updates.total()
        never = self._share_of_parameters(held_by_fewer_than=1)
        levels = [
            {
                **price._asdict(),
                "update_share": self._updates[price.width] / max(updates, 1),
                "mean_steps": self._steps[price.width] / max(self._updates[price.width], 1),
            }
            for price in self._offer.prices
        ]
        rarely = self._share_of_parameters(held_by_fewer_than=max(RARELY * updates, 1)) - never
        return {"levels": levels, "never_trained": never, "rarely_trained": rarely}

    def _count_waiting(self) -> None:
        waiting = list(self._waiting.items())
        self._waiting.clear()
        for first in range(0, len(waiting), _PORTIONS_AT_ONCE):
            piece = waiting[first : first + _PORTIONS_AT_ONCE]
            channels = [self._capacity.channels(width, draw) for (width, draw), _ in piece]
            updates = np.array([count for _, count in piece], np.float64)
            for slot, holders in self._holders.items():
                self._holders[slot] = holders + self._holders_of(slot, channels, updates)

    def _holders_of(self, slot: Slot, channels: Sequence[Channels], updates: Array) -> Array:
        """A value is held if its place in each dimension is. So the counts are a product of rows of flags."""
        cuts = self._capacity.cuts
        spans = cuts.spans.get(slot.name, {})
        operands: list[Any] = [updates, [0]]
        for dim, span in spans.items():
            is_held = np.zeros((len(channels), slot.shape[dim]))
            for row, own in zip(is_held, channels, strict=True):
                row[cuts.places(span, own)] = 1
            operands += [is_held, [0, 1 + dim]]
        return np.asarray(np.einsum(*operands, [1 + dim for dim in spans], optimize=True))

    def _share_of_parameters(self, held_by_fewer_than: float) -> float:
        values = math.fsum(slot.size * (holders < held_by_fewer_than).mean() for slot, holders in self._holders.items())
        return values / self._capacity.model.layout.size
