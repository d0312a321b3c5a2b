"""Epsilon from the schedule as it really is, which needs no assumption about how clients are drawn."""

import math
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
import torch

from mpifed.ragged import Array

Participation = tuple[Array, Array]
"""One round's clients, and how much each of their updates counts."""

_CORRELATIONS_TRIED = [hundredths / 100 for hundredths in range(100)]
_RELATIVE_PRECISION = 1e-12


class ScheduleAccountant:
    """Takes the schedule as public. For each client, the whole run is then one Gaussian mechanism.

    Round t adds the noise xi_t - lambda xi_(t-1). If a client counts a_t in it, then the mechanism's sensitivity is
    |y|, with y_t = lambda y_(t-1) + a_t. Epsilon is that of the client with the largest.
    """

    def __init__(self, participations: Callable[[], Iterator[Participation]], clients: int, delta: float) -> None:
        """Each call of `participations` goes through the rounds from the first."""
        self._participations = participations
        self._clients = clients
        self._delta = delta
        self._sensitivities = _Sensitivities(participations(), clients, correlation=0.0)

    def epsilon(self, rounds: int, noise_multiplier: float, correlation: float) -> float:
        return gaussian_epsilon(self.sensitivity(rounds, correlation) / noise_multiplier, self._delta)

    def sensitivity(self, rounds: int, correlation: float) -> float:
        """Return the largest sensitivity of a client, in units of the clip norm. It goes on from the last call's."""
        if self._sensitivities.correlation != correlation or self._sensitivities.round > rounds:
            self._sensitivities = _Sensitivities(self._participations(), self._clients, correlation)
        return self._sensitivities.largest_after(rounds)

    def best_correlation(self, rounds: int) -> float:
        """Return the lambda that, at any one epsilon, leaves the least noise in the running sums of the updates."""
        participations = list(islice(self._participations(), rounds))

        def noise_in_sums(correlation: float) -> float:
            sensitivity = _Sensitivities(iter(participations), self._clients, correlation).largest_after(rounds)
            mean_variance = 1 + (rounds - 1) * (1 - correlation) ** 2 / 2
            return sensitivity * math.sqrt(mean_variance)

        return min(_CORRELATIONS_TRIED, key=noise_in_sums)


class _Sensitivities:
    """Each client's y_t and its sum of y_t^2, round by round.

    Between a client's rounds y only fades, as a geometric series. So a round touches none but its own clients.
    """

    def __init__(self, participations: Iterator[Participation], clients: int, correlation: float) -> None:
        self.correlation = correlation
        self.round = 0
        self._participations = participations
        self._y = np.zeros(clients)
        self._sum_of_squares = np.zeros(clients)
        self._last_round = np.zeros(clients, np.int64)

    def largest_after(self, rounds: int) -> float:
        while self.round < rounds:
            self._add_round(*next(self._participations))
        _, sums_of_squares = self._as_of_now(np.flatnonzero(self._last_round))
        return math.sqrt(sums_of_squares.max(initial=0))

    def _add_round(self, senders: Array, counts: Array) -> None:
        clients, client_of_update = np.unique(senders, return_inverse=True)  # a buffer may hold a client twice
        y_before, sums_of_squares = self._as_of_now(clients)
        y = self.correlation * y_before + np.bincount(client_of_update, counts, len(clients))
        self.round += 1
        self._y[clients] = y
        self._sum_of_squares[clients] = sums_of_squares + y * y
        self._last_round[clients] = self.round

    def _as_of_now(self, clients: Array) -> tuple[Array, Array]:
        """Return those clients' y and their sums of squares, with the rounds since they last took part."""
        y = self._y[clients]
        fading = self.correlation ** (self.round - self._last_round[clients])
        ratio = self.correlation**2
        squares_since = y * y * ratio * (1 - fading * fading) / (1 - ratio)
        return y * fading, self._sum_of_squares[clients] + squares_since


def gaussian_epsilon(mu: float, delta: float) -> float:
    """Return the exact epsilon of a Gaussian mechanism whose sensitivity is mu standard deviations.

    It is the least with Phi(mu / 2 - epsilon / mu) - exp(epsilon) Phi(-mu / 2 - epsilon / mu) <= delta.

    Balle and Wang, 2018. Improving the Gaussian Mechanism for Differential Privacy: Analytical Calibration and Optimal
    Denoising.
    """

    def holds(epsilon: float) -> bool:
        points = torch.tensor([mu / 2 - epsilon / mu, -mu / 2 - epsilon / mu], dtype=torch.float64)
        log_first, log_second = torch.special.log_ndtr(points).tolist()
        return math.exp(log_first) - math.exp(min(epsilon + log_second, 0)) <= delta

    if not mu or holds(0):
        return 0.0
    low = 0.0
    high = mu * (mu / 2 + math.sqrt(-2 * math.log(delta)))  # from the Gaussian tail bound
    while high - low > _RELATIVE_PRECISION * high:
        middle = (low + high) / 2
        if holds(middle):
            high = middle
        else:
            low = middle
    return high
