"""FedNova: normalized averaging."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator

from mpifed.algorithms.base import Algorithm, Update
from mpifed.algorithms.methods.scaffold import Scaffold
from mpifed.algorithms.normalized_averaging import NormalizedAveraging
from mpifed.experiment.algorithm import FineTuningSettings, UpdateNormalization
from mpifed.experiment.fields import setting
from mpifed.experiment.traits import Trait

if TYPE_CHECKING:
    from mpifed.algorithms.block import Block

_TAU_EFF_RULES = ("normalizer", "steps", "harmonic", "population")
_SCAFFOLD_TRAITS = [trait for trait in Scaffold.Settings.all_traits() if isinstance(trait, Trait)]


def _checked_tau_eff(value: Any) -> Any:
    is_positive_number = type(value) in (int, float) and 0 < value < math.inf
    if value in _TAU_EFF_RULES or is_positive_number:
        return value
    raise ValueError(f"should be {', '.join(_TAU_EFF_RULES)} or a positive number")


class FedNova(NormalizedAveraging):
    """Each update is divided by how far its client could get, so that a client counts by its weight alone.

        x += tau_eff sum(p Delta / A)

    A is the solver's normalizer. tau_eff is sum(p A), sum(p steps), 1 / sum(p / A), a given number, or
    sum(P A) over the whole population, which keeps the rule's meaning when updates come one at a time.
    `NormalizedAveraging.coefficients` has that arithmetic, which other methods borrow.
    The clients train as FedAvg's do or, with variance reduction, as SCAFFOLD's.

    Wang, Liu, Liang, Joshi and Poor, 2020, "Tackling the Objective Inconsistency Problem in Heterogeneous
    Federated Optimization".
    """

    class Settings(FineTuningSettings):
        tau_eff: Annotated[str | float, BeforeValidator(_checked_tau_eff)] = setting(
            "`normalizer`, `steps`, `harmonic`, `population` or a number", "normalizer"
        )
        normalize_by: Literal["solver", "steps"] = setting("The `solver`'s normalizer, or `steps`", "solver")
        variance_reduction: bool = setting("Correct each gradient with control variates", False)
        traits = (
            Trait.NEEDS_NORMALIZER.where("normalize_by", "solver"),
            Trait.SCALES_BY_COHORT.where("tau_eff", *_TAU_EFF_RULES),
            Trait.NEEDS_ONE_SERVER.where("tau_eff", "population"),
            *(trait.where("variance_reduction") for trait in _SCAFFOLD_TRAITS),
        )

        @property
        def normalization(self) -> UpdateNormalization:
            return UpdateNormalization(by_steps=self.normalize_by == "steps", tau_eff=self.tau_eff)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._local_rule = Scaffold() if settings.variance_reduction else Algorithm()  # which is FedAvg
        self.client_state = self._local_rule.client_state
        self.server_state = self._local_rule.server_state
        self.vectors_sent = self._local_rule.vectors_sent

    def train(self, block: Block) -> Update:
        return self._local_rule.train(block)
