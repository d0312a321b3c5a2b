"""`cohort.kind = "power_of_choice"`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from mpifed.experiment.cohort import CohortSettings
from mpifed.experiment.fields import Clients, setting
from mpifed.experiment.traits import Trait
from mpifed.ragged import Array
from mpifed.randomness import derive, uniform
from mpifed.schedule.jobs import RoundPlan
from mpifed.schedule.policy import Knowledge
from mpifed.schedule.population import Moment
from mpifed.schedule.synchronous import SynchronousPolicy

if TYPE_CHECKING:
    from mpifed.experiment.sections import Sections


class PowerOfChoice(SynchronousPolicy):
    """Draws `candidates` clients by P without replacement. The `size` with the highest loss train, and weigh equally.

    Cho, Wang and Joshi, 2022, "Towards Understanding Biased Client Selection in Federated Learning".
    """

    class Settings(CohortSettings):
        size: Clients = setting("The candidates with the highest loss that train")
        candidates: Clients = setting("Clients drawn by their weights, whose loss is measured")
        traits = (Trait.CHOOSES_BY_TRAINING, Trait.CHOOSES_BY_LOSS, Trait.MEASURES_GLOBAL_LOSS)

        def problems(self, experiment: "Sections") -> Iterator[str]:
            if self.size > self.candidates:
                yield f"cohort.size is {self.size}, more than cohort.candidates, {self.candidates}. Lower it."

        def updates_a_round(self, clients: int) -> float:
            return self.size

    settings: Settings

    def __post_init__(self) -> None:
        self.population.check_size("cohort.candidates", self.settings.candidates)

    def select(self, key: int, moment: Moment, knowledge: Knowledge) -> Array:
        online = self.population.online(moment)
        if not len(online):
            return online
        # The first to end a race of exponential waits, at the rates P, are a draw by P without replacement.
        waits = -np.log(uniform(derive(key, online))) / self.population.shares[online]
        first = np.argsort(waits, kind="stable")[: self.settings.candidates]
        candidates = np.sort(online[first])
        highest = np.argsort(-knowledge.losses(candidates), kind="stable")[: self.settings.size]
        return np.asarray(candidates[highest])

    def shares(self, plan: RoundPlan) -> Array:
        return np.ones(len(plan.used))
