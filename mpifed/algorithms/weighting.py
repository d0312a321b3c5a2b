"""How much each update of a round counts. It is known before the round is trained."""

import math
from dataclasses import dataclass

import numpy as np

from mpifed.algorithms.base import Algorithm, Cohort
from mpifed.algorithms.normalizers import solver_normalizers
from mpifed.algorithms.runner import Runner
from mpifed.experiment.schema import Experiment
from mpifed.experiment.traits import Trait
from mpifed.ragged import Array
from mpifed.schedule.jobs import RoundPlan
from mpifed.schedule.policy import Policy

LARGE_STEP_SCALE = 4
MEASURES = ("tau_eff", "chi2", "slowdown", "step_scale")


@dataclass(frozen=True)
class Weighting:
    cohort: Cohort
    coefficients: Array
    factors: Array
    """The policy's, which the coefficients include."""

    @property
    def influence(self) -> Array:
        """c A: what each update really contributes to the objective."""
        return np.asarray(self.coefficients * self.cohort.normalizers)

    def measures(self) -> dict[str, float]:
        weights, influence = self.cohort.weights, self.influence
        tau_eff, chi2, slowdown = float(influence.sum()), math.nan, math.nan
        if tau_eff:
            effective = influence / tau_eff
            chi2 = float(((weights - effective) ** 2 / effective).sum()) if effective.all() else math.inf
            slowdown = float(self.cohort.steps.sum()) / len(weights) / tau_eff
        values = (tau_eff, chi2, slowdown, float(self.coefficients.sum())) if len(weights) else [math.nan] * 4
        return dict(zip(MEASURES, values, strict=True))


@dataclass(frozen=True)
class Weigher:
    experiment: Experiment
    runner: Runner
    policy: Policy

    def weigh(self, plan: RoundPlan, shares: Array) -> Weighting:
        jobs = plan.used
        if not len(jobs):
            return Weighting(Cohort(np.zeros(0), np.zeros(0), jobs["steps"]), np.zeros(0), np.zeros(0))
        cohort = Cohort(shares / shares.sum(), normalizers(self.experiment, self.runner.algorithm, jobs), jobs["steps"])
        factors = np.full(len(jobs), self.policy.factors(plan))
        return Weighting(cohort, self.runner.coefficients(cohort, plan.end.round) * factors, factors)


def divisors(experiment: Experiment, normalizers: Array) -> Array:
    """Delta over these is u, on which attacks, compression, privacy and robust rules act."""
    return normalizers if experiment.algorithm.normalizes else np.ones(len(normalizers))


def normalizers(experiment: Experiment, algorithm: Algorithm, jobs: Array) -> Array:
    found = jobs["steps"].astype(np.float64)
    if not experiment.algorithm.normalizes_by_steps:
        for started in set(jobs["started"].tolist()):
            these, lr = jobs["started"] == started, experiment.local.rate(started)
            found[these] = solver_normalizers(experiment.local, algorithm.pull, lr, jobs["steps"][these])
    return found


def oversteps(experiment: Experiment, runner: Runner, step_scale: float) -> bool:
    """Whether the server is known to step far past its clients' models.

    The sum of the coefficients does not tell that if an adaptive server, or a user's `train` or `finish`, rescales.
    """
    kind = type(runner.algorithm)
    overridden = (getattr(kind, name) is not getattr(Algorithm, name) for name in ("train", "finish", "server_step"))
    may_rescale = runner.is_users and any(overridden)
    return step_scale > LARGE_STEP_SCALE and not experiment.has(Trait.ADAPTIVE_SERVER) and not may_rescale


def step_scale_warning(step_scale: float) -> str:
    return (
        f"step_scale is {step_scale:.3g}: the server steps that many times past its clients' models, which can "
        'cost accuracy or diverge. Under fednova, algorithm.tau_eff = "harmonic" keeps it at 1.'
    )
