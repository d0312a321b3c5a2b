"""Wording the values of a series' seeds as one cell of a table."""

import math
from collections.abc import Sequence

import numpy as np

from mpifed.errors import in_bytes

Values = Sequence[float]


def rounded(value: float) -> str:
    """Round to three significant digits, but never coarser than to a whole number."""
    if not 1e-4 <= abs(value) < 1e12:
        return f"{value:.3g}"
    text = f"{value:,.{_decimals(value, 3)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def percent_and_spread(values: Values) -> str:
    """Word fractions as in "91.25% ± 0.40"."""
    mean = f"{100 * np.mean(values):.2f}%"
    if len(values) == 1:
        return mean
    return f"{mean} ± {100 * np.std(values, ddof=1):.2f}"


def mean_and_spread(values: Values) -> str:
    """Word values as in "0.3125 ± 0.0040", where the spread has as many decimals as the mean."""
    mean = float(np.mean(values))
    size = max(abs(mean), 10 * float(np.std(values)))
    form = f".{_decimals(size, 4)}f" if 1e-3 <= size < 1e6 else ".3g"
    if len(values) == 1:
        return f"{mean:{form}}"
    return f"{mean:{form}} ± {np.std(values, ddof=1):{form}}"


def rounded_mean(values: Values, unit: str = "") -> str:
    return rounded(float(np.mean(values))) + unit


def cost_and_spread(values: Values, unit: str = "") -> str:
    """Word costs as in "25.0 ± 7.1 s"."""
    mean = float(np.mean(values))
    if len(values) == 1:
        return rounded_mean(values, unit)
    form = f",.{_decimals(mean, 3)}f" if 1e-4 <= mean < 1e12 else ".3g"
    return f"{mean:{form}} ± {np.std(values, ddof=1):{form}}{unit}"


def bytes_and_spread(values: Values) -> str:
    """Word bytes as in "1.25 MB ± 30 kB"."""
    mean = in_bytes(float(np.mean(values)))
    if len(values) == 1:
        return mean
    return f"{mean} ± {in_bytes(float(np.std(values, ddof=1)))}"


def largest_rounded_up(values: Values) -> str:
    """Word an epsilon, which must never claim more privacy than was earned."""
    return f"{math.ceil(100 * max(values)) / 100:.2f}"


def _decimals(value: float, digits: int) -> int:
    """Return the decimals that show so many significant digits of the value."""
    return max(digits - 1 - math.floor(math.log10(abs(value))), 0)
