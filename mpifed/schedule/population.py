"""The clients that can be asked to train, and ways to draw them that do not pass over them all."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mpifed.errors import BadInput
from mpifed.ragged import Array
from mpifed.randomness import derive, integers, uniform
from mpifed.schedule.devices.availability import Availability
from mpifed.schedule.devices.presence import Presence

_OVERSAMPLING = (2, 16, 128)
"""Draws for each place of a cohort, tried in turn. If none fills it, few are online, and we look at everyone."""


class Moment(NamedTuple):
    """When a cohort is drawn."""

    round: int
    time: float
    resting: Array
    """The clients that may not be drawn, and so count as offline."""


class Population:
    """All clients, with their shares P of the objective and the times at which they are online."""

    def __init__(self, shares: Array, availability: Availability, members: Array | None = None) -> None:
        """With `members`, only those clients count, as within an edge."""
        self.shares = shares
        self.availability = availability
        self.members = np.flatnonzero(shares) if members is None else members
        """The clients with training samples. The others are never asked."""
        self._cumulative_shares = np.cumsum(shares[self.members])

    @cached_property
    def presence(self) -> Presence:
        """Who is online, for a policy that asks at every event."""
        return Presence(self.availability, self.members, len(self.shares))

    def check_size(self, key: str, size: int) -> None:
        """Refuse a setting that asks for more clients than there are."""
        if size > len(self.members):
            raise BadInput(f"{key} is {size}, but only {len(self.members)} clients have samples. Lower it.")

    def online(self, moment: Moment) -> Array:
        """Return the members who may be drawn at that moment."""
        return self._online_among(self.members, moment)

    def next_online(self, moment: Moment) -> float:
        """Return the first time from that moment on at which a member is online who is not resting, or infinity."""
        rested = np.setdiff1d(self.members, moment.resting, assume_unique=True)
        return self.availability.next_online(rested, moment.time)

    def draw_any(self, keys: Array) -> Array:
        """Draw a member uniformly for each key, whether online or not."""
        return np.asarray(self.members[integers(keys, len(self.members))])

    def draw_uniform(self, key: int, size: int, moment: Moment) -> Array:
        """Draw `size` different clients of those online, or all of them if they are fewer."""

        def draw_distinct(keys: Array) -> Array:
            return _without_repeats(self.draw_any(keys))

        drawn = self._by_rejection(draw_distinct, key, size, moment)
        if drawn is not None:
            return drawn
        online = self.online(moment)
        shuffled = np.argsort(derive(key, 0, online))
        return np.asarray(online[shuffled[:size]])

    def draw_weighted(self, key: int, size: int, moment: Moment) -> Array:
        """Draw `size` times with replacement from those online, in proportion to their shares."""

        def draw_members(keys: Array) -> Array:
            return _draw_by_shares(self.members, self._cumulative_shares, keys)

        drawn = self._by_rejection(draw_members, key, size, moment)
        if drawn is not None:
            return drawn
        online = self.online(moment)
        if not len(online):
            return online
        return _draw_by_shares(online, np.cumsum(self.shares[online]), derive(key, 0, np.arange(size)))

    def _by_rejection(self, draw: Callable[[Array], Array], key: int, size: int, moment: Moment) -> Array | None:
        """Return the first `size` draws that are online, or None if looking at everyone would be cheaper."""
        for factor in _OVERSAMPLING:
            if factor * size > len(self.members):
                break
            candidates = draw(derive(key, factor, np.arange(factor * size)))
            accepted = self._online_among(candidates, moment)
            if len(accepted) >= size:
                return accepted[:size]
        return None

    def _online_among(self, clients: Array, moment: Moment) -> Array:
        online: Array = clients[self.availability.is_online(clients, moment.time)]
        if len(moment.resting):
            online = online[~np.isin(online, moment.resting)]
        return online


def ran_out(round_number: int, time: float) -> BadInput:
    """Return the error for a schedule that would wait for ever."""
    return BadInput(
        f"In round {round_number}, at {time:g} s, no client with samples will ever be online again. "
        "Lower rounds, or give the intervals in clock.availability a period."
    )


def _without_repeats(values: Array) -> Array:
    """Keep the first occurrence of each value, in order."""
    _, first_places = np.unique(values, return_index=True)
    return values[np.sort(first_places)]


def _draw_by_shares(clients: Array, cumulative_shares: Array, keys: Array) -> Array:
    points = uniform(keys) * cumulative_shares[-1]
    return np.asarray(clients[np.searchsorted(cumulative_shares, points)])
