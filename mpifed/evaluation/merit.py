"""One number for how good a round's model is, by which `[stop]` and `run.keep_best` compare rounds."""

import math
from collections.abc import Mapping

from mpifed.ragged import Array


def merit(row: Mapping[str, float], samples: str, cross_entropy_column: str | None) -> float:
    """Return the accuracy on those samples, or the negated loss where there is none. Higher is better.

    A language model is judged by its column of cross-entropy. A round that was not evaluated gives NaN.
    """
    if cross_entropy_column:
        return -row.get(cross_entropy_column, math.nan)
    accuracy = row.get(f"{samples}_accuracy", math.nan)
    if math.isnan(accuracy):
        return -row.get(f"{samples}_loss", math.nan)
    return accuracy


def validation_row(rounds: Mapping[str, Array], round_number: int) -> dict[str, float]:
    """Return one round's validation scores, from the columns of a trace's /rounds."""
    return {name: float(values[round_number]) for name, values in rounds.items() if "validation" in name}
