"""The interface between the round and its schedule."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mpifed.experiment.cohort import CohortSettings
from mpifed.experiment.traits import Causes
from mpifed.ragged import Array
from mpifed.schedule.jobs import ClockState, History, RoundPlan
from mpifed.schedule.population import Population
from mpifed.schedule.workload import Workload


class Knowledge(NamedTuple):
    """What a policy may know of the rounds so far."""

    history: History
    losses: Callable[[Array], Array]
    """Gives the global model's loss on each of those clients' training samples. All ranks must ask together."""


@dataclass(eq=False)
class Policy(ABC):
    """A policy says who starts when and with how many steps, and when a round closes. It is a kind of `[cohort]`.

    There are two ways to write one:

    - If a cohort starts together and nobody carries on into the next round, subclass `SynchronousPolicy`,
      and only `select` the clients.
    - Otherwise write `next_round` on a `Timeline`: start jobs, wait, collect those that end, and close the round.
      As an `AsynchronousPolicy` with `AsynchronousSettings`, it has the keys for staleness.

    Every rank plans every round, and a resumed run has only the `ClockState` and the history. So a policy keeps
    nothing in its attributes, and keys its random draws by the seed and the round.
    """

    settings: CohortSettings
    population: Population
    workload: Workload
    seed: int
    causes: Causes = field(default_factory=dict)
    """The experiment's traits, for a conflict that only a call can show."""

    def __post_init__(self) -> None:  # noqa: B027
        """Prepare for the first round, and raise BadInput if the settings do not suit this population."""

    @property
    def users_name(self) -> str | None:
        """The name of the user's class that decides, if one does. Its answers may differ from rank to rank."""
        return None

    @abstractmethod
    def next_round(self, after: ClockState, knowledge: Knowledge) -> RoundPlan:
        """Plan the round that follows that state of the clock."""

    def rehearsing(self) -> AbstractContextManager[None]:
        """Return the context for planning rounds that will not be trained. The policy keeps nothing from them."""
        return nullcontext()

    def remember(self, history: History, plan: RoundPlan, losses: Array) -> History:
        """Return the history that follows a round whose used updates had those training losses."""
        return plan.history

    def shares(self, plan: RoundPlan) -> Array:
        """Return the weight of each used update, before the weights are scaled to sum to 1."""
        return np.asarray(self.population.shares[plan.used["client"]])

    def factors(self, plan: RoundPlan) -> Array | float:
        """Return what the algorithm's coefficient of each used update is multiplied by."""
        return 1.0
