"""`cohort.kind = "python"`: a user's selector, and what it is shown."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from mpifed.errors import BadInput
from mpifed.experiment.cohort import CohortSettings
from mpifed.experiment.combinations import refuse_conflicts
from mpifed.experiment.fields import UserCode
from mpifed.experiment.traits import Trait
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive, generator
from mpifed.schedule.jobs import History, RoundPlan, durations
from mpifed.schedule.policy import Knowledge
from mpifed.schedule.population import Moment
from mpifed.schedule.synchronous import SynchronousPolicy
from mpifed.user_code.plugins import Plugin

_OPTIONAL_METHODS = {"remember": 1, "arrivals_needed": 2, "aggregation_weights": 3, "aggregation_factors": 4}
"""The number that keys the random draws of each."""


@dataclass(frozen=True)
class Choice:
    """What a user's `select` may go by. `samples` and `shares` have an entry for every client."""

    round: int
    time: float
    online: Array
    samples: Array
    shares: Array
    memory: History
    random: np.random.RandomState
    losses: Callable[[Array], Array]


@dataclass(frozen=True)
class Arrivals:
    """The updates that a round uses, before they are trained. `samples` and `shares` have an entry for every client."""

    round: int
    clients: Array
    draws: Array
    seconds: Array
    samples: Array
    shares: Array


@dataclass(frozen=True)
class Results(Arrivals):
    """What a user's `remember` learns: the arrivals, with their training losses."""

    losses: Array


class UsersSelector(SynchronousPolicy):
    """Hands each decision of a synchronous policy to the user's object, and checks its answers.

    The object gets copies, so that it cannot change the run's own arrays.
    """

    class Settings(CohortSettings, UserCode):
        traits = (Trait.CHOOSES_BY_TRAINING,)

        def updates_a_round(self, clients: int) -> float:
            return clients  # at most. Privacy, which needs the true number, refuses this kind.

    settings: Settings

    def __post_init__(self) -> None:
        self._plugin = Plugin("cohort", self.settings.factory, self.settings.args, "select")
        self._all_shares = self.population.shares.copy()
        self._all_shares.flags.writeable = False  # so that one copy serves all rounds

    def rehearsing(self) -> AbstractContextManager[None]:
        return self._plugin.rehearsing()

    def select(self, key: int, moment: Moment, knowledge: Knowledge) -> Array:
        online = self.population.online(moment)
        if not len(online):
            return online

        def losses(clients: Array) -> Array:
            refuse_conflicts(self.causes | {Trait.MEASURES_GLOBAL_LOSS: "choice.losses"})
            members = self.population.members
            asked = self._checked_clients(clients, members, "asked for the losses of", "clients with samples")
            return knowledge.losses(asked) if len(asked) else np.zeros(0)

        choice = Choice(
            round=moment.round,
            time=moment.time,
            online=online.copy(),
            samples=self.workload.rule.samples.copy(),
            shares=self._all_shares,
            memory=_copied(knowledge.history),
            random=generator(key),
            losses=losses,
        )
        chosen = self._plugin.call("select", key, choice)
        return self._checked_clients(chosen, online, "returned", "clients of choice.online")

    def arrivals_needed(self, round_number: int) -> int | None:
        if not self._plugin.has("arrivals_needed"):
            return None
        count = self._call("arrivals_needed", round_number, round_number)
        if count is None:
            return None
        if not isinstance(count, Integral) or int(count) < 1:
            raise BadInput(
                f"{self._plugin.name}.arrivals_needed returned {count!r:.40}. Return a whole number from 1, or None."
            )
        return int(count)

    def shares(self, plan: RoundPlan) -> Array:
        if not (self._plugin.has("aggregation_weights") and len(plan.used)):
            return super().shares(plan)
        weights = self._one_an_update("aggregation_weights", plan)
        if not weights.any():
            raise BadInput(f"{self._plugin.name}.aggregation_weights returned only zeros. Make one of them positive.")
        return weights

    def factors(self, plan: RoundPlan) -> Array | float:
        if not (self._plugin.has("aggregation_factors") and len(plan.used)):
            return super().factors(plan)
        return self._one_an_update("aggregation_factors", plan)

    def remember(self, history: History, plan: RoundPlan, losses: Array) -> History:
        if not self._plugin.has("remember"):
            return history
        memory = _copied(history)
        results = Results(**vars(self._arrivals(plan)), losses=losses.copy())
        self._call("remember", plan.end.round, memory, results)
        for name, values in memory.items():
            is_plain_word = isinstance(name, str) and name.isidentifier()
            if not (is_plain_word and np.asarray(values).dtype.kind in "fiub"):
                raise BadInput(
                    f"{self._plugin.name}.remember keeps {name!r}. Keep arrays of numbers under plain words."
                )
        return _copied(memory)

    def _call(self, method: str, round_number: int, *arguments: object) -> object:
        key = derive(self.seed, Purpose.COHORT, round_number, _OPTIONAL_METHODS[method])
        return self._plugin.call(method, key, *arguments)

    def _arrivals(self, plan: RoundPlan) -> Arrivals:
        used = plan.used.copy()
        samples = self.workload.rule.samples.copy()
        return Arrivals(plan.end.round, used["client"], used["draws"], durations(used), samples, self._all_shares)

    def _one_an_update(self, method: str, plan: RoundPlan) -> Array:
        """Call a method that gives a number for each used update, or one for them all."""
        answer = self._call(method, plan.end.round, self._arrivals(plan))
        values = np.asarray(answer)
        fits = values.shape in ((), plan.used.shape) and values.dtype.kind in "fiub"
        if not (fits and np.isfinite(values).all() and (values >= 0).all()):
            raise BadInput(
                f"{self._plugin.name}.{method} returned {answer!r:.60}. "
                "Return a number from 0 for each of arrivals.clients."
            )
        return np.full(len(plan.used), values, np.float64)

    def _checked_clients(self, clients: Array, allowed: Array, verb: str, wanted: str) -> Array:
        numbers = np.asarray(clients)
        is_list = numbers.ndim == 1
        if is_list and (not len(numbers) or (numbers.dtype.kind in "iu" and np.isin(numbers, allowed).all())):
            return numbers.astype(np.int64)
        raise BadInput(f"{self._plugin.name}.select {verb} {clients!r:.60}. Give the numbers of {wanted}.")


def _copied(history: History) -> dict[str, Array]:
    return {name: np.array(values) for name, values in history.items()}
