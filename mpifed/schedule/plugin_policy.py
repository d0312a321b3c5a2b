"""What a user's selector and a user's policy share: the guarded object, its weights, and its memory of the results."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from mpifed.errors import BadInput
from mpifed.experiment.fields import UserCode
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive
from mpifed.schedule.jobs import History, RoundPlan, durations
from mpifed.schedule.memory import memory_in, with_memory
from mpifed.schedule.policy import Policy
from mpifed.user_code.plugins import Plugin

_METHODS = {"remember": 1, "arrivals_needed": 2, "aggregation_weights": 3, "aggregation_factors": 4, "run_round": 5}
"""The number that keys the random draws of each."""


@dataclass(frozen=True)
class Arrivals:
    """The updates that a round uses, before they are trained. `samples` and `shares` have an entry for every client."""

    round: int
    clients: Array
    draws: Array
    steps: Array
    seconds: Array
    staleness: Array
    samples: Array
    shares: Array


@dataclass(frozen=True)
class Results(Arrivals):
    """What a user's `remember` learns: the arrivals, with their training losses."""

    losses: Array


class PluginPolicy(Policy):
    """Hands decisions to the user's object, and checks its answers. It gets copies of the run's own arrays."""

    opening_method: ClassVar[str]
    """The method that the object must have, which is the first to be called in a round."""

    def __post_init__(self) -> None:
        settings = self.settings
        assert isinstance(settings, UserCode)
        self._plugin = Plugin("cohort", settings.factory, settings.args, self.opening_method)
        self._all_shares = self.population.shares.copy()
        self._all_shares.flags.writeable = False  # so that one copy serves all rounds

    @property
    def users_name(self) -> str:
        return self._plugin.name

    def rehearsing(self) -> AbstractContextManager[None]:
        return self._plugin.rehearsing()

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
        return super().factors(plan) * self._one_an_update("aggregation_factors", plan)

    def _remembered(self, history: History, plan: RoundPlan, losses: Array) -> History:
        """Return the history with the changes that the object's `remember` makes to its memory."""
        if not self._plugin.has("remember"):
            return history
        memory = memory_in(history)
        results = Results(**vars(self._arrivals(plan)), losses=losses.copy())
        self._call("remember", plan.end.round, memory, results)
        return with_memory(history, memory, f"{self._plugin.name}.remember")

    def _call(self, method: str, round_number: int, *arguments: object) -> object:
        key = derive(self.seed, Purpose.COHORT, round_number, _METHODS[method])
        return self._plugin.call(method, key, *arguments)

    def _arrivals(self, plan: RoundPlan) -> Arrivals:
        used = plan.used.copy()
        return Arrivals(
            round=plan.end.round,
            clients=used["client"],
            draws=used["draws"],
            steps=used["steps"],
            seconds=durations(used),
            staleness=plan.end.round - used["started"],
            samples=self.workload.rule.samples.copy(),
            shares=self._all_shares,
        )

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
