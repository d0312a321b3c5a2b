"""How much each update of a round counts. It is known before the round is trained."""

import math
from dataclasses import dataclass

import numpy as np

from mpifed.algorithms.base import Algorithm, Cohort
from mpifed.algorithms.normalizers import solver_normalizers
from mpifed.algorithms.runner import Runner
from mpifed.experiment.schema import Experiment
from mpifed.ragged import Array
from mpifed.schedule.jobs import RoundPlan
from mpifed.schedule.selectors import Selector

LARGE_STEP_SCALE = 4


@dataclass(frozen=True)
class Weighting:
    cohort: Cohort
    coefficients: Array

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
        measures = {
            "tau_eff": tau_eff,
            "chi2": chi2,
            "slowdown": slowdown,
            "step_scale": float(self.coefficients.sum()),
        }
        return measures if len(weights) else dict.fromkeys(measures, math.nan)


def weigh(experiment: Experiment, runner: Runner, selector: Selector, plan: RoundPlan) -> Weighting:
    jobs = plan.used
    if not len(jobs):
        return Weighting(Cohort(np.zeros(0), np.zeros(0), jobs["steps"]), np.zeros(0))
    shares = selector.shares(jobs)
    cohort = Cohort(shares / shares.sum(), normalizers(experiment, runner.algorithm, jobs), jobs["steps"])
    return Weighting(cohort, runner.coefficients(cohort, plan.end.round) * selector.factors(plan))


def normalizers(experiment: Experiment, algorithm: Algorithm, jobs: Array) -> Array:
    found = jobs["steps"].astype(np.float64)
    if not experiment.algorithm.normalizes_by_steps:
        for started in set(jobs["started"].tolist()):
            these, lr = jobs["started"] == started, experiment.local.rate(started)
            found[these] = solver_normalizers(experiment.local, algorithm.pull, lr, jobs["steps"][these])
    return found


def step_scale_warning(step_scale: float) -> str:
    return (
        f"step_scale is {step_scale:.3g}: the server steps that many times past its clients' models, which can "
        'cost accuracy or diverge. Under fednova, algorithm.tau_eff = "harmonic" keeps it at 1.'
    )
