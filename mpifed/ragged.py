"""Groups of unequal size, laid end to end in one array."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def starts(sizes: Array) -> Array:
    """Return where each group begins: sizes (2, 1) give 0, 2."""
    return np.asarray(np.cumsum(sizes) - sizes)


def owners(sizes: Array) -> Array:
    """Return each element's group: sizes (2, 1) give 0, 0, 1."""
    return np.repeat(np.arange(len(sizes)), sizes)


def positions(sizes: Array) -> Array:
    """Return each element's place in its group: sizes (2, 1) give 0, 1, 0."""
    return np.asarray(np.arange(sizes.sum()) - np.repeat(starts(sizes), sizes))


@dataclass(frozen=True)
class Groups:
    """The row numbers of all clients, one client after another, and how many each client has."""

    rows: Array
    sizes: Array

    @classmethod
    def by_owner(cls, rows: Array, owner: Array, clients: int) -> "Groups":
        """Group rows by the client that owns each. A client's rows keep their order."""
        return cls(rows[np.argsort(owner, kind="stable")], np.bincount(owner, minlength=clients))

    @cached_property
    def starts(self) -> Array:
        return starts(self.sizes)

    def rows_of(self, clients: Array) -> Array:
        """Return the rows of those clients, one client after another."""
        sizes = self.sizes[clients]
        return np.asarray(self.rows[np.repeat(self.starts[clients], sizes) + positions(sizes)])
