"""FedSAM, as the one file that would make it a built-in algorithm."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mpifed.algorithms.base import Algorithm, Update
from mpifed.experiment.algorithm import FineTuningSettings
from mpifed.experiment.fields import Positive, setting

if TYPE_CHECKING:
    from torch import Tensor

    from mpifed.algorithms.block import Block
    from mpifed.engine.base import Batch


class FedSam(Algorithm):
    """Each gradient is taken a little way uphill, at y + rho g / |g|, which favours flat minima.

    Qu et al., 2022, "Generalized Federated Learning via Sharpness Aware Minimization".
    """

    class Settings(FineTuningSettings):
        rho: Positive = setting("How far uphill each gradient is taken", 0.05)

    settings: Settings
    gradients_per_step = 2

    def train(self, block: Block) -> Update:
        def uphill_gradient(y: Tensor, batch: Batch) -> Tensor:
            gradient = block.gradient(y, batch)
            uphill = gradient / gradient.norm(dim=1, keepdim=True)
            return block.gradient(y + self.settings.rho * uphill, batch)

        return Update(block.descend(direction=uphill_gradient) - block.start)
