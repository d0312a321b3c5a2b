"""Label skew by a Dirichlet distribution."""

from typing import Annotated

import numpy as np
from numpy.random import RandomState
from pydantic import Field

from mpifed import ragged
from mpifed.data.partitions.dealing import apportion, dirichlet_shares, owners_by_row, shuffled_groups
from mpifed.data.partitions.strata import SkewedDealer
from mpifed.experiment.fields import Positive, setting
from mpifed.ragged import Array


class Dirichlet(SkewedDealer):
    """For each class k, draw p_k ~ Dir(alpha), and give client i the share p_ki of that class's samples.

    Yurochkin et al. (2019), "Bayesian Nonparametric Federated Learning of Neural Networks". The usual code draws
    again until every client is large enough, which may never end. Here small clients are topped up instead.
    """

    class Settings(SkewedDealer.Settings):
        alpha: Positive = setting("Concentration of each class's shares; smaller is more skewed")
        min_samples: Annotated[int, Field(ge=0, le=10**9)] = setting("Top smaller clients up to this", 1)
        capped: bool = setting("A client that holds its even share gets none of the later classes", False)

    settings: Settings

    def deal(self, labels: Array, classes: int, random: RandomState) -> Array:
        self.require_samples(len(labels), each=self.settings.min_samples)
        by_class = shuffled_groups(labels, classes, random)
        owner = owners_by_row(by_class.rows, self._takers(by_class.sizes, random))
        self._top_up(owner, random)
        return owner

    def _takers(self, class_sizes: Array, random: RandomState) -> Array:
        """Return the client of each sample, class after class."""
        clients = self.settings.clients
        limit = class_sizes.sum() / clients if self.settings.capped else np.inf
        held = np.zeros(clients, np.int64)
        owners = []
        for size in class_sizes:
            # All clients are full only once no sample is left. An empty class then still makes its draws.
            takers = np.flatnonzero((held < limit) | (size == 0))
            counts = apportion(size, dirichlet_shares(self.settings.alpha, len(takers), random))
            held[takers] += counts
            owners.append(np.repeat(takers, counts))
        return np.concatenate(owners)

    def _top_up(self, owner: Array, random: RandomState) -> None:
        """Fill the clients that are below `min_samples`, always from whoever has the most."""
        held = shuffled_groups(owner, self.settings.clients, random)
        shortfall = np.maximum(self.settings.min_samples - held.sizes, 0)
        takers = ragged.owners(shortfall)
        from_the_largest = np.argsort(-ragged.positions(held.sizes), kind="stable")
        owner[held.rows[from_the_largest[: len(takers)]]] = takers
