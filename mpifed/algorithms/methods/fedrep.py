"""FedRep: a shared representation under personal heads."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mpifed.algorithms.base import Update
from mpifed.algorithms.normalized_averaging import NormalizedAveraging, StepNormalizedSettings
from mpifed.experiment.fields import Steps, setting
from mpifed.experiment.traits import Trait

if TYPE_CHECKING:
    from mpifed.algorithms.block import Block


class FedRep(NormalizedAveraging):
    """Each client first fits its personal layers, and then trains the shared ones under them.

    The personal layers are those of `model.personal`, or else the last layer.

    Collins, Hassani, Mokhtari and Shakkottai, 2021, "Exploiting Shared Representations for Personalized
    Federated Learning".
    """

    class Settings(StepNormalizedSettings):
        head_steps: Steps = setting("Steps on the personal layers, before those on the rest")
        traits = (Trait.PERSONAL_LAYERS, Trait.SEVERAL_DESCENTS)

    settings: Settings
    personal = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.extra_steps = settings.head_steps

    def train(self, block: Block) -> Update:
        with_fitted_head = block.descend(only=block.personal, steps=self.settings.head_steps)
        trained = block.descend(with_fitted_head, only=~block.personal)
        return Update(trained.sub_(block.start))
