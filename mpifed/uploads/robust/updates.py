"""A round's updates, as an aggregation rule sees them."""

import copy
from collections.abc import Callable

import numpy as np
import torch

from mpifed.errors import BadInput, blamed_on
from mpifed.parallel.column_shards import ColumnShards
from mpifed.ragged import Array
from mpifed.randomness import derive, seed_globals, streams_set_aside


class ShardedUpdates:
    """A matrix with a row for each update, whose columns are spread over the ranks so that none holds it whole.

    All ranks call its methods together, and get the same results. Built-in rules and users' rules get the same object.

    Attributes:
        previous: What the rule gave in the last round, or zeros.
        tolerate: f, the attackers to expect. It is 0 if `aggregator.tolerate` is not set.
        key: The round's key of randomness.
        recorded_weights: What `record_weights` was given, traced back to the updates that the clients sent.
    """

    def __init__(
        self, sharding: ColumnShards, shards: list[Array], count: int, previous: Array, tolerate: int, key: int
    ) -> None:
        """`shards` has a matrix of `count` rows for each shard of this rank."""
        self.previous = previous
        self.tolerate = tolerate
        self.key = key
        self.recorded_weights: Array | None = None
        self._sharding = sharding
        self._shards = shards
        self._count = count
        self._call_key = derive(key, count)
        self._averaging_matrices: list[Array] = []

    def __len__(self) -> int:
        return self._count

    def __deepcopy__(self, memo: object) -> "ShardedUpdates":
        """Return updates for a second call of a rule. They share the shards' matrices, to which no method writes."""
        twin = copy.copy(self)
        twin.previous = self.previous.copy()
        twin._shards = list(self._shards)
        twin._averaging_matrices = list(self._averaging_matrices)
        return twin

    def by_coordinate(self, function: Callable[[Array], Array]) -> Array:
        """Return the vector that `function` makes. It gets some columns of all rows, and gives a number for each."""
        self._call_key = derive(self._call_key, 0)
        pieces = []
        with (
            self._sharding.world.together(),
            blamed_on("The function given to by_coordinate failed", "Fix it."),
            streams_set_aside(),
        ):
            for columns, shard in zip(self._sharding.columns, self._shards, strict=True):
                # The draws are keyed by the columns, so it does not matter which rank holds them.
                seed_globals(derive(self._call_key, columns.start))
                piece = np.asarray(function(shard.copy()), np.float64)
                if piece.shape != shard.shape[1:]:
                    raise BadInput(
                        "The function given to by_coordinate should give a number a column. Reduce over axis 0."
                    )
                pieces.append(piece)
        return self._sharding.joined(pieces)

    def weighted_sum(self, weights: Array) -> Array:
        """Return the sum of the rows, each times its weight."""
        column = self._as_column(weights)
        return self._sharding.joined([(column * shard).sum(axis=0) for shard in self._shards])

    def distances_to(self, vector: Array | float) -> Array:
        """Return each row's Euclidean distance to the vector. A number stands for a vector that is full of it."""
        point = np.broadcast_to(np.asarray(vector, np.float64), self._sharding.width)

        def squares_in_shard(number: int) -> Array:
            differences = self._shards[number] - point[self._sharding.columns[number]]
            return np.asarray(np.square(differences).sum(axis=1))

        return np.sqrt(self._sharding.total(squares_in_shard, self._count))

    def squared_distances(self) -> Array:
        """Return the n x n squared distances between the rows.

        They come from differences, since the terms of a Gram matrix cancel where rows are close.
        """

        def squares_in_shard(number: int) -> Array:
            shard = torch.tensor(self._shards[number], dtype=torch.float64)
            return torch.pdist(shard).square_().numpy()

        rows, columns = np.triu_indices(self._count, 1)
        upper_triangle = np.zeros((self._count, self._count))
        upper_triangle[rows, columns] = self._sharding.total(squares_in_shard, len(rows))
        return np.asarray(upper_triangle + upper_triangle.T)

    def replace_by_means(self, members: Array) -> None:
        """Make row i the mean of the rows that `members[i]` flags. There are then as many rows as `members` has."""
        averaging = torch.tensor(members / members.sum(axis=1, keepdims=True))
        for number, shard in enumerate(self._shards):
            means = averaging @ torch.tensor(shard, dtype=torch.float64)
            self._shards[number] = means.numpy().astype(shard.dtype)
        self._count = len(members)
        self._averaging_matrices.append(averaging.numpy())

    def record_weights(self, weights: Array) -> None:
        """Tell the trace how much each row counts in the rule's result. Otherwise it shows equal weights."""
        recorded = self._as_column(weights)[:, 0].copy()
        for averaging in reversed(self._averaging_matrices):
            recorded = recorded @ averaging
        self.recorded_weights = recorded

    def _as_column(self, weights: Array) -> Array:
        return np.asarray(weights, np.float64).reshape(self._count, 1)
