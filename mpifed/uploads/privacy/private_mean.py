"""The aggregator of client-level differential privacy."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mpifed.algorithms.parts import RoundLimit
from mpifed.algorithms.weighting import Weigher, Weighting, divisors
from mpifed.parallel.exact_sum import ExactSum
from mpifed.parallel.reducer import Reducer
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive, generator
from mpifed.schedule.jobs import ClockState, RoundPlan
from mpifed.storage.columns import Column
from mpifed.uploads.aggregator import Aggregation, Aggregator, RoundContext
from mpifed.uploads.privacy.adaptive_clipping import AdaptiveClipping
from mpifed.uploads.privacy.budget import Noise, PrivacyBudget

# The names of the server's state
_NOISE = "privacy.noise"
_USED_CLIP_NORM = "privacy.clip_norm"
_NEXT_CLIP_NORM = "privacy.next_clip_norm"

# The streams of noise
_FOR_UPDATES = 0
_FOR_VOTES = 1


class PrivateMean(Aggregator):
    """Steps by (sum_i v_i min(1, C / |v_i|) + z C xi) / m, where v_i = tau_eff u_i and xi is standard normal.

    m is the number of updates that a round is meant to have, and not the number that came, which must stay hidden.
    Buffers are not averaged, since they would get no noise.

    McMahan, Ramage, Talwar and Zhang, 2018. Learning Differentially Private Recurrent Language Models.
    """

    merges_buffers = False

    def __init__(self, weigher: Weigher, budget: PrivacyBudget) -> None:
        super().__init__(weigher)
        settings = self.experiment.privacy
        self._settings = settings
        self._budget = budget
        self._cohort_size = self.experiment.cohort.updates_a_round(len(weigher.policy.population.members))
        self.noise_cohort = settings.noise_cohort or self._cohort_size
        """The m that the noise is divided by."""
        self.adaptive_clipping: AdaptiveClipping | None = None
        if settings.clip_quantile:
            multiplier = budget.planned_noise.multiplier
            self.adaptive_clipping = AdaptiveClipping(settings.clip_quantile, self.noise_cohort, multiplier)

        self.columns = {"clip_norm": Column("C, the norm that the round's updates were clipped to")}
        self.evaluation_columns = {"epsilon": Column(f"Epsilon so far at delta {settings.delta:g}, {budget.basis}")}

    def initial_server_state(self, parameters: Tensor) -> dict[str, Tensor]:
        return {
            _NOISE: torch.tensor(self._budget.planned_noise, dtype=torch.float64),
            _NEXT_CLIP_NORM: torch.tensor([self._settings.clip_norm], dtype=torch.float64),
            _USED_CLIP_NORM: torch.tensor([self._settings.clip_norm], dtype=torch.float64),
        }

    def begin_launch(self, clock: ClockState, ranks: int) -> None:
        self._budget.check_history(clock)

    def weigh(self, plan: RoundPlan) -> Weighting:
        """Return coefficients that depend neither on the sample counts nor on who else took part."""
        draws = plan.used["draws"]
        usual = self.weigher.weigh(plan, draws)
        return replace(usual, coefficients=draws * usual.factors * self.scales(usual) / self._cohort_size)

    def scales(self, weighting: Weighting) -> Array:
        """Return the factor from each client's Delta to its v."""
        tau_eff = self.experiment.algorithm.fixed_tau_eff
        return tau_eff / divisors(self.experiment, weighting.cohort.normalizers)

    def begin(self, context: RoundContext) -> Aggregation:
        return _NoisySum(self, context)

    def row(self, server: Mapping[str, Tensor]) -> dict[str, float]:
        return {"clip_norm": float(server[_USED_CLIP_NORM])}

    def evaluation_row(self, round_number: int, server: Mapping[str, Tensor]) -> dict[str, float]:
        return {"epsilon": self._budget.epsilon(round_number, _noise_in(server))}

    def round_limit(self, server: Mapping[str, Tensor]) -> RoundLimit | None:
        """End the run before a round that would spend more epsilon than allowed."""
        whose = " in the imagined, larger run" if self._settings.noise_cohort else ""
        allowed = {"stop.epsilon": self.experiment.stop.epsilon, "privacy.epsilon": self._settings.epsilon}
        limit = None
        last_round = self.experiment.rounds
        for key, epsilon in allowed.items():
            if not epsilon:
                continue
            affordable = self._budget.affordable_rounds(epsilon, _noise_in(server))
            if affordable < last_round:
                last_round = affordable
                limit = RoundLimit(affordable, f"another round would pass {key}{whose}")
        return limit

    def plan_summary(self, rounds: int, server: Mapping[str, Tensor]) -> dict[str, Any]:
        noise = _noise_in(server)
        epsilon = self._budget.epsilon(rounds, noise)
        return {
            "epsilon": epsilon if math.isfinite(epsilon) else None,
            "epsilon_basis": self._budget.basis,
            "delta": self._settings.delta,
            "noise_multiplier": noise.multiplier,
            "correlation": noise.correlation,
        }


