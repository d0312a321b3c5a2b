"""Which client holds each sample, and in which split."""

from dataclasses import dataclass

import numpy as np

from mpifed.data.corpus import NOBODY
from mpifed.ragged import Array, Groups


@dataclass(frozen=True)
class Ownership:
    """Each sample's owner and split. A hold-out changes `split` in place."""

    owner: Array
    split: Array
    clients: int
    order: Array
    """The order in which rows are listed."""

    def by_client(self, split: int) -> Groups:
        """Return each client's rows of a split."""
        rows = self._rows_where((self.split == split) & (self.owner != NOBODY))
        return Groups.by_owner(rows, self.owner[rows], self.clients)

    def common(self, split: int) -> Array:
        """Return the rows of a split that belong to no client."""
        return self._rows_where((self.split == split) & (self.owner == NOBODY))

    def _rows_where(self, is_wanted: Array) -> Array:
        return np.asarray(self.order[is_wanted[self.order]])
