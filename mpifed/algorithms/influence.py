"""How much each client counts in a whole run's steps. `weight_gap` compares that with its share of the objective."""

import numpy as np

from mpifed.ragged import Array


class Influence:
    """Adds up c A for each client."""

    def __init__(self, shares: Array) -> None:
        self._shares = shares
        self._sums = np.zeros(len(shares))

    def add(self, rounds: Array, clients: Array, weights: Array, influences: Array) -> None:
        """Take in the run's next updates, in their order, each with its p and its c A."""
        np.add.at(self._sums, clients, influences)

    def by_client(self) -> Array:
        return self._sums


class CachedInfluence(Influence):
    """The same where each client also counts by its last update h, as in U = sum_all(P h) + sum_used(p (Delta - h)).

    An update is worth c A / p local steps. It counts P times that in each later step, until the next takes its place.
    """

    def __init__(self, shares: Array) -> None:
        super().__init__(shares)
        self._round = 0
        self._steps = 0
        """The server's steps so far. A round without updates takes none."""
        self._cached_worths = np.zeros(len(shares))
        self._cached_at = np.zeros(len(shares), np.int64)

    def add(self, rounds: Array, clients: Array, weights: Array, influences: Array) -> None:
        used = np.flatnonzero(weights)
        if not len(used):
            return
        steps = self._steps + np.cumsum(np.diff(rounds[used], prepend=self._round) > 0)
        self._round = int(rounds[used[-1]])
        self._steps = int(steps[-1])

        by_client = np.argsort(clients[used], kind="stable")
        rows = used[by_client]
        self._replace_cached(clients[rows], steps[by_client], weights[rows], influences[rows] / weights[rows])

    def by_client(self) -> Array:
        return np.asarray(self._sums + self._shares * self._cached_worths * (self._steps - self._cached_at))

    def _replace_cached(self, clients: Array, steps: Array, weights: Array, worths: Array) -> None:
        """Count updates that are sorted by client, and those whose places they take."""
        is_first = np.diff(clients, prepend=-1) > 0
        old_worths = np.where(is_first, self._cached_worths[clients], np.roll(worths, 1))
        old_steps = np.where(is_first, self._cached_at[clients], np.roll(steps, 1))
        while_cached = self._shares[clients] * old_worths * (steps - old_steps)
        np.add.at(self._sums, clients, while_cached + weights * (worths - old_worths))
        self._cached_worths[clients] = worths  # the last assignment is the one that stays
        self._cached_at[clients] = steps


def make_influence(shares: Array, counts_last_updates: bool) -> Influence:
    """Return an empty sum, for an algorithm with or without the trait `COUNTS_LAST_UPDATES`."""
    return CachedInfluence(shares) if counts_last_updates else Influence(shares)
