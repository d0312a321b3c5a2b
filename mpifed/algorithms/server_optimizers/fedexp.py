"""FedExP: a server rate that grows as the clients disagree."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from mpifed.algorithms.server_optimizers.base import ServerOptimizer
from mpifed.experiment.fields import Positive, setting
from mpifed.experiment.server import ServerSettings
from mpifed.experiment.traits import Trait

if TYPE_CHECKING:
    from torch import Tensor

    from mpifed.algorithms.base import ServerView


class FedExP(ServerOptimizer):
    """The step is U, lengthened by as much as the round's n updates cancel each other:

        x += max(1, sum(p |D|^2) / (2 (|U|^2 + n epsilon))) U

    D = (c / p) Delta is an update as the algorithm counts it, so that U = sum(p D). Under FedAvg it is Delta.

    Jhunjhunwala, Wang and Joshi, 2023, "FedExP: Speeding Up Federated Averaging via Extrapolation".
    """

    class Settings(ServerSettings):
        epsilon: Positive = setting("Bounds the step where the updates cancel", 1e-3)
        traits = (Trait.READS_UPDATE_NORMS,)

    settings: Settings

    def step(self, update: Tensor, view: ServerView, state: Mapping[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        counts = view.weights > 0
        weights = view.weights[counts]
        lengths = view.norms[counts] * view.coefficients[counts] / weights
        mean_square = float((weights * lengths**2).sum() / weights.sum())
        square_of_mean = float(update.norm()) ** 2
        rate = mean_square / (2 * (square_of_mean + len(weights) * self.settings.epsilon))
        return max(1.0, rate) * update, {}
