"""FedStale: synchronous rounds in which the absent clients count by their last updates."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from mpifed.algorithms.cached_updates import CachedUpdates
from mpifed.algorithms.normalized_averaging import PopulationNormalizedSettings
from mpifed.experiment.fields import setting
from mpifed.experiment.per_client import check_one_a_client
from mpifed.experiment.traits import Trait

if TYPE_CHECKING:
    from mpifed.algorithms.base import Cohort
    from mpifed.ragged import Array


def _checked_chances(value: Any) -> Any:
    numbers = value if isinstance(value, list) else [value]
    if value is None or all(type(number) in (int, float) and 0 < number <= 1 for number in numbers):
        return value
    raise ValueError("should be a number above 0 and up to 1, or a list with one a client")


class FedStale(CachedUpdates):
    """Each client counts by its last update h, and one that takes part corrects that, weighed by its chance q.

        U = beta sum_all(P h) + sum_used(P / q (Delta - beta h)), and then h = Delta

    The expected U is sum(P Delta) for any beta. For that, a round without updates must take its step too.
    With beta = 1 it is FedVARP, and with beta = 0 unbiased FedAvg.

    Rodio and Neglia, 2024, "FedStale: Leveraging Stale Client Updates in Federated Learning".
    """

    class Settings(PopulationNormalizedSettings):
        beta: Annotated[float, Field(ge=0, le=1)] = setting("Weight of the stale updates", 1.0)
        chances: Annotated[float | list[float] | None, BeforeValidator(_checked_chances)] = setting(
            "Each client's chance of taking part, where the schedule does not fix it: a number or a list", None
        )
        traits = (Trait.TAKES_NO_FACTORS,)

    settings: Settings
    steps_when_empty = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.beta = settings.beta
        self.needs_chances = settings.chances is None
        self._given_chances = np.asarray(settings.chances, np.float64)

    def coefficients(self, cohort: Cohort) -> Array:
        coefficients: Array = cohort.shares / self._chances(cohort) * self.settings.scales(cohort)
        return coefficients

    def _chances(self, cohort: Cohort) -> Array:
        if self.needs_chances:
            return cohort.chances
        check_one_a_client("algorithm.chances", self.settings.chances, cohort.population)
        return np.asarray(np.broadcast_to(self._given_chances, cohort.population)[cohort.clients])
