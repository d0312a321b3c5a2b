"""Clients that differ only in size."""

import numpy as np
from numpy.random import RandomState

from mpifed import ragged
from mpifed.data.partitions.dealing import Dealer, apportion, dirichlet_shares, owners_by_row, shuffled_groups
from mpifed.experiment.fields import Positive, setting
from mpifed.ragged import Array


class QuantitySkew(Dealer):
    """Draw q ~ Dir(alpha). Client i gets one sample and the share q_i of the rest, with the classes evenly mixed.

    Li, Diao, Chen and He (2022), "Federated Learning on Non-IID Data Silos: An Experimental Study".
    """

    class Settings(Dealer.Settings):
        alpha: Positive = setting("Concentration of the clients' sizes; smaller is more skewed")

    settings: Settings

    def deal(self, labels: Array, classes: int, random: RandomState) -> Array:
        self.require_samples(len(labels))
        clients = self.settings.clients
        by_class = shuffled_groups(labels, classes, random)
        sizes = 1 + apportion(len(labels) - clients, dirichlet_shares(self.settings.alpha, clients, random))
        # Ordered by how far through its class each sample is, any stretch of samples is an even mix.
        progress = (ragged.positions(by_class.sizes) + 0.5) / np.repeat(by_class.sizes, by_class.sizes)
        mixed_rows = by_class.rows[np.argsort(progress, kind="stable")]
        return owners_by_row(mixed_rows, ragged.owners(sizes))
