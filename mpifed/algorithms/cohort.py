"""What an algorithm is told of a round's updates before they are trained."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mpifed.ragged import Array


def _empty() -> Array:
    return np.zeros(0)


@dataclass(frozen=True)
class Cohort:
    """The updates that a round uses. Each array has one entry for each. `Algorithm.coefficients` gets it.

    Examples:
        >>> import numpy as np
        >>> cohort = mpifed.Cohort(np.array([0.75, 0.25]), np.array([2.0, 8.0]), np.array([2, 8]))
        >>> float(cohort.weights @ cohort.normalizers)  # FedNova's tau_eff
        3.5
    """

    weights: Array
    """p, which sums to 1."""
    normalizers: Array
    """A, the sum of the weights that the local solver gave its gradients."""
    steps: Array
    """The local steps that were taken."""
    clients: Array = field(default_factory=_empty)
    """Who sent each update. In an asynchronous round a client may come twice."""
    staleness: Array = field(default_factory=_empty)
    """The rounds that ended between each client's download and this one."""
    draws: Array = field(default_factory=_empty)
    """How many times each client was drawn. It trains once."""
    shares: Array = field(default_factory=_empty)
    """P, each client's weight among all clients."""
    chances: Array = field(default_factory=_empty)
    """The chance that a round uses an update of that client. It is empty unless the algorithm `needs_chances`."""
    start_losses: Array = field(default_factory=_empty)
    """The global model's loss on each client's training samples. It is empty unless the algorithm `needs_losses`."""
    population: int = 0
    """How many clients there are in all."""
    population_tau_eff: float = math.nan
    """The sum of P A over all clients. It is NaN unless the algorithm's settings ask for that tau_eff."""

    def take(self, places: Array) -> Cohort:
        """Return a copy that has only the updates at those places. Their weights stay as they are."""
        arrays: dict[str, Any] = {
            name: values[places] for name, values in vars(self).items() if np.ndim(values) and len(values)
        }
        return replace(self, **arrays)