class _NoisySum:
    """One round's sum of clipped updates. Every rank draws the same noise, and adds it once the sum is whole."""

    def __init__(self, mean: PrivateMean, context: RoundContext) -> None:
        self.weighting = context.weighting
        self._mean = mean
        self._parameters = context.parameters
        self._round = context.plan.end.round
        self._clip_norm = float(context.server[_NEXT_CLIP_NORM])
        self._scales = mean.scales(context.weighting)
        self._updates = context.exact_sum(len(context.parameters))
        self._votes = context.exact_sum(1)
        self.sums: Sequence[ExactSum] = [self._updates, self._votes]

    def add(self, places: Array, rows: Tensor) -> Array:
        # torch's sum depends on its threads, and this norm reaches the model.
        norms = np.sqrt([float(np.einsum("i,i", row, row)) for row in rows.cpu().numpy()])
        if not np.isfinite(norms).all():
            return np.where(np.isfinite(norms), norms, np.inf)
        scales = self._scales[places]
        coefficients = self.weighting.coefficients[places]
        scaled_norms = norms * scales
        if adaptive := self._mean.adaptive_clipping:
            votes = adaptive.votes(scaled_norms, self._clip_norm)
            self._votes.add(rows.new_ones(len(rows), 1), votes * coefficients / scales)
        clipped_coefficients = coefficients * self._clip_norm / np.maximum(scaled_norms, self._clip_norm)
        return self._updates.add(rows, clipped_coefficients)

    def result(self, reducer: Reducer, server: dict[str, Tensor]) -> Tensor:
        """Return the noisy mean. An empty round gets its noise too, or the model would show that it was empty."""
        multiplier, correlation = _noise_in(server)
        server[_USED_CLIP_NORM] = server[_NEXT_CLIP_NORM]
        if adaptive := self._mean.adaptive_clipping:
            vote_noise = 0.0
            if multiplier:
                vote_noise = self._draw(_FOR_VOTES, self._round, 1)[0]
                multiplier = adaptive.multiplier_of_updates(multiplier)
            server[_NEXT_CLIP_NORM] = server[_USED_CLIP_NORM] * adaptive.growth(float(self._votes.value()), vote_noise)

        update = self._updates.value()
        if multiplier:
            deviation = multiplier * self._clip_norm / self._mean.noise_cohort
            update += torch.from_numpy(self._standard_noise(correlation) * deviation).to(update.device)
        return update.to(self._parameters.dtype)

    def _standard_noise(self, correlation: float) -> Array:
        """Return xi_t - lambda xi_(t-1). The last round's draw is made again from its key, so nothing is kept."""
        size = len(self._parameters)
        noise = self._draw(_FOR_UPDATES, self._round, size)
        if correlation and self._round > 1:
            noise -= correlation * self._draw(_FOR_UPDATES, self._round - 1, size)
        return noise

    def _draw(self, stream: int, round_number: int, size: int) -> Array:
        key = derive(self._mean.experiment.seed, Purpose.NOISE, round_number, stream)
        return generator(key).standard_normal(size)


def _noise_in(server: Mapping[str, Tensor]) -> Noise:
    return Noise(*server[_NOISE].tolist())
