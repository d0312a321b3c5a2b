"""Composing one round's privacy loss distribution over many rounds, quickly enough to do it after each.

The losses of n rounds add up, so their spectrum is one round's to the power n (Koskela, Jalko and Honkela, AISTATS
2020). dp-accounting turns all of that back into probabilities, which takes far longer than a small round. But after a
few rounds only some dozens of frequencies are left, and the sums that delta needs are geometric series in each.
"""

import bisect
import math

import numpy as np

from mpifed.ragged import Array

_TAIL_MASS = 1e-15
"""What may lie outside the losses that are looked at. It counts as infinite loss."""
_NEGLIGIBLE = 1e-20
_CHERNOFF_ORDERS = np.concatenate([np.arange(-20, 0), np.arange(1, 21)])


class LossDistribution:
    """One round's privacy loss is (`lowest` + j) `interval` with the chance `chances[j]`, or else infinite."""

    def __init__(self, chances: Array, lowest: int, interval: float, infinite_chance: float) -> None:
        self._chances = chances
        self._lowest = lowest
        self._interval = interval
        self._infinite_chance = infinite_chance
        self._orders = _CHERNOFF_ORDERS / len(chances)
        places = np.arange(len(chances))
        self._log_moments = np.log([(chances * np.exp(order * places)).sum() for order in self._orders])
        self._spectra: dict[int, tuple[Array, Array]] = {}

    def epsilon(self, rounds: int, delta: float) -> float:
        """The least epsilon at which E max(0, 1 - exp(epsilon - loss)) is at most delta, for the loss of all rounds."""
        spare = delta - _TAIL_MASS + math.expm1(rounds * math.log1p(-self._infinite_chance))
        if spare < 0:
            return math.inf
        window = self._window(rounds)
        tails = _Tails(self._spectrum(len(window), rounds), window, self._interval)

        def holds(place: int) -> bool:
            mass, discounted = tails.starting_at(place)
            return mass - discounted <= spare

        place = window[bisect.bisect_left(window[:-1], True, key=holds)]
        mass, discounted = tails.starting_at(place)
        epsilon = (rounds * self._lowest + place) * self._interval
        if 0 < mass - spare < discounted:  # it lies between this loss and the one below
            epsilon += math.log((mass - spare) / discounted)
        return max(epsilon, 0.0)

    def _window(self, rounds: int) -> range:
        """The places that hold all but `_TAIL_MASS` of the sum, by Chernoff's bound. Their count is a power of two."""
        bounds = (rounds * self._log_moments + math.log(2 / _TAIL_MASS)) / self._orders
        first = max(math.floor(bounds[self._orders < 0].max()), 0)
        last = min(math.ceil(bounds[self._orders > 0].min()), rounds * (len(self._chances) - 1))
        return range(first, first + 2 ** max(last - first, len(self._chances)).bit_length())

    def _spectrum(self, size: int, rounds: int) -> Array:
        """The sum's spectrum, up to the last frequency that is not negligible."""
        if size not in self._spectra:
            spectrum = np.fft.rfft(self._chances, size)
            largest_of_the_last = np.maximum.accumulate(np.abs(spectrum[::-1]))
            self._spectra = {size: (spectrum, largest_of_the_last)}
        spectrum, largest_of_the_last = self._spectra[size]
        negligible = int(np.searchsorted(largest_of_the_last, _NEGLIGIBLE ** (1 / rounds)))
        return np.asarray(spectrum[: max(len(spectrum) - negligible, 1)] ** rounds)


class _Tails:
    """Sums over the upper end of a distribution on `window`, from the first frequencies of its spectrum."""

    def __init__(self, spectrum: Array, window: range, interval: float) -> None:
        self._window = window
        self._interval = interval
        self._frequencies = np.arange(len(spectrum))
        # Each frequency also stands for its mirror image, but for the first and the highest.
        is_own_image = 2 * self._frequencies % len(window) == 0
        terms = spectrum * np.where(is_own_image, 1, 2) / len(window)
        turns = 2j * np.pi * self._frequencies / len(window)
        self._mean_chance = float(terms[0].real)
        self._mass_terms = terms[1:] / -np.expm1(turns[1:])
        self._discounted_terms = terms / -np.expm1(turns - interval)
        self._mass_at_end, self._discounted_at_end = self._series(window.stop)

    def starting_at(self, place: int) -> tuple[float, float]:
        """The sums of p_j and of p_j exp(-(j - place) interval), over j from `place` on."""
        count = self._window.stop - place
        mass, discounted = self._series(place)
        return (
            count * self._mean_chance + mass - self._mass_at_end,
            discounted - math.exp(-count * self._interval) * self._discounted_at_end,
        )

    def _series(self, place: int) -> tuple[float, float]:
        size = len(self._window)
        phases = np.exp(2j * np.pi / size * (self._frequencies * (place % size) % size))
        mass = (self._mass_terms * phases[1:]).sum()
        discounted = (self._discounted_terms * phases).sum()
        return float(mass.real), float(discounted.real)
