"""Epsilon, from the schedule as it really is or with amplification by Poisson sampling."""

import bisect
import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from importlib.util import find_spec
from typing import Protocol

import numpy as np
import torch

from mpifed.ragged import Array
from mpifed.uploads.privacy.composition import LossDistribution

Participations = Callable[[], Iterator[tuple[Array, Array]]]
"""From the first round on: each round's clients, and how much each of their updates counts."""
_NOISE_STEPS = 1000
_LOSS_INTERVAL, _FINEST_NOISE = 1e-4, 0.5


class Accountant(Protocol):
    def epsilon(self, rounds: int, noise_multiplier: float, correlation: float) -> float:
        """After that many rounds, with noise above 0."""


class ScheduleAccountant:
    """Takes the schedule as public. The whole run is then one Gaussian mechanism for each client."""

    def __init__(self, participations: Participations, clients: int, delta: float) -> None:
        self._participations, self._clients, self._delta = participations, clients, delta
        self._exposure = _Exposure(participations(), clients, 0.0)

    def epsilon(self, rounds: int, noise_multiplier: float, correlation: float) -> float:
        return gaussian_epsilon(self.sensitivity(rounds, correlation) / noise_multiplier, self._delta)

    def sensitivity(self, rounds: int, correlation: float) -> float:
        if self._exposure.correlation != correlation or self._exposure.round > rounds:
            self._exposure = _Exposure(self._participations(), self._clients, correlation)
        return self._exposure.largest_after(rounds)

    def best_correlation(self, rounds: int) -> float:
        """The one with the least noise in the sums of updates, at one epsilon."""
        rehearsed = [pair for _, pair in zip(range(rounds), self._participations(), strict=False)]

        def noise(correlation: float) -> float:
            sensitivity = _Exposure(iter(rehearsed), self._clients, correlation).largest_after(rounds)
            return sensitivity * math.sqrt(1 + (rounds - 1) * (1 - correlation) ** 2 / 2)

        return min((hundredths / 100 for hundredths in range(100)), key=noise)


class _Exposure:
    """Each client's sum of y_t^2, where y_t = lam y_(t-1) + a_t. It is brought up to date only when a_t is not 0."""

    def __init__(self, participations: Iterator[tuple[Array, Array]], clients: int, correlation: float) -> None:
        self._participations, self.correlation, self.round = participations, correlation, 0
        self._y, self._squares, self._as_of = np.zeros(clients), np.zeros(clients), np.zeros(clients, np.int64)

    def largest_after(self, rounds: int) -> float:
        while self.round < rounds:
            clients, counts = next(self._participations)
            clients, owner = np.unique(clients, return_inverse=True)  # a buffer may hold a client twice
            faded, squares = self._faded(clients)
            self.round += 1
            self._y[clients] = y = self.correlation * faded + np.bincount(owner, counts, len(clients))
            self._squares[clients], self._as_of[clients] = squares + y * y, self.round
        return math.sqrt(self._faded(np.flatnonzero(self._as_of))[1].max(initial=0))

    def _faded(self, clients: Array) -> tuple[Array, Array]:
        """Their y and their sums, as of the present round."""
        y, ratio = self._y[clients], self.correlation**2
        left = self.correlation ** (self.round - self._as_of[clients])
        return y * left, self._squares[clients] + y * y * ratio * (1 - left * left) / (1 - ratio)


class PoissonAccountant:
    """By the privacy loss distribution, from dp-accounting."""

    def __init__(self, rate: float, delta: float) -> None:
        self._rate, self._delta = rate, delta

    @staticmethod
    def is_installed() -> bool:
        return find_spec("dp_accounting") is not None

    def epsilon(self, rounds: int, noise_multiplier: float, correlation: float) -> float:
        if rounds and noise_multiplier < 1 / _NOISE_STEPS:
            return math.inf
        return _amplified(self._rate, noise_multiplier, rounds, self._delta) if rounds else 0.0


@lru_cache(maxsize=4096)  # a sweep asks the same again and again
def _amplified(rate: float, noise_multiplier: float, rounds: int, delta: float) -> float:
    return max(losses.epsilon(rounds, delta) for losses in _one_round(rate, noise_multiplier))


@lru_cache(maxsize=1)
def _one_round(rate: float, noise_multiplier: float) -> list[LossDistribution]:
    """The losses when a client is removed, and when one is added."""
    from dp_accounting.pld.privacy_loss_distribution import from_gaussian_mechanism

    # Little noise would need a vast grid. A coarser one still errs on the safe side.
    interval = _LOSS_INTERVAL * max(_FINEST_NOISE / noise_multiplier, 1) ** 2
    both = from_gaussian_mechanism(noise_multiplier, sampling_prob=rate, value_discretization_interval=interval)
    # dp-accounting has no public way to its probabilities, so setup.cfg bounds its version.
    tables = [table.to_dense_pmf() for table in (both._pmf_remove, both._pmf_add)]
    return [
        LossDistribution(np.asarray(table._probs), int(table._lower_loss), interval, float(table._infinity_mass))
        for table in tables
    ]


def gaussian_epsilon(mu: float, delta: float) -> float:
    """Exact for a Gaussian mechanism whose sensitivity is mu deviations. Balle and Wang, ICML 2018."""

    def holds(epsilon: float) -> bool:
        points = torch.tensor([mu / 2 - epsilon / mu, -mu / 2 - epsilon / mu], dtype=torch.float64)
        first, second = torch.special.log_ndtr(points).tolist()
        return math.exp(first) - math.exp(min(epsilon + second, 0)) <= delta

    if not mu or holds(0):
        return 0.0
    low, high = 0.0, mu * (mu / 2 + math.sqrt(-2 * math.log(delta)))
    while high - low > 1e-12 * high:
        middle = (low + high) / 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high


def least_noise(accountant: Accountant, rounds: int, correlation: float, target: float) -> float:
    """The least multiple of 0.001 that keeps those rounds within the target."""

    def suffices(steps: int) -> bool:
        return accountant.epsilon(rounds, steps / _NOISE_STEPS, correlation) <= target

    return first_true(suffices, _NOISE_STEPS) / _NOISE_STEPS


def first_true(holds: Callable[[int], bool], guess: int, limit: int = 2**40) -> int:
    """The first whole number from 1 at which it holds, or else limit + 1. It must hold from there on."""
    low, high = 1, min(guess, limit)
    while not holds(high):
        if high == limit:
            return limit + 1
        low, high = high + 1, min(2 * high, limit)
    return low + bisect.bisect_left(range(low, high), True, key=holds)
