"""Which accountant a run has earned, and how much noise it needs."""

import logging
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
from mpifed.experiment.traits import Trait
from mpifed.front_end import option
from mpifed.ragged import Array
from mpifed.schedule.factory import planned_rounds
from mpifed.schedule.jobs import ClockState
from mpifed.schedule.policy import Policy
from mpifed.uploads.privacy.accounting import Accountant, PoissonAccountant, ScheduleAccountant, first_true, least_noise

log = logging.getLogger(__name__)
_INSTALL = 'Install it with `pip install "mpifed[privacy]"`'


class Noise(NamedTuple):
    multiplier: float
    correlation: float


class Budget:
    def __init__(self, experiment: Experiment, schedule: Policy) -> None:
        self._experiment, self._settings, self._schedule = experiment, experiment.privacy, schedule
        self._by_schedule = ScheduleAccountant(
            self._participations, len(schedule.population.shares), self._settings.delta
        )
        self._accountant: Accountant = self._by_schedule
        self.basis = "from the schedule" if self._settings.adds_noise else "without noise"
        """Words to follow an epsilon."""
        if rate := self._amplifying_rate():
            self._accountant, self.basis = PoissonAccountant(rate, self._settings.delta), "with amplification"
        if self._settings.noise_cohort:
            self.basis = (
                f"of an imagined run with {self._settings.noise_cohort:,} of "
                f"{self._settings.noise_population:,} clients a round"
            )

    @cached_property
    def planned_noise(self) -> Noise:
        """For a new run. A resumed one keeps what it has."""
        settings, rounds = self._settings, self._experiment.rounds
        given = settings.correlation
        correlation = self._by_schedule.best_correlation(rounds) if isinstance(given, str) else float(given)
        if settings.epsilon is None:
            return Noise(settings.noise_multiplier or 0.0, correlation)
        multiplier = least_noise(self._accountant, rounds, correlation, settings.epsilon)
        if multiplier > 1e9:
            raise BadInput(f"No noise reaches privacy.epsilon = {settings.epsilon:g}. Raise it.")
        return Noise(multiplier, correlation)

    def epsilon(self, rounds: int, noise: Noise) -> float:
        return self._accountant.epsilon(rounds, *noise) if noise.multiplier else math.inf

    def affordable_rounds(self, epsilon: float, noise: Noise) -> int:
        rounds = self._experiment.rounds
        return first_true(lambda number: self.epsilon(number, noise) > epsilon, min(rounds, 1024), rounds) - 1

    def check_history(self, clock: ClockState) -> None:
        """Refuse to account by a schedule that is not the one which the rounds so far have followed.

        Only availability lets the times decide who takes part.
        """
        is_by_schedule = self._settings.adds_noise and self._accountant is self._by_schedule
        if not (is_by_schedule and self._experiment.clock.availability and clock.round):
            return
        (last,) = deque(planned_rounds(self._schedule, clock.round), maxlen=1)
        if not math.isclose(last.end.time, clock.time):
            raise BadInput(
                f"This run's round {clock.round} ended at {clock.time:g} s, and its schedule ends that round at "
                f"{last.end.time:g} s, so its epsilon cannot be worked out. Start again with {option('--overwrite')}."
            )

    def _participations(self) -> Iterator[tuple[Array, Array]]:
        with suppress(BadInput):  # a schedule that cannot go on says so if the run gets that far
            for plan in planned_rounds(self._schedule, self._experiment.rounds):
                yield plan.used["client"], plan.used["draws"] * self._schedule.factors(plan)
        yield from repeat((np.zeros(0, np.int64), np.zeros(0)))

    def _amplifying_rate(self) -> float | None:
        settings, cohort = self._settings, self._experiment.cohort
        if settings.noise_cohort and settings.noise_population:
            if not PoissonAccountant.is_installed():
                raise BadInput(f"privacy.noise_cohort needs dp-accounting. {_INSTALL}.")
            return settings.noise_cohort / settings.noise_population
        if not (cohort.sampling_rate and settings.adds_noise):
            return None
        if obstacle := _obstacle_to_amplification(self._experiment):
            log.info(f"Epsilon comes from the schedule, without amplification, because of {obstacle}.")
            return None
        if self._experiment.stop.sim_seconds and not self._experiment.has(Trait.FIXES_ROUND_LENGTH):
            raise BadInput(
                "With stop.sim_seconds, the number of rounds would show who was drawn, which amplification must hide. "
                "Use work.kind = deadline, or stop.epsilon."
            )
        if PoissonAccountant.is_installed():
            return cohort.sampling_rate
        if settings.epsilon:
            raise BadInput(
                f"privacy.epsilon needs dp-accounting under a poisson cohort. {_INSTALL}, "
                "or set privacy.noise_multiplier."
            )
        log.warning(f"Epsilon comes from the schedule. Amplification needs dp-accounting. {_INSTALL}.")
        return None


def _obstacle_to_amplification(experiment: Experiment) -> str | None:
    """One client's draw must not alter another's work or presence."""
    has_fixed_length = experiment.has(Trait.FIXES_ROUND_LENGTH)
    obstacles = {
        "privacy.correlation": experiment.privacy.correlation,
        "cohort.min_separation": (experiment.cohort.min_separation or 1) > 1,
        f"work.kind = {experiment.work.kind}": experiment.has(Trait.COUPLES_STEPS),
        "clock.availability without a deadline": experiment.clock.availability and not has_fixed_length,
    }
    return next((name for name, applies in obstacles.items() if applies), None)
