"""The clients that can be asked to train, and ways to draw them that do not pass over them all."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mpifed.errors import BadInput
from mpifed.ragged import Array
from mpifed.randomness import derive, integers, uniform
from mpifed.schedule.availability import AlwaysOnline

# When these many draws for each place do not fill a cohort, few are online, and we look at everyone.
_OVERSAMPLING = (2, 16, 128)


class Moment(NamedTuple):
    round: int
    time: float
    resting: Array
    """Clients that may not be drawn, and so count as offline."""


class Population:
    def __init__(self, shares: Array, availability: AlwaysOnline) -> None:
        self.shares, self.availability = shares, availability
        self.members = np.flatnonzero(shares)
        """A client without training samples is never asked."""
        self._cumulative = np.cumsum(shares[self.members])

    def check_size(self, key: str, size: int) -> None:
        if size > len(self.members):
            raise BadInput(f"{key} is {size}, but only {len(self.members)} clients have samples. Lower it.")

    def online(self, moment: Moment) -> Array:
        return self._online_among(self.members, moment)

    def draw_any(self, keys: Array) -> Array:
        """A member for each key, online or not."""
        return np.asarray(self.members[integers(keys, len(self.members))])

    def draw_uniform(self, key: int, size: int, moment: Moment) -> Array:
        """`size` different clients of those online, or all of them if they are fewer."""
        drawn = self._by_rejection(lambda keys: _first_occurrences(self.draw_any(keys)), key, size, moment)
        if drawn is None:
            online = self.online(moment)
            drawn = online[np.argsort(derive(key, 0, online))[:size]]
        return drawn

    def draw_weighted(self, key: int, size: int, moment: Moment) -> Array:
        """`size` draws with replacement from those online, by their shares."""
        drawn = self._by_rejection(lambda keys: _pick(self.members, self._cumulative, keys), key, size, moment)
        if drawn is None:
            online = self.online(moment)
            if not len(online):
                return online
            drawn = _pick(online, np.cumsum(self.shares[online]), derive(key, 0, np.arange(size)))
        return drawn

    def _by_rejection(self, draw: Callable[[Array], Array], key: int, size: int, moment: Moment) -> Array | None:
        for factor in _OVERSAMPLING:
            if factor * size > len(self.members):
                break
            candidates = draw(derive(key, factor, np.arange(factor * size)))
            accepted = self._online_among(candidates, moment)
            if len(accepted) >= size:
                return accepted[:size]
        return None

    def _online_among(self, clients: Array, moment: Moment) -> Array:
        online: Array = clients[self.availability.online(clients, moment.time)]
        return online[~np.isin(online, moment.resting)] if len(moment.resting) else online


def ran_out(round_number: int, time: float) -> BadInput:
    return BadInput(
        f"In round {round_number}, at {time:g} s, no client with samples will ever be online again. "
        "Lower rounds, or give the intervals in clock.availability a period."
    )


def _first_occurrences(values: Array) -> Array:
    return values[np.sort(np.unique(values, return_index=True)[1])]


def _pick(clients: Array, cumulative: Array, keys: Array) -> Array:
    return np.asarray(clients[np.searchsorted(cumulative, uniform(keys) * cumulative[-1])])
