"""The weighting of a round whose updates are for several models."""

from collections.abc import Sequence
from dataclasses import dataclass

from mpifed.algorithms.weighting import Weighting
from mpifed.ragged import Array
from mpifed.topologies.pooling import pooled


@dataclass(frozen=True)
class ClustersWeighting(Weighting):
    """Its bias is that within the clusters. It is none that one model gets further than another."""

    chi2: float

    def measures(self) -> dict[str, float]:
        return super().measures() | {"chi2": self.chi2}


def across_clusters(weightings: Sequence[Weighting], parts: Array, order: Array) -> ClustersWeighting:
    """Pool the clusters' own weightings, each scaled by its part of all weight, and take the updates in that order."""
    chi2 = (parts * [weighting.measures()["chi2"] for weighting in weightings]).sum()
    return ClustersWeighting(**vars(pooled(weightings, parts, parts, order)), chi2=float(chi2))
