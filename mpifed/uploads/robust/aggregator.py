"""tau_eff times a robust rule of the updates u, with equal weights."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mpifed.algorithms.weighting import Weigher, Weighting, divisors
from mpifed.errors import Diverged
from mpifed.parallel.exact_sum import ExactSum
from mpifed.parallel.reducer import Reducer
from mpifed.parallel.slices import Slices
from mpifed.parallel.world import World
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive
from mpifed.schedule.jobs import RoundPlan
from mpifed.uploads.aggregator import Aggregation, Aggregator, RoundContext
from mpifed.uploads.robust.rules import make_rule
from mpifed.uploads.robust.updates import Updates

_PREVIOUS = "aggregator.previous"
_FAR_OUT, _BEYOND_USE = 1e30, 1e18
"""What is not finite becomes an outlier like any other. A result that it has tainted is beyond use."""


class RobustAggregator(Aggregator):
    copies_of_each_update = 2.5

    def __init__(self, weigher: Weigher, world: World, size: int) -> None:
        super().__init__(weigher)
        self.rule, self.slices = make_rule(self.experiment.aggregator), Slices(size, world)

    def initial_server_state(self, parameters: Tensor) -> dict[str, Tensor]:
        return {_PREVIOUS: parameters.new_zeros(self.slices.width)}

    def weigh(self, plan: RoundPlan) -> Weighting:
        return self.weigher.weigh(plan, np.ones(len(plan.used)))

    def begin(self, context: RoundContext) -> Aggregation:
        return _Collection(self, context)


class _Collection:
    sums: Sequence[ExactSum] = ()

    def __init__(self, aggregator: RobustAggregator, context: RoundContext) -> None:
        self._aggregator, self._context, self._slices = aggregator, context, aggregator.slices
        self._divisors = divisors(aggregator.experiment, context.weighting.cohort.normalizers)
        self.weighting = context.weighting
        self._parcels: list[tuple[Array, list[Array]]] = []

    def add(self, places: Array, rows: Tensor) -> Array:
        scales = self.weighting.factors[places] / self._divisors[places]
        norms = torch.linalg.vector_norm(rows, dim=1).cpu().numpy().astype(np.float64)
        u = rows * torch.from_numpy(scales[:, None]).to(rows)
        if not (norms * scales < _BEYOND_USE).all():
            u.nan_to_num_(_FAR_OUT).clamp_(-_FAR_OUT, _FAR_OUT)
        self._parcels.append((places, self._slices.parcels(u.cpu().numpy())))
        return np.where(np.isfinite(norms), norms, np.nan)

    def result(self, reducer: Reducer, server: dict[str, Tensor]) -> Tensor | None:
        weighting, number, count = self.weighting, self._context.plan.end.round, len(self._divisors)
        if not count:
            return None
        previous = server[_PREVIOUS].cpu().numpy()
        key = derive(self._aggregator.experiment.seed, Purpose.RULE, number)
        values = self._slices.exchanged(self._parcels, count, previous.dtype)
        updates = Updates(self._slices, values, count, previous.astype(np.float64), derive(key, count))
        found = self._aggregator.rule(updates, key)
        if not (np.abs(found) < _BEYOND_USE).all():
            raise Diverged(
                f"In round {number}, more updates were beyond all use than the rule withstands. "
                "Lower local.lr, or raise aggregator.tolerate."
            )
        server[_PREVIOUS] = torch.from_numpy(found).to(self._context.parameters)
        tau_eff = float((weighting.coefficients * self._divisors).sum() / weighting.factors.mean())
        if updates.last_weights is not None and self._aggregator.experiment.aggregator.kind != "python":
            self.weighting = replace(weighting, coefficients=weighting.coefficients * count * updates.last_weights)
        return tau_eff * server[_PREVIOUS]
