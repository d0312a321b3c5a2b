"""Clients that are all alike."""

import numpy as np
from numpy.random import RandomState

from mpifed.data.partitions.dealing import Dealer, owners_by_row
from mpifed.ragged import Array


class Iid(Dealer):
    """The samples are shuffled and dealt in turn, so the clients' sizes differ by at most one."""

    def deal(self, labels: Array, classes: int, random: RandomState) -> Array:
        samples = len(labels)
        self.require_samples(samples)
        return owners_by_row(random.permutation(samples), np.arange(samples) % self.settings.clients)
