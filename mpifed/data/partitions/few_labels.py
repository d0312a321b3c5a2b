"""Label skew in which each client holds only a few classes."""

from typing import Annotated

import numpy as np
from numpy.random import RandomState
from pydantic import Field

from mpifed.data.partitions.dealing import apportion, owners_by_row, shuffled_groups
from mpifed.data.partitions.strata import SkewedDealer
from mpifed.errors import BadInput
from mpifed.experiment.fields import Count, setting
from mpifed.ragged import Array


class FewLabels(SkewedDealer):
    """Client u holds the classes u, u + 1, ... modulo their number. A class is shared out among its holders.

    With `drawn`, this is the quantity-based label imbalance of NIID-Bench: Li, Diao, Chen and He (2022), "Federated
    Learning on Non-IID Data Silos: An Experimental Study".
    """

    class Settings(SkewedDealer.Settings):
        per_client: Count = setting("Labels that each client holds")
        size_sigma: Annotated[float, Field(ge=0, le=50)] = setting("Lognormal spread of a label's shares", 0.0)
        drawn: bool = setting("Draw each client's labels after its first at random, as NIID-Bench does", False)

    settings: Settings

    def deal(self, labels: Array, classes: int, random: RandomState) -> Array:
        self.require_samples(len(labels))
        by_class = shuffled_groups(labels, classes, random)
        held = self._classes_held(by_class.sizes, random)
        owners = []
        for label, size in enumerate(by_class.sizes):
            if size:
                holders = np.flatnonzero((held == label).any(axis=1))
                owners.append(self._share_out(label, size, holders, random))
        return owners_by_row(by_class.rows, np.concatenate(owners))

    def _classes_held(self, class_sizes: Array, random: RandomState) -> Array:
        """Return a row of classes for each client."""
        classes = len(class_sizes)
        clients = self.settings.clients
        per_client = self.settings.per_client
        if per_client > classes:
            raise BadInput(f"partition.per_client is {per_client}, but there are {classes} classes. Lower it.")
        # Client u starts at class u or, where that would leave classes out, after the classes of client u - 1.
        leaves_some_out = class_sizes[clients + per_client - 1 :].any()
        firsts = np.arange(clients) * (per_client if leaves_some_out else 1)
        offsets = np.tile(np.arange(per_client), (clients, 1))
        if self.settings.drawn:
            for own_offsets in offsets:
                own_offsets[1:] = 1 + random.permutation(classes - 1)[: per_client - 1]
        return np.asarray((firsts[:, None] + offsets) % classes)

    def _share_out(self, label: int, size: int, holders: Array, random: RandomState) -> Array:
        """Return the client of each of a class's samples. Every holder gets at least one."""
        if not len(holders):
            raise BadInput(f"No client would hold class {label}. Raise partition.clients or partition.per_client.")
        if len(holders) > size:
            raise BadInput(
                f"Class {label} has {size:,} samples for {len(holders):,} clients. "
                "Lower partition.clients or partition.per_client."
            )
        shares = random.lognormal(0, self.settings.size_sigma, len(holders))
        return np.repeat(holders, 1 + apportion(size - len(holders), shares))
