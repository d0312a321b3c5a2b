"""FedAvg and FedProx, which differ only in the local solver's proximal term."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from mpifed.algorithms.base import Algorithm
from mpifed.experiment.algorithm import FineTuningSettings

if TYPE_CHECKING:
    from mpifed.experiment.sections import Sections


class FedAvg(Algorithm):
    """Each client descends from the global model, and the server takes the weighted mean: x += sum(p Delta).

    McMahan et al., 2017, "Communication-Efficient Learning of Deep Networks from Decentralized Data".
    """

    class Settings(FineTuningSettings):
        def problems(self, experiment: Sections) -> Iterator[str]:
            if experiment.local.mu:
                yield "FedAvg with local.mu above 0 is FedProx. Set local.mu = 0, or algorithm.kind = fedprox."

    asynchronous = True


class FedProx(Algorithm):
    """FedAvg whose clients add mu (y - x) to each gradient, which keeps their models y near the global model x.

    Li et al., 2020, "Federated Optimization in Heterogeneous Networks".
    """

    class Settings(FineTuningSettings):
        def problems(self, experiment: Sections) -> Iterator[str]:
            if not experiment.local.mu:
                yield "FedProx with local.mu = 0 is FedAvg. Set local.mu, or algorithm.kind = fedavg."

    asynchronous = True
