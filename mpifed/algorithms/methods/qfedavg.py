"""q-FedAvg: fairness by weighing the clients with the highest loss most."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mpifed.algorithms.base import Algorithm, Cohort, ServerView
from mpifed.errors import BadInput
from mpifed.experiment.algorithm import FineTuningSettings
from mpifed.experiment.fields import NonNegative, setting
from mpifed.experiment.traits import Trait

if TYPE_CHECKING:
    from torch import Tensor

    from mpifed.ragged import Array

_LEAST_LOSS = 1e-10


class QFedAvg(Algorithm):
    """Each update is weighed by F^q, where F is its client's loss before it trains, and the step is shortened to match.

        U = sum(F^q Delta) / sum(F^q + q F^(q - 1) |Delta|^2 / eta)

    Both sums are divided by sum(F^q) here, since F^q itself may be too small or too large to add. A client counts as
    often as it was drawn. The shares P are for that draw, and play no other part.

    Li, Sanjabi, Beirami and Smith, 2020, "Fair Resource Allocation in Federated Learning".
    """

    class Settings(FineTuningSettings):
        q: NonNegative = setting("How much more a client with a high loss counts; 0 is FedAvg with uniform weights")
        traits = (Trait.TAKES_NO_FACTORS,)

    settings: Settings
    needs_losses = True

    def coefficients(self, cohort: Cohort) -> Array:
        losses = cohort.start_losses + _LEAST_LOSS
        if losses.min() <= 0:
            raise BadInput(
                f"q-FedAvg takes a power of each loss, and one is {losses.min():.3g}. Make model.loss positive."
            )
        powers = cohort.draws * (losses / losses.max()) ** self.settings.q
        coefficients: Array = powers / powers.sum()
        return coefficients

    def server_step(self, update: Tensor, view: ServerView) -> Tensor:
        curvatures = self.settings.q * view.norms**2 / ((view.start_losses + _LEAST_LOSS) * view.local_lr)
        return update / (1 + float((view.coefficients * curvatures).sum()))
