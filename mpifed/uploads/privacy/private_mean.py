"""Client-level differential privacy: clipped updates and Gaussian noise, over a fixed divisor.

McMahan, Ramage, Talwar and Zhang, ICLR 2018. Adaptive clipping: Andrew, Thakkar, McMahan and Ramaswamy, NeurIPS 2021.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mpifed.algorithms.parts import RoundLimit
from mpifed.algorithms.weighting import Weigher, Weighting, divisors
from mpifed.errors import BadInput
from mpifed.parallel.exact_sum import ExactSum
from mpifed.parallel.reducer import Reducer
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive, generator
from mpifed.schedule.jobs import ClockState, RoundPlan
from mpifed.storage.columns import Column
from mpifed.uploads.aggregator import Aggregation, Aggregator, RoundContext
from mpifed.uploads.privacy.budget import Budget, Noise

_NOISE, _NEXT_CLIP_NORM, _USED_CLIP_NORM = "privacy.noise", "privacy.next_clip_norm", "privacy.clip_norm"
_CLIENTS_A_DEVIATION, _CLIP_RATE = 20, 0.2
_UPDATE, _COUNT = 0, 1


class PrivateMean(Aggregator):
    merges_buffers = False

    def __init__(self, weigher: Weigher, budget: Budget) -> None:
        super().__init__(weigher)
        self.settings, self.budget, algorithm = self.experiment.privacy, budget, self.experiment.algorithm
        self.columns = {"clip_norm": Column("C, the norm that the round's updates were clipped to")}
        meaning = f"Epsilon so far at delta {self.settings.delta:g}, {budget.basis}"
        self.evaluation_columns = {"epsilon": Column(meaning)}
        self.tau_eff = algorithm.fixed_tau_eff
        self.divisor = self.experiment.cohort.updates_a_round(len(weigher.policy.population.members))
        self.noise_cohort = self.settings.noise_cohort or self.divisor
        self.count_deviation = self.noise_cohort / _CLIENTS_A_DEVIATION
        if self.settings.clip_quantile and budget.planned_noise.multiplier >= 2 * self.count_deviation:
            multiplier = budget.planned_noise.multiplier
            raise BadInput(
                f"With a noise multiplier of {multiplier:g}, privacy.clip_quantile needs over "
                f"{multiplier * _CLIENTS_A_DEVIATION / 2:g} clients a round, and there are {self.noise_cohort:g}. "
                "Use a larger cohort, or a fixed clip_norm."
            )

    def initial_server_state(self, parameters: Tensor) -> dict[str, Tensor]:
        clip_norm = self.settings.clip_norm
        values = {_NOISE: self.budget.planned_noise, _NEXT_CLIP_NORM: [clip_norm], _USED_CLIP_NORM: [clip_norm]}
        return {name: torch.tensor(numbers, dtype=torch.float64) for name, numbers in values.items()}

    def noise(self, server: Mapping[str, Tensor]) -> Noise:
        return Noise(*server[_NOISE].tolist())

    def row(self, server: Mapping[str, Tensor]) -> dict[str, float]:
        return {"clip_norm": float(server[_USED_CLIP_NORM])}

    def begin_launch(self, clock: ClockState, ranks: int) -> None:
        self.budget.check_history(clock)

    def evaluation_row(self, round_number: int, server: Mapping[str, Tensor]) -> dict[str, float]:
        return {"epsilon": self.budget.epsilon(round_number, self.noise(server))}

    def round_limit(self, server: Mapping[str, Tensor]) -> RoundLimit | None:
        """End the run before a round that would spend more epsilon than allowed."""
        whose = " in the imagined, larger run" if self.settings.noise_cohort else ""
        budgets = {"stop.epsilon": self.experiment.stop.epsilon, "privacy.epsilon": self.settings.epsilon}
        limit = None
        last_round = self.experiment.rounds
        for key, epsilon in budgets.items():
            if not epsilon:
                continue
            affordable = self.budget.affordable_rounds(epsilon, self.noise(server))
            if affordable < last_round:
                last_round = affordable
                limit = RoundLimit(affordable, f"another round would pass {key}{whose}")
        return limit

    def plan_summary(self, rounds: int, server: Mapping[str, Tensor]) -> dict[str, Any]:
        noise = self.noise(server)
        epsilon = self.budget.epsilon(rounds, noise)
        return {
            "epsilon": epsilon if math.isfinite(epsilon) else None,
            "epsilon_basis": self.budget.basis,
            "delta": self.settings.delta,
            "noise_multiplier": noise.multiplier,
            "correlation": noise.correlation,
        }

    def weigh(self, plan: RoundPlan) -> Weighting:
        """No coefficient depends on the sample counts, or on who else took part."""
        draws = plan.used["draws"]
        usual = self.weigher.weigh(plan, draws)
        scales = self.tau_eff / divisors(self.experiment, usual.cohort.normalizers)
        return replace(usual, coefficients=draws * usual.factors * scales / self.divisor)

    def begin(self, context: RoundContext) -> Aggregation:
        return _NoisySum(self, context)


class _NoisySum:
    def __init__(self, mean: PrivateMean, context: RoundContext) -> None:
        self._mean, self._context, self._clip_norm = mean, context, float(context.server[_NEXT_CLIP_NORM])
        self._scales = mean.tau_eff / divisors(mean.experiment, context.weighting.cohort.normalizers)
        self.weighting = context.weighting
        self.sums: Sequence[ExactSum] = [context.exact_sum(len(context.parameters)), context.exact_sum(1)]

    def add(self, places: Array, rows: Tensor) -> Array:
        # torch's sum depends on its threads, and this norm reaches the model.
        norms = np.sqrt([float(np.einsum("i,i", row, row)) for row in rows.cpu().numpy()])
        if not np.isfinite(norms).all():
            return np.where(np.isfinite(norms), norms, np.inf)
        sizes, coefficients = norms * self._scales[places], self.weighting.coefficients[places]
        if self._mean.settings.clip_quantile:
            votes = np.where(sizes <= self._clip_norm, 0.5, -0.5) * coefficients / self._scales[places]
            self.sums[_COUNT].add(rows.new_ones(len(rows), 1), votes)
        return self.sums[_UPDATE].add(rows, coefficients * self._clip_norm / np.maximum(sizes, self._clip_norm))

    def result(self, reducer: Reducer, server: dict[str, Tensor]) -> Tensor:
        """An empty round gets its noise too, or the model would show that it was empty."""
        mean, number, like = self._mean, self._context.plan.end.round, self._context.parameters
        (multiplier, correlation), update = mean.noise(server), self.sums[_UPDATE].value()
        server[_USED_CLIP_NORM] = server[_NEXT_CLIP_NORM]
        if quantile := mean.settings.clip_quantile:
            unclipped = 0.5 + float(self.sums[_COUNT].value())
            if multiplier:
                unclipped += self._draw(_COUNT, number, 1)[0] * mean.count_deviation / mean.noise_cohort
                multiplier = (multiplier**-2 - (2 * mean.count_deviation) ** -2) ** -0.5
            server[_NEXT_CLIP_NORM] = server[_NEXT_CLIP_NORM] * math.exp(-_CLIP_RATE * (unclipped - quantile))
        if multiplier:
            noise = self._draw(_UPDATE, number, len(like))
            if correlation and number > 1:
                noise -= correlation * self._draw(_UPDATE, number - 1, len(like))
            update += torch.from_numpy(noise * (multiplier * self._clip_norm / mean.noise_cohort)).to(like.device)
        return update.to(like.dtype)

    def _draw(self, use: int, round_number: int, size: int) -> Array:
        return generator(derive(self._mean.experiment.seed, Purpose.NOISE, round_number, use)).standard_normal(size)
