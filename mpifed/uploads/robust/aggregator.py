"""The aggregator that collects a round's updates, and lets a robust rule combine them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mpifed.algorithms.weighting import Weigher, Weighting, divisors
from mpifed.errors import Diverged
from mpifed.experiment import registry
from mpifed.parallel.column_shards import ColumnShards
from mpifed.parallel.exact_sum import ExactSum
from mpifed.parallel.reducer import Reducer
from mpifed.parallel.world import World
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive
from mpifed.schedule.jobs import RoundPlan
from mpifed.uploads.aggregator import Aggregation, Aggregator, RoundContext
from mpifed.uploads.robust.base import AggregationRule
from mpifed.uploads.robust.preaggregation import preaggregate
from mpifed.uploads.robust.updates import ShardedUpdates

_PREVIOUS = "aggregator.previous"
_OUTLIER = 1e30
"""It replaces an entry that is not finite, so that a rule can reject it like any other outlier."""
_LARGEST_USABLE = 1e18
"""A result beyond this has been tainted by such an entry."""


class RobustAggregator(Aggregator):
    """Steps by tau_eff rule(s_1 u_1, ..., s_n u_n), where s is an update's staleness factor.

    Sample counts play no part, since an attacker could claim any.
    """

    copies_of_each_update = 2.5

    def __init__(self, weigher: Weigher, world: World, size: int) -> None:
        super().__init__(weigher)
        settings = self.experiment.aggregator
        self.rule: AggregationRule = registry.part("aggregator", settings.kind)(settings)
        self.sharding = ColumnShards(size, world)

    def initial_server_state(self, parameters: Tensor) -> dict[str, Tensor]:
        return {_PREVIOUS: parameters.new_zeros(self.sharding.width)}

    def weigh(self, plan: RoundPlan) -> Weighting:
        return self.weigher.weigh(plan, np.ones(len(plan.used)))

    def begin(self, context: RoundContext) -> Aggregation:
        return _RobustAggregation(self, context)


class _RobustAggregation:
    """Keeps this rank's updates of one round, cut into a parcel for each rank, until all are trained."""

    sums: Sequence[ExactSum] = ()

    def __init__(self, aggregator: RobustAggregator, context: RoundContext) -> None:
        self.weighting = context.weighting
        self._context = context
        self._rule = aggregator.rule
        self._sharding = aggregator.sharding
        self._round = context.plan.end.round
        self._key = derive(aggregator.experiment.seed, Purpose.RULE, self._round)
        self._divisors = divisors(aggregator.experiment, context.weighting.cohort.normalizers)
        self._count = len(self._divisors)
        self._parcels: list[tuple[Array, list[Array]]] = []

    def add(self, places: Array, rows: Tensor) -> Array:
        norms = torch.linalg.vector_norm(rows, dim=1).cpu().numpy().astype(np.float64)
        scales = self.weighting.factors[places] / self._divisors[places]
        updates = rows * torch.from_numpy(scales[:, None]).to(rows)
        if not (norms * scales < _LARGEST_USABLE).all():
            updates.nan_to_num_(_OUTLIER).clamp_(-_OUTLIER, _OUTLIER)
        self._parcels.append((places, self._sharding.parcels(updates.cpu().numpy())))
        # An infinite norm would end the run before the rule could reject that update.
        return np.where(np.isfinite(norms), norms, np.nan)

    def result(self, reducer: Reducer, server: dict[str, Tensor]) -> Tensor | None:
        if not self._count:
            return None
        updates = self._exchange(previous=server[_PREVIOUS].cpu().numpy())
        preaggregate(updates, self._rule.settings)
        combined = self._rule.combine(updates)
        if not (np.abs(combined) < _LARGEST_USABLE).all():
            raise Diverged(
                f"In round {self._round}, more updates were not finite, or too large to add, than the rule withstands. "
                "Lower local.lr, or raise aggregator.tolerate."
            )
        server[_PREVIOUS] = torch.from_numpy(combined).to(self._context.parameters)

        equal = self._context.weighting
        if updates.recorded_weights is not None:
            self.weighting = replace(equal, coefficients=equal.coefficients * self._count * updates.recorded_weights)
        # The staleness factors are in the coefficients and in the updates, and must count only once.
        tau_eff = float((equal.coefficients * self._divisors).sum() / equal.factors.mean())
        return tau_eff * server[_PREVIOUS]

    def _exchange(self, previous: Array) -> ShardedUpdates:
        """On all ranks together, trade whole updates of some clients for some columns of all updates."""
        shards = self._sharding.exchanged(self._parcels, self._count, previous.dtype)
        tolerate = self._rule.settings.tolerate or 0
        return ShardedUpdates(self._sharding, shards, self._count, previous.astype(np.float64), tolerate, self._key)
