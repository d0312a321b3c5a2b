"""The engine of adapters of a lower rank. A rank whose factors are zero, and stay so, is as good as absent."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from mpifed.engine.alignment import block_copy
from mpifed.engine.base import Batch, Descent, Engine
from mpifed.engine.loader import BatchLoader
from mpifed.engine.solvers import StepBatches, compute_gradient, descend_stepwise, regularized
from mpifed.experiment.local import SolverSettings
from mpifed.models.model import Buffers


class MaskedEngine:
    """An `Engine` that computes as if the parameters outside a mask were 0, and does not move them."""

    def __init__(self, whole: Engine, loader: BatchLoader, mask: Tensor) -> None:
        self.activations = whole.activations
        self.block_size = whole.block_size
        self._whole = whole
        self._loader = loader
        self._mask = mask

    def descend(self, y: Tensor, buffers: Buffers, descent: Descent) -> None:
        masked_y = self._masked(y)
        correction = None if descent.correction is None else self._masked(descent.correction)
        masked_descent = replace(descent, anchor=self._masked(descent.anchor), correction=correction)
        descend_stepwise(masked_y, masked_descent, partial(self._add_gradient, buffers), self._loader)
        y.copy_(torch.where(self._mask, masked_y, y))

    def gradient(self, y: Tensor, buffers: Buffers, batch: Batch, solver: SolverSettings | None = None) -> Tensor:
        return compute_gradient(regularized(partial(self._add_gradient, buffers), solver), self._masked(y), (batch,))

    def predict(self, y: Tensor, buffers: Buffers, batch: Batch) -> Tensor:
        return self._whole.predict(self._masked(y), buffers, batch)

    def _masked(self, rows: Tensor) -> Tensor:
        return block_copy(rows).masked_fill_(~self._mask, 0)

    def _add_gradient(self, buffers: Buffers, y: Tensor, batches: StepBatches, into: Tensor, scale: float) -> None:
        # Under a frozen K, even a column of L that is zero has a gradient.
        into.add_(self._whole.gradient(y, buffers, batches[0]).masked_fill_(~self._mask, 0), alpha=scale)
