"""Who is asked to train in a synchronous round."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from mpifed.experiment.cohort import UniformCohort, WeightedCohort
from mpifed.ragged import Array
from mpifed.randomness import derive, uniform
from mpifed.schedule.jobs import RoundPlan
from mpifed.schedule.population import Moment, Population

History = Mapping[str, Array]
"""What a selector remembers of training. It is the same on every rank, and checkpointed."""
NO_HISTORY: History = {}


class Knowledge(NamedTuple):
    """What a selector may know of training."""

    history: History
    losses: Callable[[Array], Array]
    """The global model's, on those clients' training samples. All ranks must ask together."""


class Selector:
    """Everyone who is online. Subclasses override what differs."""

    keep: int | None = None
    """The round ends with this many arrivals."""

    def __init__(self, population: Population) -> None:
        self.population = population

    def draw(self, key: int, moment: Moment, knowledge: Knowledge) -> Array:
        """Clients that are online. One that is drawn twice trains once."""
        return self.population.online(moment)

    def remember(self, history: History, plan: RoundPlan, losses: Array) -> History:
        """The history after a round whose updates had those losses."""
        return history

    def shares(self, jobs: Array) -> Array:
        """The updates' weights, before they are scaled to sum to 1."""
        return np.asarray(self.population.shares[jobs["client"]])

    def factors(self, plan: RoundPlan) -> Array | float:
        """Multiply the algorithm's coefficients."""
        return 1.0


class UniformSelector(Selector):
    def __init__(self, population: Population, cohort: UniformCohort) -> None:
        super().__init__(population)
        population.check_size("cohort.size", cohort.size)
        self._cohort, self.keep = cohort, cohort.keep

    def draw(self, key: int, moment: Moment, knowledge: Knowledge) -> Array:
        return self.population.draw_uniform(key, self._cohort.size, moment)

    def factors(self, plan: RoundPlan) -> float:
        if self._cohort.renormalize:
            return 1.0
        return float(self.shares(plan.used).sum() * len(self.population.members) / self._cohort.size)


class WeightedSelector(Selector):
    def __init__(self, population: Population, cohort: WeightedCohort) -> None:
        super().__init__(population)
        self._size = cohort.size

    def draw(self, key: int, moment: Moment, knowledge: Knowledge) -> Array:
        return self.population.draw_weighted(key, self._size, moment)

    def shares(self, jobs: Array) -> Array:
        return jobs["draws"]


class PoissonSelector(Selector):
    def __init__(self, population: Population, rate: float) -> None:
        super().__init__(population)
        self._rate = rate

    def draw(self, key: int, moment: Moment, knowledge: Knowledge) -> Array:
        online = self.population.online(moment)
        return np.asarray(online[uniform(derive(key, online)) < self._rate])


class StalenessDiscount(Selector):
    """The weights of a buffered round, whose schedule starts clients one at a time."""

    def __init__(self, population: Population, power: float) -> None:
        super().__init__(population)
        self._power = power

    def factors(self, plan: RoundPlan) -> Array:
        return np.asarray((1.0 + plan.end.round - plan.used["started"]) ** -self._power)
