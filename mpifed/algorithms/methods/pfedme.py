"""pFedMe: personal models from Moreau envelopes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mpifed.algorithms.base import Update
from mpifed.algorithms.normalized_averaging import NormalizedAveraging, StepNormalizedSettings
from mpifed.experiment.fields import Count, Positive, setting
from mpifed.experiment.traits import Trait

if TYPE_CHECKING:
    from torch import Tensor

    from mpifed.algorithms.block import Block
    from mpifed.engine.base import Batch


class PFedMe(NormalizedAveraging):
    """On each batch, a client fits a personal model theta near its local model w, and then moves w towards it.

        theta -= inner_lr (g(theta) + lam (theta - w)), `inner_steps` times
        w descends along lam (w - theta)

    Both start at the global model in each round, so clients keep no state. The paper's beta is `server.lr`.

    Dinh, Tran and Nguyen, 2020, "Personalized Federated Learning with Moreau Envelopes".
    """

    class Settings(StepNormalizedSettings):
        inner_lr: Positive = setting("Rate of the inner steps")
        lam: Positive = setting("Pull between the personal and the local model")
        inner_steps: Count = setting("Inner steps on each batch", 5)
        traits = (Trait.NO_PROXIMAL_TERM,)

    settings: Settings
    personal = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.gradients_per_step = settings.inner_steps

    def train(self, block: Block) -> Update:
        local, _ = self._local_and_personal(block)
        return Update(local.sub_(block.start))

    def personalize(self, block: Block) -> Tensor:
        _, personal = self._local_and_personal(block)
        return personal

    def _local_and_personal(self, block: Block) -> tuple[Tensor, Tensor]:
        """Return w and theta after one round's steps."""
        settings = self.settings
        personal = block.copy_of_start()

        def envelope_gradient(w: Tensor, batch: Batch) -> Tensor:
            theta = personal[: len(w)]  # of the clients that are still working
            for _ in range(settings.inner_steps):
                gradient = block.gradient(theta, batch).add_(theta - w, alpha=settings.lam)
                theta.sub_(gradient, alpha=settings.inner_lr)
            return settings.lam * (w - theta)

        local = block.descend(direction=envelope_gradient)
        return local, personal
