"""A round's updates, as a robust rule sees them. No rank holds them whole."""

from collections.abc import Callable
from functools import reduce

import numpy as np
import torch

from mpifed.errors import BadInput, blamed_on
from mpifed.parallel.slices import Slices
from mpifed.ragged import Array
from mpifed.randomness import derive, seed_globals, streams_set_aside


class Updates:
    """One row for each. All ranks call its methods together, and get the same results."""

    def __init__(self, slices: Slices, values: list[Array], count: int, previous: Array, key: int = 0) -> None:
        self._key = key
        self._slices, self._values, self._count = slices, values, count
        self.previous = previous
        """What the rule gave in the last round, or zeros."""
        self.last_weights: Array | None = None
        """Of the latest weighted sum, on the updates as they were before any averaging."""
        self._averagings: list[Array] = []

    def __len__(self) -> int:
        return self._count

    def by_coordinate(self, function: Callable[[Array], Array]) -> Array:
        """The vector that `function` makes, when it gets some columns of all rows and gives a number for each."""
        with (
            self._slices.world.together(),
            blamed_on("The function given to by_coordinate failed", "Fix it."),
            streams_set_aside(),
        ):
            self._key, pieces = derive(self._key, 0), []
            for columns, values in zip(self._slices.columns, self._values, strict=True):
                seed_globals(derive(self._key, columns.start))
                pieces.append(np.asarray(function(values.copy()), np.float64))
            if any(piece.shape != values.shape[1:] for piece, values in zip(pieces, self._values, strict=True)):
                raise BadInput("The function given to by_coordinate should give a number a column. Reduce over axis 0.")
        return self._slices.joined(pieces)

    def weighted_sum(self, weights: Array) -> Array:
        column = np.asarray(weights, np.float64).reshape(self._count, 1)
        self.last_weights = reduce(np.matmul, reversed(self._averagings), column[:, 0])
        return self._slices.joined([(column * values).sum(axis=0) for values in self._values])

    def distances_to(self, vector: Array | float) -> Array:
        whole = np.broadcast_to(np.asarray(vector, np.float64), self._slices.width)

        def squares(number: int) -> Array:
            return np.asarray(np.square(self._values[number] - whole[self._slices.columns[number]]).sum(axis=1))

        return np.sqrt(self._slices.total(squares, self._count))

    def squared_distances(self) -> Array:
        """Between all rows. They come from differences, since a Gram matrix cancels where rows are close."""

        def squares(number: int) -> Array:
            return torch.pdist(torch.tensor(self._values[number], dtype=torch.float64)).square_().numpy()

        pairs, matrix = np.triu_indices(self._count, 1), np.zeros((self._count, self._count))
        matrix[pairs] = self._slices.total(squares, len(pairs[0]))
        return np.asarray(matrix + matrix.T)

    def replace_by_means(self, members: Array) -> None:
        """Row i becomes the mean of the rows that `members[i]` flags."""
        weights = torch.tensor(members / members.sum(axis=1, keepdims=True))
        for number, values in enumerate(self._values):
            self._values[number] = (weights @ torch.tensor(values, dtype=torch.float64)).numpy().astype(values.dtype)
        self._count = len(members)
        self._averagings.append(weights.numpy())
