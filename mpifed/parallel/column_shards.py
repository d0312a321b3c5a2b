"""A matrix whose columns are spread over the ranks. Robust rules need it, since they look at all updates at once."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from mpifed.parallel.world import World
from mpifed.ragged import Array

_USUAL_WIDTH = 1024
_FEWEST_SHARDS = 8
_MOST_SHARDS = 1024
_NOTHING = np.zeros(0)


class ColumnShards:
    """Runs of columns, of which each rank owns some consecutive ones.

    Their bounds depend on the matrix's width alone, so what is computed on a shard is the same on any number of ranks.
    """

    def __init__(self, width: int, world: World) -> None:
        self.width = width
        self.world = world
        count = min(width, max(_FEWEST_SHARDS, min(width // _USUAL_WIDTH, _MOST_SHARDS)))
        self._bounds = (np.arange(count + 1) * width // count).tolist()
        self._owners = (np.arange(count) * world.size // count).tolist()
        self._first_of_rank = np.searchsorted(self._owners, np.arange(world.size + 1)).tolist()
        self._mine = range(self._first_of_rank[world.rank], self._first_of_rank[world.rank + 1])
        self.columns = [slice(self._bounds[number], self._bounds[number + 1]) for number in self._mine]
        """The columns of each of this rank's shards."""

    def parcels(self, rows: Array) -> list[Array]:
        """Return each rank's part of some whole rows. They are copies, so that each can be freed by itself."""
        return [rows[:, self._bounds[first] : self._bounds[end]].copy() for first, end in pairwise(self._first_of_rank)]

    def exchanged(self, parcels: list[tuple[Array, list[Array]]], rows: int, dtype: np.dtype[Any]) -> list[Array]:
        """Return this rank's shards of all rows, from everyone's (row numbers, parcels). All ranks call this together.

        It is an all-to-all with one partner at a time, which frees the parcels as they go.
        """
        world = self.world
        shards = [np.zeros((rows, columns.stop - columns.start), dtype) for columns in self.columns]
        for distance in range(world.size):
            receiver = (world.rank + distance) % world.size
            sender = (world.rank - distance) % world.size
            outgoing = [(row_numbers, by_rank[receiver]) for row_numbers, by_rank in parcels]
            for _, by_rank in parcels:
                by_rank[receiver] = _NOTHING
            for incoming in world.exchange({receiver: outgoing}, [sender]):
                for row_numbers, parcel in incoming:
                    self._unpack(parcel, row_numbers, shards)
        return shards

    def joined(self, pieces: Sequence[Array]) -> Array:
        """Return the whole vector, from a piece for each of this rank's shards. All ranks call this together."""
        vector = np.zeros(self.width)
        for columns, piece in zip(self.columns, pieces, strict=True):
            vector[columns] = piece
        self.world.allreduce(vector.view(np.int64))  # exact: each entry is 0 on all ranks but one
        return vector

    def total(self, term: Callable[[int], Array], size: int) -> Array:
        """Return the sum of a vector of `size` values for every shard. All ranks call this together.

        `term(k)` gives that of this rank's k-th shard. The terms are added along one binary tree over the shards, so
        the number of ranks changes no bit.
        """
        world = self.world

        def subtotal(first: int, end: int) -> Array:
            """Return the sum over those shards. It is valid only on the owner of the first."""
            if end <= self._mine.start or first >= self._mine.stop:
                return _NOTHING
            if end - first == 1:
                return term(first - self._mine.start)
            middle = (first + end) // 2
            left = subtotal(first, middle)
            right = subtotal(middle, end)
            owns_left = self._owners[first] == world.rank
            owns_right = self._owners[middle] == world.rank
            if owns_left and not owns_right:
                right = world.receive(self._owners[middle], size)
            if owns_right and not owns_left:
                send(right, self._owners[first])
            return np.asarray(left + right) if owns_left else left

        with world.sending() as send:
            own_total = subtotal(0, len(self._owners)) if self._mine else _NOTHING
        total = own_total if world.rank == 0 else np.zeros(size)
        world.allreduce(total.view(np.int64))  # a broadcast from rank 0
        return total

    def _unpack(self, parcel: Array, row_numbers: Array, shards: Sequence[Array]) -> None:
        for columns, values in zip(self.columns, shards, strict=True):
            first = columns.start - self.columns[0].start
            values[row_numbers] = parcel[:, first : first + values.shape[1]]
