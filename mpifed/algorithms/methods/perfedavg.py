"""Per-FedAvg: meta-learning a global model that each client adapts in one step."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mpifed.algorithms.base import Update
from mpifed.algorithms.normalized_averaging import NormalizedAveraging, StepNormalizedSettings
from mpifed.experiment.fields import Positive, setting
from mpifed.experiment.traits import Trait

if TYPE_CHECKING:
    from torch import Tensor

    from mpifed.algorithms.block import Block
    from mpifed.engine.base import Batch

_FINITE_DIFFERENCE = 1e-3


class PerFedAvg(NormalizedAveraging):
    """Each client descends along the gradient that it would have after one step of adapting.

        q = g2(w - inner_lr g1(w))

    The gradients g1, g2 and g3 are of separate batches. The Hessian-free form descends along q - inner_lr H q,
    where H q is a central difference of g3 along q.

    Fallah, Mokhtari and Ozdaglar, 2020, "Personalized Federated Learning with Theoretical Guarantees:
    A Model-Agnostic Meta-Learning Approach".
    """

    class Settings(StepNormalizedSettings):
        inner_lr: Positive = setting("Rate of the inner steps")
        hessian_free: bool = setting("Add the finite-difference Hessian term", False)
        traits = (Trait.NO_PROXIMAL_TERM,)

    settings: Settings
    personal = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.gradients_per_step = 4 if settings.hessian_free else 2

    def train(self, block: Block) -> Update:
        def first_order(w: Tensor, first: Batch, second: Batch) -> Tensor:
            return block.gradient(self._adapted(block, w, first), second)

        def hessian_free(w: Tensor, first: Batch, second: Batch, third: Batch) -> Tensor:
            q = first_order(w, first, second)
            nudge = _FINITE_DIFFERENCE * q
            difference = block.gradient(w + nudge, third) - block.gradient(w - nudge, third)
            return q - self.settings.inner_lr / (2 * _FINITE_DIFFERENCE) * difference

        if self.settings.hessian_free:
            trained = block.descend(direction=hessian_free, batches=3)
        else:
            trained = block.descend(direction=first_order, batches=2)
        return Update(trained.sub_(block.start))

    def personalize(self, block: Block) -> Tensor:
        return self._adapted(block, block.start, block.first_batch())

    def _adapted(self, block: Block, w: Tensor, batch: Batch) -> Tensor:
        return w - self.settings.inner_lr * block.gradient(w, batch)
