"""CA2FL: buffered asynchronous rounds, calibrated by each client's cached update."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from mpifed.algorithms.cached_updates import CachedUpdates
from mpifed.algorithms.normalized_averaging import PopulationNormalizedSettings
from mpifed.experiment.fields import setting
from mpifed.experiment.traits import Trait

if TYPE_CHECKING:
    from mpifed.algorithms.base import Cohort
    from mpifed.ragged import Array


class Ca2fl(CachedUpdates):
    """A client counts in every step by its last update h, so one that arrives often weighs no more than the others.

        U = sum_all(h) / m + sum_used(Delta - h) / n

    There are m clients and n arrivals. Each arrival in turn sets h = Delta, also if its client comes twice. Staleness
    plays no part. With `weights = "samples"`, P and p take the place of 1 / m and 1 / n.

    Wang, Cao, Wu, Chen and Chen, 2024, "Tackling the Data Heterogeneity in Asynchronous Federated Learning with
    Cached Update Calibration".
    """

    class Settings(PopulationNormalizedSettings):
        weights: Literal["samples", "uniform"] = setting("Weigh clients by `samples`, or `uniform`ly", "uniform")
        traits = (Trait.TAKES_NO_FACTORS, Trait.COUNTS_LAST_UPDATES)

    asynchronous = True

    def coefficients(self, cohort: Cohort) -> Array:
        coefficients: Array = cohort.weights * self.settings.scales(cohort)
        return coefficients
