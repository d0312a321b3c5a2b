"""FedAdam, FedYogi and FedAdagrad, which differ only in their second moment.

Reddi et al., 2021, "Adaptive Federated Optimization".
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING

from mpifed.algorithms.server_optimizers.base import ServerOptimizer
from mpifed.experiment.fields import Positive, setting
from mpifed.experiment.server import ServerSettings
from mpifed.experiment.traits import Trait

if TYPE_CHECKING:
    from torch import Tensor

    from mpifed.algorithms.base import ServerView

_BETA1 = 0.9
_BETA2 = 0.99
_EPSILON = 1e-3


class AdaptiveOptimizer(ServerOptimizer):
    """The step is lr m / (sqrt(v) + epsilon), where m = beta1 m + (1 - beta1) U, and the second moment v follows U^2.

    As in the paper, neither moment is corrected for its bias.
    """

    class Settings(ServerSettings):
        lr: Positive = setting("Server learning rate", 0.01)
        traits = (Trait.ADAPTIVE_SERVER,)

    settings: Settings
    working_vectors = 6

    def step(self, update: Tensor, view: ServerView, state: Mapping[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        m = _BETA1 * state.get("mean", 0) + (1 - _BETA1) * update
        v = self.second_moment(state.get("spread", 0), update * update)
        return self.settings.lr * m / (v.sqrt() + _EPSILON), {"mean": m, "spread": v}

    @abstractmethod
    def second_moment(self, v: Tensor | float, square: Tensor) -> Tensor:
        """Return the next v, from the last one and the square of this round's update."""


class FedAdam(AdaptiveOptimizer):
    """v is a moving average of U^2."""

    def second_moment(self, v: Tensor | float, square: Tensor) -> Tensor:
        return _BETA2 * v + (1 - _BETA2) * square


class FedYogi(AdaptiveOptimizer):
    """v moves towards U^2 by an amount that does not depend on how far away it is."""

    def second_moment(self, v: Tensor | float, square: Tensor) -> Tensor:
        return v - (1 - _BETA2) * square * (v - square).sign()


class FedAdagrad(AdaptiveOptimizer):
    """v is the sum of all U^2 so far."""

    def second_moment(self, v: Tensor | float, square: Tensor) -> Tensor:
        return v + square
