"""How much each update of a round counts. It is known before the round is trained."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mpifed.algorithms.base import Algorithm, Cohort, overrides
from mpifed.algorithms.normalizers import solver_normalizers
from mpifed.algorithms.runner import Runner
from mpifed.errors import Diverged
from mpifed.experiment.schema import Experiment
from mpifed.experiment.traits import Trait
from mpifed.ragged import Array
from mpifed.schedule.chances import chances_of_taking_part
from mpifed.schedule.jobs import ClockState, RoundPlan
from mpifed.schedule.policy import Policy

LARGE_STEP_SCALE = 4
MEASURES = ("tau_eff", "chi2", "slowdown", "step_scale")
"""The columns of /rounds that describe a round's weighting. docs/methods.md defines them."""


@dataclass(frozen=True)
class Weighting:
    """A round's updates, with the coefficient c of each."""

    cohort: Cohort
    coefficients: Array
    factors: Array
    """What the policy multiplies each coefficient by, as for staleness. The coefficients include it."""

    @property
    def influence(self) -> Array:
        """c A, which is what each update really contributes to the objective."""
        return np.asarray(self.coefficients * self.cohort.normalizers)

    def measures(self) -> dict[str, float]:
        """Return the round's `MEASURES`, with NaN for those that it does not define."""
        measures = dict.fromkeys(MEASURES, math.nan)
        weights = self.cohort.weights
        if not len(weights):
            return measures
        influence = self.influence
        tau_eff = float(influence.sum())
        measures["tau_eff"] = tau_eff
        measures["step_scale"] = float(self.coefficients.sum())
        if tau_eff:
            mean_steps = float(self.cohort.steps.sum()) / len(weights)
            measures["chi2"] = _chi_squared(weights, influence / tau_eff)
            measures["slowdown"] = mean_steps / tau_eff
        return measures


def _chi_squared(intended: Array, effective: Array) -> float:
    """Return sum((p - w)^2 / w), the divergence between the intended weights p and the effective ones w."""
    if not effective.all():
        return math.inf
    return float(((intended - effective) ** 2 / effective).sum())


@dataclass(frozen=True)
class Weigher:
    """Works out a round's coefficients from the algorithm's and the policy's."""

    experiment: Experiment
    runner: Runner
    policy: Policy

    def completed(
        self, plan: RoundPlan, before: ClockState, losses: Callable[[Array], Array] | None = None
    ) -> RoundPlan:
        """Return the plan with what the algorithm needs to know besides, for `weigh`. Most need nothing.

        Args:
            plan: As the policy made it.
            before: The clock at the end of the round before, from a completed plan.
            losses: Gives the global model's loss on some clients. Without it, as in `mpifed plan`, all are equal.
        """
        if self._counts_population:
            plan = replace(plan, end=replace(plan.end, normalizers=self._latest_normalizers(plan, before)))
        if self.runner.algorithm.needs_losses and len(plan.used):
            clients = plan.used["client"]
            measured = np.ones(len(clients)) if losses is None else losses(clients)
            if not np.isfinite(measured).all():
                client = clients[~np.isfinite(measured)][0]
                raise Diverged(f"In round {plan.end.round}, the loss of client {client} is not finite. Lower local.lr.")
            plan = replace(plan, start_losses=measured)
        return plan

    def weigh(self, plan: RoundPlan, shares: Array) -> Weighting:
        """Weigh the updates that the round uses. `shares`, scaled to sum to 1, are their weights p."""
        jobs = plan.used
        chances = self._chances  # which may be refused, and so is asked for even in an empty round
        if not len(jobs):
            return Weighting(Cohort(np.zeros(0), np.zeros(0), jobs["steps"]), np.zeros(0), np.zeros(0))
        cohort = Cohort(
            weights=shares / shares.sum(),
            normalizers=normalizers(self.experiment, self.runner.algorithm, jobs),
            steps=jobs["steps"],
            clients=jobs["client"],
            staleness=plan.end.round - jobs["started"],
            draws=jobs["draws"],
            shares=self.policy.population.shares[jobs["client"]],
            chances=chances[jobs["client"]] if len(chances) else chances,
            start_losses=plan.start_losses,
            population=len(self.policy.population.shares),
            population_tau_eff=self._population_tau_eff(plan) if self._counts_population else math.nan,
        )
        factors = np.full(len(jobs), self.policy.factors(plan) if self._takes_factors else 1.0)
        coefficients = self.runner.coefficients(cohort, plan.end.round) * factors
        return Weighting(cohort, coefficients, factors)

    @cached_property
    def _takes_factors(self) -> bool:
        return not self.experiment.has(Trait.TAKES_NO_FACTORS)

    @cached_property
    def _counts_population(self) -> bool:
        normalization = self.experiment.algorithm.normalization
        return normalization is not None and normalization.tau_eff == "population"

    @cached_property
    def _chances(self) -> Array:
        if not self.runner.algorithm.needs_chances:
            return np.zeros(0)
        return chances_of_taking_part(self.experiment, self.policy)

    def _latest_normalizers(self, plan: RoundPlan, before: ClockState) -> Array:
        """Return each client's latest A. Of a client that comes twice, the later update stands last and so counts."""
        latest = before.normalizers.copy() if len(before.normalizers) else np.zeros(len(self.policy.population.shares))
        latest[plan.used["client"]] = normalizers(self.experiment, self.runner.algorithm, plan.used)
        return latest

    def _population_tau_eff(self, plan: RoundPlan) -> float:
        """Return sum(P A) over all clients. One that has not been heard from counts with the mean of the known A."""
        latest = plan.end.normalizers
        is_known = latest > 0
        estimates = np.where(is_known, latest, latest[is_known].mean())
        return float((self.policy.population.shares * estimates).sum())


def divisors(experiment: Experiment, normalizers: Array) -> Array:
    """Return what each Delta is divided by before attacks, compression, privacy and robust rules act on it."""
    return normalizers if experiment.algorithm.normalizes else np.ones(len(normalizers))


def normalizers(experiment: Experiment, algorithm: Algorithm, jobs: Array) -> Array:
    """Return each job's A. It depends on the learning rate, and so on the round in which the job started."""
    by_job = jobs["steps"].astype(np.float64)
    if experiment.algorithm.normalizes_by_steps:
        return by_job
    solver = experiment.local
    for started in set(jobs["started"].tolist()):
        these = jobs["started"] == started
        by_job[these] = solver_normalizers(solver, algorithm.pull, solver.rate(started), jobs["steps"][these])
    return by_job


def oversteps(experiment: Experiment, runner: Runner, step_scale: float) -> bool:
    """Return whether the server is known to step far past its clients' models.

    The sum of the coefficients does not tell that if an adaptive server, or a method of the user's, rescales the step.
    """
    if not step_scale > LARGE_STEP_SCALE:  # it is NaN in a round without updates
        return False
    if Trait.ADAPTIVE_SERVER in experiment.server.causes("server"):
        return False
    may_rescale = any(overrides(runner.algorithm, method) for method in ("train", "receive", "finish", "server_step"))
    return not (runner.is_users and may_rescale)


def step_scale_warning(step_scale: float) -> str:
    return (
        f"step_scale is {step_scale:.3g}: the server steps that many times past its clients' models, which can "
        'cost accuracy or diverge. Under fednova, algorithm.tau_eff = "harmonic" keeps it at 1.'
    )
