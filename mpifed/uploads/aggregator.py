"""What every aggregator offers, and the plain one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from mpifed.algorithms.parts import Part
from mpifed.algorithms.weighting import Weigher, Weighting
from mpifed.parallel.exact_sum import Adder, ExactSum
from mpifed.parallel.reducer import Reducer
from mpifed.ragged import Array
from mpifed.schedule.jobs import RoundPlan


@dataclass(frozen=True)
class RoundContext:
    """What is known of a round before it is trained."""

    plan: RoundPlan
    weighting: Weighting
    parameters: Tensor
    server: Mapping[str, Tensor]
    adder: Adder

    def exact_sum(self, size: int) -> ExactSum:
        """With a term for each update."""
        return ExactSum(size, len(self.plan.used), self.parameters.device, self.adder)


class Aggregation(Protocol):
    """One round's, on one rank."""

    sums: Sequence[ExactSum]
    """Added up over the ranks in the round's Allreduce, before `result`."""
    weighting: Weighting
    """For the trace. `result` may revise it."""

    def add(self, places: Array, rows: Tensor) -> Array:
        """Take those of the round's updates, and return their norms. Infinity ends the run as diverged."""

    def result(self, reducer: Reducer, server: dict[str, Tensor]) -> Tensor | None:
        """On all ranks together. `server` may be changed. With None, the server takes no step."""


class Aggregator(Part):
    """The sum of c Delta. Subclasses override what differs."""

    merges_buffers = True
    copies_of_each_update = 0.0
    """That the ranks hold between them, at most."""

    def __init__(self, weigher: Weigher) -> None:
        self.weigher, self.experiment = weigher, weigher.experiment

    def weigh(self, plan: RoundPlan) -> Weighting:
        return self.weigher.weigh(plan, self.weigher.policy.shares(plan))

    def begin(self, context: RoundContext) -> Aggregation:
        return _WeightedSum(context)


class _WeightedSum:
    def __init__(self, context: RoundContext) -> None:
        self.weighting, self._dtype = context.weighting, context.parameters.dtype
        self.sums: Sequence[ExactSum] = [context.exact_sum(len(context.parameters))]

    def add(self, places: Array, rows: Tensor) -> Array:
        return self.sums[0].add(rows, self.weighting.coefficients[places])

    def result(self, reducer: Reducer, server: dict[str, Tensor]) -> Tensor | None:
        return self.sums[0].value().to(self._dtype) if len(self.weighting.coefficients) else None
