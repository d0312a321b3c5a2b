"""Mixing one rank's models with their neighbours', some of which live on other ranks.

Mixing is bound by memory. So it works in place, a few columns at a time, and a model of another rank is never here
whole. Each value is worked out by the same operations in the same order, however the peers and columns are cut.
"""

from collections.abc import Iterator

import numpy as np

from mpifed import ragged
from mpifed.parallel.exact_sum import Tally
from mpifed.parallel.world import World
from mpifed.ragged import Array
from mpifed.topologies.gossip.averaging import IncomingLinks, average_in_place
from mpifed.topologies.gossip.graphs import Links

_SHARE_FOR_WORKING = 0.25
"""The messages, and likewise the saved values, may take this share of the memory of a rank's models."""
_FEWEST_WORKING_VALUES = 2**15
_MOST_WORKING_VALUES = 2**23
_BYTES_OF_A_ROW_AT_ONCE = 2**12
"""With so few, the rows that one row is mixed with fit the first cache."""


class Neighbourhood:
    """The links of one round that touch this rank. All ranks make it, and call its methods, together.

    A guest is a peer of another rank that sends to a peer of this one. Its model comes once, whoever needs it.
    """

    def __init__(self, links: Links, homes: Array, world: World) -> None:
        """`homes` has the rank of each peer, in rising order."""
        self._world = world
        self._residents = np.bincount(homes, minlength=world.size)
        first = ragged.starts(self._residents)[world.rank]
        count = self._residents[world.rank]

        crosses = homes[links.senders] != homes[links.receivers]
        trips = np.unique(homes[links.receivers[crosses]] * len(homes) + links.senders[crosses])
        destinations, travellers = np.divmod(trips, len(homes))
        origins = homes[travellers]
        # A rank holds what it sends once, and what it gets twice: as it arrives, and among the other guests.
        self._rows_in_messages = np.bincount(np.concatenate([origins, destinations, destinations]))

        leaves = origins == world.rank
        self._rows_for = {
            rank: travellers[leaves & (destinations == rank)] - first
            for rank in np.unique(destinations[leaves]).tolist()
        }
        self._guests = travellers[destinations == world.rank]
        self._guests_ranks = np.unique(homes[self._guests]).tolist()

        ours = np.flatnonzero(homes[links.receivers] == world.rank)
        ours = ours[np.lexsort((links.senders[ours], links.receivers[ours]))]
        senders = links.senders[ours]
        is_resident = homes[senders] == world.rank
        self._sources = np.where(is_resident, senders - first, count + np.searchsorted(self._guests, senders))
        """The row that each link comes from. The guests' rows are numbered after the residents'."""
        self._targets = links.receivers[ours] - first
        self._weights = links.weights[ours]

    def average(self, rows: Array, tally: Tally | None = None) -> None:
        """Replace each resident's row y_i by sum_j W_ij y_j, and add that to the tally if there is one."""
        if not rows.shape[1]:
            return
        bounds = np.searchsorted(self._targets, np.arange(len(rows) + 1))
        last_readers = np.zeros(len(rows) + len(self._guests), np.int64)
        np.maximum.at(last_readers, self._sources, self._targets)
        links = IncomingLinks(bounds, self._sources, self._weights.astype(rows.dtype), last_readers)
        width = np.clip(int(_room_beside(rows.size)) // max(len(rows), 1), 1, _BYTES_OF_A_ROW_AT_ONCE // rows.itemsize)
        saved = np.empty((len(rows), width), rows.dtype)
        for columns, guests in self._slabs(rows):
            average_in_place(rows, columns.start, guests, links, saved, tally)

    def keep_largest(self, rows: Array) -> None:
        """Replace each value of a resident by the largest among its own and its senders'."""
        for columns, guests in self._slabs(rows):
            sent = np.concatenate([rows[:, columns], guests])[self._sources]
            np.maximum.at(rows[:, columns], self._targets, sent)

    def _slabs(self, rows: Array) -> Iterator[tuple[slice, Array]]:
        """Yield the columns some at a time, each with the guests' values in them."""
        size = rows.shape[1]
        width = self._slab_width(size)
        for first in range(0, size, width):
            columns = slice(first, min(first + width, size))
            parcels = {rank: np.ascontiguousarray(rows[which, columns]) for rank, which in self._rows_for.items()}
            guests = np.zeros((len(self._guests), columns.stop - first), rows.dtype)
            arrived = 0
            for parcel in self._world.exchange(parcels, self._guests_ranks):
                guests[arrived : arrived + len(parcel)] = parcel
                arrived += len(parcel)
            yield columns, guests

    def _slab_width(self, size: int) -> int:
        """Return as many columns as the rank with the least room for its messages can take."""
        busy = np.flatnonzero(self._rows_in_messages)
        room = _room_beside(self._residents[busy] * size)
        return max(int((room // self._rows_in_messages[busy]).min(initial=size)), 1)


def _room_beside(held: Array | int) -> Array:
    """Return how many values a rank may work with, beside the values of its models."""
    return np.asarray(np.clip(_SHARE_FOR_WORKING * held, _FEWEST_WORKING_VALUES, _MOST_WORKING_VALUES))
