"""A matrix whose columns are spread over the ranks, in slices whose bounds depend on its width alone."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from mpifed.parallel.world import World
from mpifed.ragged import Array

_USUAL_WIDTH, _FEWEST, _MOST = 1024, 8, 1024


class Slices:
    def __init__(self, width: int, world: World) -> None:
        count = min(width, max(_FEWEST, min(width // _USUAL_WIDTH, _MOST)))
        self.width, self.world = width, world
        self._bounds = (np.arange(count + 1) * width // count).tolist()
        self._owners = (np.arange(count) * world.size // count).tolist()
        self._firsts = np.searchsorted(self._owners, np.arange(world.size + 1)).tolist()
        self._mine = range(*self._firsts[world.rank :][:2])
        self.columns = [slice(*self._bounds[number : number + 2]) for number in self._mine]
        """Of this rank's slices."""

    def parcels(self, rows: Array) -> list[Array]:
        """Each rank's part of some whole rows. They are copies, so that each can be freed by itself."""
        return [rows[:, self._bounds[first] : self._bounds[end]].copy() for first, end in pairwise(self._firsts)]

    def exchanged(self, parcels: list[tuple[Array, list[Array]]], rows: int, dtype: np.dtype[Any]) -> list[Array]:
        """On all ranks together: this rank's slices of all rows, from everyone's (row numbers, parcels).

        It frees the parcels as they go.
        """
        slices = [np.zeros((rows, columns.stop - columns.start), dtype) for columns in self.columns]
        me, ranks = self.world.rank, self.world.size
        for to in range(me, me + ranks):
            sent = {to % ranks: [(numbers, parts[to % ranks]) for numbers, parts in parcels]}
            for _, parts in parcels:
                parts[to % ranks] = np.zeros(0)
            for pairs in self.world.exchange(sent, [(2 * me - to) % ranks]):
                for numbers, part in pairs:
                    for columns, values in zip(self.columns, slices, strict=True):
                        first = columns.start - self.columns[0].start
                        values[numbers] = part[:, first : first + values.shape[1]]
        return slices

    def joined(self, pieces: Sequence[Array]) -> Array:
        """On all ranks together: the whole vector, from a piece for each slice."""
        vector = np.zeros(self.width)
        for columns, piece in zip(self.columns, pieces, strict=True):
            vector[columns] = piece
        self.world.allreduce(vector.view(np.int64))  # exact: each entry is 0 on all ranks but one
        return vector

    def total(self, term: Callable[[int], Array], size: int) -> Array:
        """On all ranks together: the sum over all slices of `term(place among this rank's)`.

        The terms are added along one binary tree, so that the number of ranks changes no bit.
        """
        world, owners = self.world, self._owners

        def subtotal(first: int, end: int) -> Array:
            """It counts only on the owner of `first`."""
            if end <= self._mine.start or first >= self._mine.stop:
                return np.zeros(0)
            if end - first == 1:
                return term(first - self._mine.start)
            middle = (first + end) // 2
            left, right = subtotal(first, middle), subtotal(middle, end)
            if owners[first] == world.rank:
                return np.asarray(
                    left + (right if owners[middle] == world.rank else world.receive(owners[middle], size))
                )
            if owners[middle] == world.rank:
                send(right, owners[first])
            return left

        with world.sending() as send:
            found = subtotal(0, len(owners)) if self._mine else np.zeros(0)
        total = found if world.rank == 0 else np.zeros(size)
        world.allreduce(total.view(np.int64))
        return total
