"""FedDyn: a dynamic regularizer against client drift."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mpifed.algorithms.base import Algorithm, Update
from mpifed.experiment.algorithm import FineTuningSettings
from mpifed.experiment.fields import Positive, setting

if TYPE_CHECKING:
    from torch import Tensor

    from mpifed.algorithms.block import Block


class FedDyn(Algorithm):
    """Each client adds alpha (y - x) - l_i to its gradients, where the linear term l_i learns its own gradient.

        l_i -= alpha Delta
        x += sum(p Delta) - sum(P l_i) / alpha

    Acar et al., 2021, "Federated Learning Based on Dynamic Regularization".
    """

    class Settings(FineTuningSettings):
        alpha: Positive = setting("Strength of the dynamic regularizer")

    settings: Settings
    client_state = ("linear_term",)
    server_state = ("linear_term",)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.pull = settings.alpha

    def train(self, block: Block) -> Update:
        linear_term = block.state("linear_term")
        delta = block.descend(correction=-linear_term).sub_(block.start)
        change = -self.settings.alpha * delta
        return Update(delta, state={"linear_term": linear_term + change}, sums={"linear_term": block.shares * change})

    def finish(self, update: Tensor, server: dict[str, Tensor]) -> Tensor:
        return update - server["linear_term"] / self.settings.alpha
