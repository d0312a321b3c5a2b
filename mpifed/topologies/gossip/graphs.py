"""Who sends to whom, and how much each model counts where it arrives.

A graph joins peers: the clients that have training samples, numbered from 0 in their order.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mpifed.errors import BadInput
from mpifed.ragged import Array

_SHORTEST_SIDE = 3
"""On a shorter side of a torus, the two neighbours would be the same peer."""


class Links(NamedTuple):
    """The entries of a mixing matrix W that are off its diagonal. The diagonal has the rest of each row."""

    senders: Array
    receivers: Array
    weights: Array


class CompleteGraph:
    """Everyone sends to everyone, so each peer gets the plain mean. Its links are never listed."""

    def __init__(self, size: int) -> None:
        self.degrees = np.full(size, size - 1)

    def fan_out(self, round_number: int, present: Array) -> Array:
        return np.full(len(present), len(present) - 1)

    def largest_heard(self, round_number: int, present: Array, values: Array) -> Array:
        return np.full(len(present), values.max())


class SparseGraph(ABC):
    """A graph whose links are few enough to list."""

    degrees: Array
    """How many others each peer sends to in a round that nobody misses."""

    @abstractmethod
    def links(self, round_number: int, present: Array) -> Links:
        """Return a round's links among the peers that are present."""

    def fan_out(self, round_number: int, present: Array) -> Array:
        """Return how many of the others each present peer sends to."""
        senders = self.links(round_number, present).senders
        return np.bincount(senders, minlength=len(self.degrees))[present]

    def largest_heard(self, round_number: int, present: Array, values: Array) -> Array:
        """Given a value of each present peer, return for each the largest among its own and its senders'."""
        links = self.links(round_number, present)
        by_peer = np.zeros(len(self.degrees))
        by_peer[present] = values
        np.maximum.at(by_peer, links.receivers, by_peer[links.senders])
        return np.asarray(by_peer[present])

    def _among(self, present: Array, senders: Array, receivers: Array) -> tuple[Array, Array]:
        """Return the links that have both of their ends present."""
        is_present = np.zeros(len(self.degrees), bool)
        is_present[present] = True
        is_kept = is_present[senders] & is_present[receivers]
        return senders[is_kept], receivers[is_kept]


Graph = CompleteGraph | SparseGraph


class UndirectedGraph(SparseGraph):
    """Links that carry models both ways, with Metropolis weights: W_ij = 1 / (1 + max(degree i, degree j)).

    The degrees count only the peers that are present. So W is always symmetric, and mixing keeps the mean model.

    Xiao and Boyd, 2004, "Fast Linear Iterations for Distributed Averaging".
    """

    def __init__(self, size: int, ends: Array, other_ends: Array) -> None:
        """A link that is given twice counts once, and one from a peer to itself not at all."""
        both_ways = np.concatenate([ends * size + other_ends, other_ends * size + ends])
        senders, receivers = np.divmod(np.unique(both_ways), size)
        self._senders = senders[senders != receivers]
        self._receivers = receivers[senders != receivers]
        self.degrees = np.bincount(self._senders, minlength=size)

    def links(self, round_number: int, present: Array) -> Links:
        senders, receivers = self._among(present, self._senders, self._receivers)
        degrees = np.bincount(senders)
        return Links(senders, receivers, 1 / (1 + np.maximum(degrees[senders], degrees[receivers])))


class ExponentialGraph(SparseGraph):
    """Peer i sends to i + 2^j mod m, for each 2^j below m. A peer weighs all that it gets, and itself, equally.

    The weight of a sender that is absent stays on the receiver's own model.

    Ying et al., 2021, "Exponential Graph is Provably Efficient for Decentralized Deep Training".
    """

    def __init__(self, size: int) -> None:
        self._hops = 2 ** np.arange((size - 1).bit_length())
        self.degrees = np.full(size, len(self._hops_in(round_number=1)))

    def links(self, round_number: int, present: Array) -> Links:
        hops = self._hops_in(round_number)
        targets = (present[:, None] + hops) % len(self.degrees)
        senders, receivers = self._among(present, present.repeat(len(hops)), targets.ravel())
        return Links(senders, receivers, np.full(len(senders), 1 / (1 + len(hops))))

    def _hops_in(self, round_number: int) -> Array:
        return np.asarray(self._hops)


class OnePeerGraph(ExponentialGraph):
    """The exponential graph, with one of its hops in each round. They take turns, the shortest first."""

    def _hops_in(self, round_number: int) -> Array:
        return np.roll(self._hops, 1 - round_number)[:1]


def ring(size: int) -> UndirectedGraph:
    """Return the graph that links each peer to the one before it and the one after it."""
    peers = np.arange(size)
    return UndirectedGraph(size, peers, np.roll(peers, 1))


def torus(size: int) -> UndirectedGraph:
    """Return the wrapped grid that is nearest to a square. The peers fill it row by row."""
    rows = _rows_of_torus(size)
    if rows < _SHORTEST_SIDE:
        larger = next(count for count in itertools.count(size) if _rows_of_torus(count) >= _SHORTEST_SIDE)
        raise BadInput(
            f"topology.graph = torus needs a grid of at least {_SHORTEST_SIDE} by {_SHORTEST_SIDE}, and the {size:,} "
            f"clients with training samples fill none. Use a number such as {larger:,}, or another graph."
        )
    grid = np.arange(size).reshape(rows, -1)
    above_and_left = np.stack([np.roll(grid, 1, axis) for axis in (0, 1)])
    return UndirectedGraph(size, np.tile(grid.ravel(), 2), above_and_left.ravel())


def _rows_of_torus(size: int) -> int:
    return max(rows for rows in range(1, math.isqrt(size) + 1) if size % rows == 0)


BUILT_IN: dict[str, Callable[[int], Graph]] = {
    "ring": ring,
    "torus": torus,
    "exponential": ExponentialGraph,
    "one_peer": OnePeerGraph,
    "complete": CompleteGraph,
}
"""Each makes its graph for a number of peers."""
