"""A user's selector under `cohort.kind = "python"`, and what it is shown."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from mpifed.errors import BadInput
from mpifed.experiment.combinations import refuse_conflicts
from mpifed.experiment.traits import Trait
from mpifed.ragged import Array
from mpifed.randomness import generator
from mpifed.schedule.jobs import History, RoundPlan
from mpifed.schedule.memory import memory_in
from mpifed.schedule.plugin_policy import PluginPolicy
from mpifed.schedule.policy import Knowledge
from mpifed.schedule.population import Moment
from mpifed.schedule.synchronous import SynchronousPolicy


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


class UsersSelector(PluginPolicy, SynchronousPolicy):
    """Hands each decision of a synchronous policy to the user's object, and checks its answers.

    The object gets copies, so that it cannot change the run's own arrays.
    """

    opening_method = "select"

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
            memory=memory_in(knowledge.history),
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

    def remember(self, history: History, plan: RoundPlan, losses: Array) -> History:
        return self._remembered(history, plan, losses)

    def _checked_clients(self, clients: Array, allowed: Array, verb: str, wanted: str) -> Array:
        numbers = np.asarray(clients)
        is_list = numbers.ndim == 1
        if is_list and (not len(numbers) or (numbers.dtype.kind in "iu" and np.isin(numbers, allowed).all())):
            return numbers.astype(np.int64)
        raise BadInput(f"{self._plugin.name}.select {verb} {clients!r:.60}. Give the numbers of {wanted}.")
