"""FedAvg, FedProx and FedNova: one local solver, and different coefficients."""

from mpifed.algorithms.base import Algorithm, Cohort
from mpifed.ragged import Array


class FedAvg(Algorithm):
    """c = p. With `local.mu` it is FedProx."""

    asynchronous = True


class FedNova(FedAvg):
    """c = tau_eff p / A, so that a client counts by its weight and not by how far it got.

    Wang, Liu, Liang, Joshi and Poor, NeurIPS 2020, arXiv 2007.07481.
    """

    def __init__(self, tau_eff: str | float = "normalizer") -> None:
        self.tau_eff = tau_eff

    def coefficients(self, cohort: Cohort) -> Array:
        shares: Array = cohort.weights / cohort.normalizers
        match self.tau_eff:
            case "normalizer":
                return shares * float((cohort.weights * cohort.normalizers).sum())
            case "steps":
                return shares * float((cohort.weights * cohort.steps).sum())
            case "harmonic":
                return shares / float(shares.sum())
        return shares * float(self.tau_eff)
