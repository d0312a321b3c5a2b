"""Ditto: a personal model beside the global one."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mpifed.algorithms.base import Update
from mpifed.algorithms.kept_models import KEPT_MODEL, KeepsPersonalModels
from mpifed.experiment.algorithm import AlgorithmSettings
from mpifed.experiment.fields import NonNegative, setting
from mpifed.experiment.traits import Trait

if TYPE_CHECKING:
    from mpifed.algorithms.block import Block


class Ditto(KeepsPersonalModels):
    """The global model x is FedAvg's. On the same batches, each client trains its own v along g(v) + lam (v - x).

    Li, Hu, Beirami and Smith, 2021, "Ditto: Fair and Robust Federated Learning Through Personalization".
    """

    class Settings(AlgorithmSettings):
        lam: NonNegative = setting("Pull of the personal model towards the global one")
        traits = (Trait.NO_PROXIMAL_TERM, Trait.SEVERAL_DESCENTS)

    settings: Settings
    gradients_per_step = 2

    def train(self, block: Block) -> Update:
        delta = block.descend().sub_(block.start)
        with block.own_buffers():
            personal = block.descend(self.personalize(block), pull=self.settings.lam)
        return Update(delta, state={KEPT_MODEL: personal})
