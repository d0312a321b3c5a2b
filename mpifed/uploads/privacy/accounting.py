"""What an accountant offers, and finding the noise or the rounds that an epsilon allows."""

import bisect
from collections.abc import Callable
from typing import Protocol

NOISE_STEPS = 1000
"""A noise multiplier that is found for an epsilon is a whole multiple of one over this."""
_FIRST_GUESS_OF_ROUNDS = 1024


class Accountant(Protocol):
    def epsilon(self, rounds: int, noise_multiplier: float, correlation: float) -> float:
        """Return the epsilon that is spent after that many rounds. The multiplier is above 0."""


def least_noise(accountant: Accountant, rounds: int, correlation: float, target: float) -> float:
    """Return the least noise multiplier that keeps those rounds within the target epsilon."""

    def suffices(steps: int) -> bool:
        return accountant.epsilon(rounds, steps / NOISE_STEPS, correlation) <= target

    return _first_true(suffices, guess=NOISE_STEPS, limit=2**40) / NOISE_STEPS


def most_rounds(epsilon_after: Callable[[int], float], target: float, limit: int) -> int:
    """Return the most rounds, up to `limit`, that stay within the target epsilon."""
    first_beyond = _first_true(lambda rounds: epsilon_after(rounds) > target, _FIRST_GUESS_OF_ROUNDS, limit)
    return first_beyond - 1


def _first_true(holds: Callable[[int], bool], guess: int, limit: int) -> int:
    """Return the first whole number from 1 at which `holds`, or else limit + 1. It must hold from there on."""
    low = 1
    high = min(guess, limit)
    while not holds(high):
        if high == limit:
            return limit + 1
        low = high + 1
        high = min(2 * high, limit)
    return low + bisect.bisect_left(range(low, high), True, key=holds)
