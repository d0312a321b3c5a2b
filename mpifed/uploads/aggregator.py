"""How the server combines a round's updates: the interface, and the weighted sum that is its plain form."""

from collections.abc import Callable, Mapping, Sequence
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
    """The shared parameters of the model that the updates are for."""
    server: Mapping[str, Tensor]
    """The server's state after the round before."""
    adder: Adder
    download: Callable[[int], Tensor]
    """Gives the parameters that the update at a place started from."""

    def exact_sum(self, size: int) -> ExactSum:
        """Return an empty sum of vectors of that size, with room for a term from each update."""
        return ExactSum(size, len(self.plan.used), self.parameters.device, self.adder)


class Aggregation(Protocol):
    """One round's work of an aggregator on one rank. It takes that rank's updates, and gives all ranks one result."""

    sums: Sequence[ExactSum]
    """The round's Allreduce adds these up over the ranks, before `result` is called."""
    weighting: Weighting
    """The weighting that the trace records. `result` may revise it."""

    def add(self, places: Array, rows: Tensor) -> Array:
        """Take the updates at those places among the round's, and return their norms. Infinity ends the run."""

    def result(self, reducer: Reducer, server: dict[str, Tensor]) -> Tensor | None:
        """Return the round's update, or None if the server takes no step.

        All ranks call this together. It may change the server's state in `server`.
        """


class Aggregator(Part):
    """Combines the updates as U = sum_i c_i Delta_i, with the algorithm's coefficients. Subclasses do otherwise."""

    merges_buffers = True
    """Whether the clients' buffers reach the global model."""
    copies_of_each_update = 0.0
    """The most copies of an update that the ranks hold between them, for the estimate of a run's memory."""

    def __init__(self, weigher: Weigher) -> None:
        self.weigher = weigher
        self.experiment = weigher.experiment

    def weigh(self, plan: RoundPlan) -> Weighting:
        """Return how much each update counts. It must not depend on training, since `mpifed plan` asks too."""
        return self.weigher.weigh(plan, self.weigher.policy.shares(plan))

    def begin(self, context: RoundContext) -> Aggregation:
        """Return an empty aggregation for a round."""
        return _WeightedSum(context)

    def held(self, context: RoundContext) -> Tensor | None:
        """Flag the coordinates that the server's step may move, if the round's updates leave some alone."""
        return None


class _WeightedSum:
    def __init__(self, context: RoundContext) -> None:
        self._total = context.exact_sum(len(context.parameters))
        self._dtype = context.parameters.dtype
        self.sums: Sequence[ExactSum] = [self._total]
        self.weighting = context.weighting

    def add(self, places: Array, rows: Tensor) -> Array:
        return self._total.add(rows, self.weighting.coefficients[places])

    def result(self, reducer: Reducer, server: dict[str, Tensor]) -> Tensor | None:
        if not len(self.weighting.coefficients):
            return None
        return self._total.value(self._dtype)
