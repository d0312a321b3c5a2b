"""How a round's updates become one."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor

from mpifed.algorithms.parts import Part
from mpifed.algorithms.weighting import Weighting
from mpifed.parallel.exact_sum import Adder, ExactSum
from mpifed.parallel.reducer import Reducer
from mpifed.ragged import Array


class Aggregation(Protocol):
    """One round's, on one rank."""

    sums: Sequence[ExactSum]
    """Added up over the ranks in the round's Allreduce, before `result`."""

    def add(self, places: Array, rows: Tensor) -> Array:
        """Take those of the round's updates, and return their norms. Infinity ends the run as diverged."""

    def result(self, reducer: Reducer, server: dict[str, Tensor]) -> Tensor:
        """On all ranks together. `server` may be changed."""


class Aggregator(Part):
    """The sum of c Delta."""

    def begin(self, weighting: Weighting, parameters: Tensor, adder: Adder) -> Aggregation:
        """`adder` is for its exact sums."""
        return _WeightedSum(weighting.coefficients, parameters, adder)


class _WeightedSum:
    def __init__(self, coefficients: Array, parameters: Tensor, adder: Adder) -> None:
        self._coefficients, self._dtype = coefficients, parameters.dtype
        self.sums: Sequence[ExactSum] = [ExactSum(len(parameters), len(coefficients), parameters.device, adder)]

    def add(self, places: Array, rows: Tensor) -> Array:
        return self.sums[0].add(rows, self._coefficients[places])

    def result(self, reducer: Reducer, server: dict[str, Tensor]) -> Tensor:
        return self.sums[0].value().to(self._dtype)
