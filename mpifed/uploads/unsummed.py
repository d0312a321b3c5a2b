"""The aggregator of a run without a server."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mpifed.parallel.exact_sum import ExactSum
from mpifed.parallel.reducer import Reducer
from mpifed.ragged import Array
from mpifed.uploads.aggregator import Aggregation, Aggregator, RoundContext


class Unsummed(Aggregator):
    """Weighs the updates and measures them for the trace, but adds none up. The topology puts them to use."""

    merges_buffers = False

    def begin(self, context: RoundContext) -> Aggregation:
        return _Norms(context)


class _Norms:
    sums: Sequence[ExactSum] = ()

    def __init__(self, context: RoundContext) -> None:
        self.weighting = context.weighting

    def add(self, places: Array, rows: Tensor) -> Array:
        norms = torch.linalg.vector_norm(rows, dim=1).cpu().numpy().astype(np.float64)
        return np.where(np.isnan(norms), np.inf, norms)

    def result(self, reducer: Reducer, server: dict[str, Tensor]) -> None:
        return None
