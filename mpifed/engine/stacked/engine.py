"""Running a stacked network forward and back."""

import torch
from torch import Tensor

from mpifed.engine.base import Batch, Descent
from mpifed.engine.loader import BatchLoader
from mpifed.engine.solvers import StepBatches, compute_gradient, descend_stepwise, regularized
from mpifed.engine.stacked.losses import STACKED_LOSSES
from mpifed.engine.stacked.translation import StackedNetwork
from mpifed.experiment.local import SolverSettings
from mpifed.models.model import Buffers, Model

_CACHED_VALUES = 3 * 2**19
_MOST_CLIENTS_ON_A_CPU = 256
_MOST_CLIENTS_ON_A_GPU = 4096


class StackedEngine:
    """An `Engine` that takes the same step of all the block's clients at once."""

    def __init__(self, network: StackedNetwork, model: Model, on_cpu: bool, loader: BatchLoader) -> None:
        self.activations = network.activations if on_cpu else network.activations + network.patches
        self._network = network
        self._loss = STACKED_LOSSES[model.task.loss]
        self._parameter_count = model.layout.size
        self._on_cpu = on_cpu
        self._loader = loader

    def block_size(self, width: int) -> int:
        """Return a size that keeps a GPU full, or that stays in a CPU's cache."""
        if not self._on_cpu:
            return _MOST_CLIENTS_ON_A_GPU
        in_use = width * self.activations // 4  # Only a layer or two of the activations are in use at once.
        fitting = _CACHED_VALUES // (self._parameter_count + in_use)
        return max(1, min(fitting, _MOST_CLIENTS_ON_A_CPU))

    def descend(self, y: Tensor, buffers: Buffers, descent: Descent) -> None:
        descend_stepwise(y, descent, self._add_gradient, self._loader)

    def gradient(self, y: Tensor, buffers: Buffers, batch: Batch, solver: SolverSettings | None = None) -> Tensor:
        return compute_gradient(regularized(self._add_gradient, solver), y, (batch,))

    def predict(self, y: Tensor, buffers: Buffers, batch: Batch) -> Tensor:
        x = batch.inputs.movedim(1, -1)
        for layer in self._network.layers:
            x, _ = layer(x, y, batch)
        return batch.unpadded(x.mT)

    @torch.inference_mode()  # It spares each small operation autograd's bookkeeping.
    def _add_gradient(self, y: Tensor, batches: StepBatches, into: Tensor, scale: float) -> None:
        batch = batches[0]
        x = batch.inputs.movedim(1, -1)
        pullbacks = []
        for layer in self._network.layers:
            x, pullback = layer(x, y, batch)
            pullbacks.append(pullback)
        dout = self._loss(x, batch, batch.losses.claim())
        dout.mul_(batch.weights.unsqueeze(1) * scale)
        for pullback in reversed(pullbacks[self._network.first_trained :]):
            dout = pullback(dout, into)
