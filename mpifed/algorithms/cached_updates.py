"""A base for the algorithms in which an absent client's last update stands in for it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mpifed.algorithms.base import Algorithm, Update
from mpifed.algorithms.normalized_averaging import PopulationNormalizedSettings

if TYPE_CHECKING:
    from torch import Tensor

    from mpifed.algorithms.delivery import Delivery


class CachedUpdates(Algorithm):
    """The server keeps each client's last update h, from 0, and a subclass gives the weights w of the arrivals.

        U = beta sum_all(P h) + sum_used(w (Delta - beta h)), and then h = Delta

    Its `coefficients` are w times the `scales` of its settings. The cache is the server's, so nothing more travels
    than under FedAvg. It is held as client state only so that it is spread over the ranks.
    """

    settings: PopulationNormalizedSettings
    client_state = ("cache",)
    server_memory = ("mean", "change")
    """sum(P h) as the round began, and what this round's arrivals add to that."""
    beta = 1.0

    def receive(self, delivery: Delivery) -> Update:
        scales = delivery.column(self.settings.scales(delivery.cohort))
        cached = delivery.state("cache")
        fresh = scales * delivery.delta
        change = delivery.column(delivery.cohort.shares) * (fresh - cached)
        # The coefficient includes the scale, which is for Delta alone.
        return Update(delivery.delta - self.beta * cached / scales, state={"cache": fresh}, sums={"change": change})

    def finish(self, update: Tensor, server: dict[str, Tensor]) -> Tensor:
        update = update + self.beta * server["mean"]
        server["mean"] += server["change"]
        server["change"].zero_()
        return update
