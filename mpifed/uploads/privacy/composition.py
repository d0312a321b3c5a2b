"""Composing one round's privacy loss distribution over many rounds, quickly enough to do it after each.

The losses of n rounds add up, so their spectrum is one round's to the power n. dp-accounting turns all of that back
into probabilities, which takes far longer than a small round. But after a few rounds only some dozens of frequencies
are left, and the sums that delta needs are geometric series in each.

Koskela, Jalko and Honkela, 2020. Computing Tight Differential Privacy Guarantees Using FFT.
"""

import bisect
import math

import numpy as np

from mpifed.ragged import Array

_TAIL_MASS = 1e-15
"""What may lie outside the losses that are looked at. It counts as infinite loss."""
_NEGLIGIBLE = 1e-20
"""Frequencies of the sum with a smaller magnitude are left out."""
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
        """One round's spectrum, for the latest size of window only."""

    def epsilon(self, rounds: int, delta: float) -> float:
        """Return the least epsilon with E max(0, 1 - exp(epsilon - loss)) <= delta, for the loss of all rounds."""
        ever_infinite = -math.expm1(rounds * math.log1p(-self._infinite_chance))
        delta_left = delta - _TAIL_MASS - ever_infinite
        if delta_left < 0:
            return math.inf
        window = self._window(rounds)
        tails = _Tails(self._spectrum(len(window), rounds), window, self._interval)

        def holds(place: int) -> bool:
            mass, discounted = tails.starting_at(place)
            return mass - discounted <= delta_left

        place = window[bisect.bisect_left(window[:-1], True, key=holds)]
        mass, discounted = tails.starting_at(place)
        epsilon = (rounds * self._lowest + place) * self._interval
        if 0 < mass - delta_left < discounted:  # it lies between this loss and the one below
            epsilon += math.log((mass - delta_left) / discounted)
        return max(epsilon, 0.0)

    def _window(self, rounds: int) -> range:
        """Return the places that hold all but `_TAIL_MASS` of the sum, by Chernoff's bound."""
        bounds = (rounds * self._log_moments + math.log(2 / _TAIL_MASS)) / self._orders
        first = max(math.floor(bounds[self._orders < 0].max()), 0)
        last = min(math.ceil(bounds[self._orders > 0].min()), rounds * (len(self._chances) - 1))
        least_size = max(last - first, len(self._chances))
        size = 2 ** least_size.bit_length()  # a power of two, so that many rounds share one transform
        return range(first, first + size)

    def _spectrum(self, size: int, rounds: int) -> Array:
        """Return the sum's spectrum, up to the last frequency that is not negligible."""
        if size not in self._spectra:
            spectrum = np.fft.rfft(self._chances, size)
            largest_from_the_end = np.maximum.accumulate(np.abs(spectrum[::-1]))
            self._spectra = {size: (spectrum, largest_from_the_end)}
        spectrum, largest_from_the_end = self._spectra[size]
        negligible = int(np.searchsorted(largest_from_the_end, _NEGLIGIBLE ** (1 / rounds)))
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
        """Return the sums of p_j and of p_j exp(-(j - place) interval), over j from `place` on."""
        count = self._window.stop - place
        mass, discounted = self._series(place)
        return (
            count * self._mean_chance + mass - self._mass_at_end,
            discounted - math.exp(-count * self._interval) * self._discounted_at_end,
        )

    def _series(self, place: int) -> tuple[float, float]:
        """Return the geometric series of both sums at one end. A sum over a range is the difference of two."""
        size = len(self._window)
        phases = np.exp(2j * np.pi / size * (self._frequencies * (place % size) % size))
        mass = (self._mass_terms * phases[1:]).sum()
        discounted = (self._discounted_terms * phases).sum()
        return float(mass.real), float(discounted.real)
