"""How much each update of a round counts. Like the schedule, this never depends on training."""

import math
from dataclasses import dataclass

import numpy as np

from mpifed.algorithms.base import Algorithm, Cohort
from mpifed.algorithms.solvers import solver_normalizers
from mpifed.errors import BadInput
from mpifed.experiment.schema import Experiment
from mpifed.experiment.timing import Buffered, UniformCohort, WeightedCohort
from mpifed.ragged import Array
from mpifed.schedule.jobs import RoundPlan
from mpifed.schedule.population import Population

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


def weigh(experiment: Experiment, algorithm: Algorithm, population: Population, plan: RoundPlan) -> Weighting:
    jobs, rule = plan.used, experiment.cohort
    if not len(jobs):
        return Weighting(Cohort(np.zeros(0), np.zeros(0), jobs["steps"]), np.zeros(0))
    shares = jobs["draws"] if isinstance(rule, WeightedCohort) else population.shares[jobs["client"]]
    cohort = Cohort(shares / shares.sum(), normalizers(experiment, algorithm, jobs), jobs["steps"])
    coefficients = np.asarray(algorithm.coefficients(cohort), np.float64)
    if coefficients.shape != (len(jobs),) or not np.isfinite(coefficients).all():
        raise BadInput(
            f"In round {plan.end.round}, the algorithm's coefficients are not one finite number an update. Fix it."
        )
    if isinstance(rule, UniformCohort) and not rule.renormalize:
        coefficients = coefficients * (shares.sum() * len(population.members) / rule.size)
    if isinstance(rule, Buffered):
        coefficients = coefficients * (1.0 + plan.end.round - jobs["started"]) ** -rule.staleness_power
    return Weighting(cohort, coefficients)


def normalizers(experiment: Experiment, algorithm: Algorithm, jobs: Array) -> Array:
    found = jobs["steps"].astype(np.float64)
    if getattr(experiment.algorithm, "normalize_by", None) != "steps":
        for started in set(jobs["started"].tolist()):
            these, lr = jobs["started"] == started, experiment.local.rate(started)
            found[these] = solver_normalizers(experiment.local, algorithm.pull, lr, jobs["steps"][these])
    return found


def step_scale_warning(step_scale: float) -> str:
    return (
        f"step_scale is {step_scale:.3g}: the server steps that many times past its clients' models, which can "
        'cost accuracy or diverge. Under fednova, algorithm.tau_eff = "harmonic" keeps it at 1.'
    )
