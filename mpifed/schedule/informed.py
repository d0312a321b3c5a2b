"""Selectors that look at training. Their schedule cannot be known beforehand."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mpifed.errors import BadInput
from mpifed.experiment.cohort import PowerOfChoice, UserCohort
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive, generator, uniform
from mpifed.schedule.jobs import RoundPlan, durations
from mpifed.schedule.population import Moment, Population
from mpifed.schedule.selectors import History, Knowledge, Selector
from mpifed.user_code.plugins import Plugin


class HighestLosses(Selector):
    """Power-of-Choice. Cho, Wang and Joshi, AISTATS 2022."""

    def __init__(self, population: Population, cohort: PowerOfChoice) -> None:
        super().__init__(population)
        population.check_size("cohort.candidates", cohort.candidates)
        self._cohort = cohort

    def draw(self, key: int, moment: Moment, knowledge: Knowledge) -> Array:
        if not len(online := self.population.online(moment)):
            return online
        waits = -np.log(uniform(derive(key, online))) / self.population.shares[online]
        candidates = np.sort(online[np.argsort(waits, kind="stable")[: self._cohort.candidates]])
        return np.asarray(candidates[np.argsort(-knowledge.losses(candidates), kind="stable")[: self._cohort.size]])

    def shares(self, jobs: Array) -> Array:
        return np.ones(len(jobs))


@dataclass(frozen=True)
class Choice:
    """What a user's `select` may go by."""

    round: int
    online: Array
    samples: Array
    memory: History
    random: np.random.RandomState
    losses: Callable[[Array], Array]


@dataclass(frozen=True)
class Results:
    """What a user's `remember` learns of a round's updates."""

    round: int
    clients: Array
    losses: Array
    seconds: Array
    samples: Array
    """Of all clients."""


class UsersSelector(Selector):
    def __init__(self, population: Population, cohort: UserCohort, samples: Array, seed: int) -> None:
        super().__init__(population)
        self._plugin, self._samples, self._seed = Plugin("cohort", cohort.factory, cohort.args, "select"), samples, seed

    def draw(self, key: int, moment: Moment, knowledge: Knowledge) -> Array:
        if not len(online := self.population.online(moment)):
            return online

        def losses(clients: Array) -> Array:
            asked = self._checked(clients, self.population.members, "asked for the losses of", "clients with samples")
            return knowledge.losses(asked) if len(asked) else np.zeros(0)

        memory = _copied(knowledge.history)
        choice = Choice(moment.round, online.copy(), self._samples.copy(), memory, generator(key), losses)
        return self._checked(self._plugin.call("select", key, choice), online, "returned", "clients of choice.online")

    def remember(self, history: History, plan: RoundPlan, losses: Array) -> History:
        if not self._plugin.has("remember"):
            return history
        used, memory = plan.used.copy(), _copied(history)
        results = Results(plan.end.round, used["client"], losses.copy(), durations(used), self._samples.copy())
        self._plugin.call("remember", derive(self._seed, Purpose.COHORT, plan.end.round, 1), memory, results)
        for name, values in memory.items():
            if not (isinstance(name, str) and name.isidentifier() and np.asarray(values).dtype.kind in "fiub"):
                raise BadInput(
                    f"{self._plugin.name}.remember keeps {name!r}. Keep arrays of numbers under plain words."
                )
        return _copied(memory)

    def _checked(self, clients: Array, allowed: Array, verb: str, wanted: str) -> Array:
        found = np.asarray(clients)
        if found.ndim != 1 or (len(found) and (found.dtype.kind not in "iu" or not np.isin(found, allowed).all())):
            raise BadInput(f"{self._plugin.name}.select {verb} {clients!r:.60}. Give the numbers of {wanted}.")
        return found.astype(np.int64)


def _copied(history: History) -> dict[str, Array]:
    return {name: np.array(values) for name, values in history.items()}
