"""FedNova's rule for the coefficients, which several algorithms may apply."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

from mpifed.algorithms.base import Algorithm, Cohort
from mpifed.experiment.algorithm import AlgorithmSettings, FineTuningSettings, UpdateNormalization
from mpifed.experiment.fields import setting
from mpifed.experiment.traits import Trait, Traits

if TYPE_CHECKING:
    from mpifed.ragged import Array


class NormalizedAveraging(Algorithm):
    """An algorithm with c = tau_eff p / A where its settings have a `normalization`, and with c = p elsewhere."""

    settings: AlgorithmSettings
    asynchronous = True

    def coefficients(self, cohort: Cohort) -> Array:
        normalization = self.settings.normalization
        if normalization is None:
            return cohort.weights
        normalized: Array = cohort.weights / cohort.normalizers
        match normalization.tau_eff:
            case "normalizer":
                return normalized * float((cohort.weights * cohort.normalizers).sum())
            case "steps":
                return normalized * float((cohort.weights * cohort.steps).sum())
            case "harmonic":
                return normalized / float(normalized.sum())
            case "population":
                return normalized * cohort.population_tau_eff
            case number:
                return normalized * float(number)

    _standard_coefficients = coefficients


class StepNormalizedSettings(AlgorithmSettings):
    """The settings of an algorithm whose steps are not the solver's own, so that only their count can normalize."""

    normalize_by: Literal["steps"] | None = setting("`steps` applies FedNova's rule", None)
    traits: ClassVar[Traits] = (Trait.SCALES_BY_COHORT.where("normalize_by"),)

    @property
    def normalization(self) -> UpdateNormalization | None:
        return UpdateNormalization(by_steps=True) if self.normalize_by else None


class PopulationNormalizedSettings(FineTuningSettings):
    """The settings of an algorithm that may put tau_eff Delta / A in place of Delta, with the population's tau_eff.

    A round's own tau_eff would not do, since it cancels the A of an update that comes alone.
    """

    normalize_by: Literal["solver", "steps"] | None = setting(
        "Apply FedNova's rule, with the `solver`'s normalizer or with `steps`", None
    )
    traits: ClassVar[Traits] = (
        Trait.NEEDS_NORMALIZER.where("normalize_by", "solver"),
        Trait.SCALES_BY_COHORT.where("normalize_by"),
        Trait.NEEDS_ONE_SERVER.where("normalize_by"),
    )

    @property
    def normalization(self) -> UpdateNormalization | None:
        if self.normalize_by is None:
            return None
        return UpdateNormalization(by_steps=self.normalize_by == "steps", tau_eff="population")

    def scales(self, cohort: Cohort) -> Array:
        """Return what multiplies each Delta: tau_eff / A, or 1 without `normalize_by`."""
        if self.normalize_by is None:
            return np.ones(len(cohort.normalizers))
        return cohort.population_tau_eff / cohort.normalizers
