"""Scores as sums, which add up over the parts of a set where means would not."""

import math
from typing import NamedTuple

import numpy as np

from mpifed.ragged import Array


class ScoreSums(NamedTuple):
    """The sums of a task's scores over some groups of samples. Each field has one entry for each group."""

    losses: Array
    terms: Array
    """The number of targets that count. It is the divisor of the other sums."""
    correct: Array
    usual_losses: Array
    """The task's own loss, where it is wanted beside a loss of the user's."""

    def total(self) -> "ScoreSums":
        """Return the sums over all groups."""
        return ScoreSums(*(sums.sum() for sums in self))

    def mean(self, sums: Array) -> Array:
        """Return one of the fields divided by the terms. A group without terms gets NaN."""
        return np.asarray(sums / np.where(self.terms, self.terms, math.nan))

    def means(self, set_name: str) -> dict[str, Array]:
        """Return the mean loss and the accuracy, by their columns for that set."""
        return {f"{set_name}_loss": self.mean(self.losses), f"{set_name}_accuracy": self.mean(self.correct)}
