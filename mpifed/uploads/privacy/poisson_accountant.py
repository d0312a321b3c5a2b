"""Epsilon with amplification by Poisson sampling, and whether a run has earned that."""

import logging
import math
from functools import lru_cache
from importlib.util import find_spec

import numpy as np

from mpifed.errors import BadInput
from mpifed.experiment.schema import Experiment
from mpifed.experiment.traits import Trait
from mpifed.uploads.privacy.accounting import NOISE_STEPS
from mpifed.uploads.privacy.composition import LossDistribution

log = logging.getLogger(__name__)

_INSTALL = 'Install it with `pip install "mpifed[privacy]"`'
_LOSS_INTERVAL = 1e-4
"""The spacing of the grid of privacy losses."""
_LEAST_NOISE_ON_THAT_GRID = 0.5


class PoissonAccountant:
    """Composes the privacy loss distribution of a Gaussian mechanism that draws each client with the chance `rate`."""

    def __init__(self, rate: float, delta: float) -> None:
        self._rate = rate
        self._delta = delta

    def epsilon(self, rounds: int, noise_multiplier: float, correlation: float) -> float:
        if not rounds:
            return 0.0
        if noise_multiplier < 1 / NOISE_STEPS:
            return math.inf
        return _amplified_epsilon(self._rate, noise_multiplier, rounds, self._delta)


@lru_cache(maxsize=4096)  # a sweep asks the same again and again
def _amplified_epsilon(rate: float, noise_multiplier: float, rounds: int, delta: float) -> float:
    return max(losses.epsilon(rounds, delta) for losses in _losses_of_one_round(rate, noise_multiplier))


@lru_cache(maxsize=1)
def _losses_of_one_round(rate: float, noise_multiplier: float) -> list[LossDistribution]:
    """Return dp-accounting's distributions of the loss when a client is removed, and when one is added."""
    from dp_accounting.pld.privacy_loss_distribution import from_gaussian_mechanism

    # Little noise would need a vast grid. A coarser one still errs on the safe side.
    interval = _LOSS_INTERVAL * max(_LEAST_NOISE_ON_THAT_GRID / noise_multiplier, 1) ** 2
    both = from_gaussian_mechanism(noise_multiplier, sampling_prob=rate, value_discretization_interval=interval)
    # dp-accounting has no public way to its probabilities, so setup.cfg bounds its version.
    tables = [table.to_dense_pmf() for table in (both._pmf_remove, both._pmf_add)]
    return [
        LossDistribution(np.asarray(table._probs), int(table._lower_loss), interval, float(table._infinity_mass))
        for table in tables
    ]


def amplifying_rate(experiment: Experiment, speeds_change: bool) -> float | None:
    """Return the sampling rate that amplifies the run's privacy, or None if epsilon must come from its schedule."""
    settings = experiment.privacy
    if settings.noise_cohort and settings.noise_population:
        if not _has_dp_accounting():
            raise BadInput(f"privacy.noise_cohort needs dp-accounting. {_INSTALL}.")
        return settings.noise_cohort / settings.noise_population

    rate = experiment.cohort.sampling_rate
    if not (rate and settings.adds_noise):
        return None
    if obstacle := _obstacle_to_amplification(experiment, speeds_change):
        log.info(f"Epsilon comes from the schedule, without amplification, because of {obstacle}.")
        return None
    if experiment.stop.sim_seconds and not experiment.has(Trait.FIXES_ROUND_LENGTH):
        raise BadInput(
            "With stop.sim_seconds, the number of rounds would show who was drawn, which amplification must hide. "
            "Use work.kind = deadline, or stop.epsilon."
        )
    if _has_dp_accounting():
        return rate
    if settings.epsilon:
        raise BadInput(
            f"privacy.epsilon needs dp-accounting under a poisson cohort. {_INSTALL}, or set privacy.noise_multiplier."
        )
    log.warning(f"Epsilon comes from the schedule. Amplification needs dp-accounting. {_INSTALL}.")
    return None


def _obstacle_to_amplification(experiment: Experiment, speeds_change: bool) -> str | None:
    """Name the setting, if any, that ties the rounds together or lets one client's draw affect another client."""
    if experiment.privacy.correlation:
        return "privacy.correlation"
    if (experiment.cohort.min_separation or 1) > 1:
        return "cohort.min_separation"
    if experiment.has(Trait.COUPLES_STEPS):
        return f"work.kind = {experiment.work.kind}"
    if experiment.clock.availability and not experiment.has(Trait.FIXES_ROUND_LENGTH):
        return "clock.availability without a deadline"
    if speeds_change and not experiment.has(Trait.FIXES_ROUND_LENGTH):
        return "the times in clock.devices without a deadline"
    return None


def _has_dp_accounting() -> bool:
    return find_spec("dp_accounting") is not None
