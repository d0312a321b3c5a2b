"""A run's privacy budget: the noise that it needs, and the epsilon that it spends."""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import repeat
from typing import NamedTuple

import numpy as np

from mpifed.errors import BadInput
from mpifed.experiment.schema import Experiment
from mpifed.front_end import option
from mpifed.schedule.factory import planned_rounds
from mpifed.schedule.jobs import ClockState
from mpifed.schedule.policy import Policy
from mpifed.uploads.privacy.accounting import Accountant, least_noise, most_rounds
from mpifed.uploads.privacy.poisson_accountant import PoissonAccountant, amplifying_rate
from mpifed.uploads.privacy.schedule_accountant import Participation, ScheduleAccountant

_LARGEST_MULTIPLIER = 1e9


class Noise(NamedTuple):
    """The noise multiplier z, and the share lambda of each round's noise that the next takes back."""

    multiplier: float
    correlation: float


class PrivacyBudget:
    """Answers questions about epsilon, with the tightest accountant that the run has earned."""

    def __init__(self, experiment: Experiment, policy: Policy) -> None:
        self._experiment = experiment
        self._settings = experiment.privacy
        self._policy = policy
        delta = self._settings.delta
        self._by_schedule = ScheduleAccountant(self._participations, len(policy.population.shares), delta)
        self._accountant: Accountant = self._by_schedule
        if rate := amplifying_rate(experiment, speeds_change=policy.workload.depends_on_time):
            self._accountant = PoissonAccountant(rate, delta)

    @property
    def basis(self) -> str:
        """The words that follow an epsilon, and say what it rests on."""
        settings = self._settings
        if settings.noise_cohort:
            return f"of an imagined run with {settings.noise_cohort:,} of {settings.noise_population:,} clients a round"
        if not settings.adds_noise:
            return "without noise"
        return "from the schedule" if self._accountant is self._by_schedule else "with amplification"

    @cached_property
    def planned_noise(self) -> Noise:
        """The noise of a new run. A resumed one keeps what its checkpoint has, even if it is extended."""
        settings = self._settings
        rounds = self._experiment.rounds
        if settings.correlation == "auto":
            correlation = self._by_schedule.best_correlation(rounds)
        else:
            correlation = float(settings.correlation)
        if settings.epsilon is None:
            return Noise(settings.noise_multiplier or 0.0, correlation)
        multiplier = least_noise(self._accountant, rounds, correlation, settings.epsilon)
        if multiplier > _LARGEST_MULTIPLIER:
            raise BadInput(f"No noise reaches privacy.epsilon = {settings.epsilon:g}. Raise it.")
        return Noise(multiplier, correlation)

    def epsilon(self, rounds: int, noise: Noise) -> float:
        """Return the epsilon that is spent after that many rounds. Without noise it is infinite."""
        if not noise.multiplier:
            return math.inf
        return self._accountant.epsilon(rounds, noise.multiplier, noise.correlation)

    def affordable_rounds(self, epsilon: float, noise: Noise) -> int:
        """Return how many of the experiment's rounds stay within that epsilon."""
        return most_rounds(lambda rounds: self.epsilon(rounds, noise), epsilon, limit=self._experiment.rounds)

    def check_history(self, clock: ClockState) -> None:
        """Refuse to account by a schedule that is not the one which the rounds so far have followed.

        Only availability lets the times decide who takes part, so only then can the two differ.
        """
        is_by_schedule = self._settings.adds_noise and self._accountant is self._by_schedule
        if not (is_by_schedule and self._experiment.clock.availability and clock.round):
            return
        last = deque(planned_rounds(self._policy, clock.round), maxlen=1).pop()
        if not math.isclose(last.end.time, clock.time):
            raise BadInput(
                f"This run's round {clock.round} ended at {clock.time:g} s, and its schedule ends that round at "
                f"{last.end.time:g} s, so its epsilon cannot be worked out. Start again with {option('--overwrite')}."
            )

    def _participations(self) -> Iterator[Participation]:
        """Yield who counts how much in each planned round, and empty rounds ever after."""
        with suppress(BadInput):  # a schedule that cannot go on says so if the run gets that far
            for plan in planned_rounds(self._policy, self._experiment.rounds):
                yield plan.used["client"], plan.used["draws"] * self._policy.factors(plan)
        yield from repeat((np.zeros(0, np.int64), np.zeros(0)))
