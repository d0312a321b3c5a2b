"""How much each update counts at its edge, and each edge in the cloud."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mpifed.algorithms.weighting import Weighting
from mpifed.experiment.algorithm import UpdateNormalization
from mpifed.ragged import Array
from mpifed.topologies.pooling import pooled


@dataclass(frozen=True)
class CloudWeighting(Weighting):
    """The updates of a cloud's round, each with what its difference is multiplied by at both levels together."""

    edge_rounds: int = 1

    def measures(self) -> dict[str, float]:
        """Return the measures, of which those that are 1 under plain averaging stay so."""
        measures = super().measures()
        measures["step_scale"] /= self.edge_rounds
        measures["slowdown"] *= self.edge_rounds
        return measures


class TwoLevels:
    """The weightings of one round of the cloud."""

    def __init__(
        self, within: Sequence[Sequence[Weighting]], shares: Array, normalization: UpdateNormalization | None
    ) -> None:
        """`within` has each edge's own weighting in each edge round, and `shares` each edge's Q."""
        self._within = within
        self._shares = shares
        # A cohort's factors make an edge's update unbiased. If they were in A, the cloud would divide them out again.
        self._tau_effs = np.array([[(one.influence / one.factors).sum() for one in row] for row in within])
        """Of each edge round and edge, and 0 where it has no update."""
        self._normalizers = self._tau_effs.sum(axis=0)
        self.edge_coefficients = _cloud_coefficients(shares, self._normalizers, normalization)
        """What the cloud multiplies each edge's difference by."""

    def at_edges(self, edge_round: int) -> Weighting:
        """Return the weighting of one edge round, in which each edge's weights sum to 1."""
        ones = np.ones(len(self._shares))
        return pooled(self._within[edge_round], ones, ones)

    def overall(self) -> CloudWeighting:
        """Return the weighting of the whole round. An edge's share is split among its rounds by their tau_eff.

        It is no bias that one of an edge's rounds gets further than another, and so `chi2` does not count it.
        """
        edge_rounds = len(self._within)
        is_heard = self._normalizers != 0
        heard_share = self._shares[is_heard].sum() or 1.0
        round_shares = self._shares / heard_share * (self._tau_effs / np.where(is_heard, self._normalizers, 1))
        in_order = [one for row in self._within for one in row]
        whole = pooled(in_order, round_shares.ravel(), np.tile(self.edge_coefficients, edge_rounds))
        return CloudWeighting(**vars(whole), edge_rounds=edge_rounds)


def _cloud_coefficients(shares: Array, normalizers: Array, normalization: UpdateNormalization | None) -> Array:
    """Return Q or, under FedNova's rule, tau_eff Q / A. An edge without updates keeps its Q, and has no difference.

    The edges' A are in the units of their own tau_eff already, so the cloud's is their mean.
    """
    has_moved = normalizers > 0
    if normalization is None or not has_moved.any():
        return shares
    moved = normalizers[has_moved]
    weights = shares[has_moved] / shares[has_moved].sum()
    tau_eff = 1 / (weights / moved).sum() if normalization.tau_eff == "harmonic" else (weights * moved).sum()
    return np.asarray(shares * (tau_eff / np.where(has_moved, normalizers, tau_eff)))
