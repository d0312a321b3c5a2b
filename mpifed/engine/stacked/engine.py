"""Many clients' steps in one kernel, for networks that are a chain of known layers."""

from collections.abc import Callable

import torch
from torch import Tensor

from mpifed.engine.base import Batch, Descent
from mpifed.engine.loader import BatchLoader
from mpifed.engine.solvers import StepBatches, compute_gradient, descend_stepwise, regularized
from mpifed.engine.stacked.chain import Chain
from mpifed.experiment.local import Local
from mpifed.models.model import Buffers, Model
from mpifed.models.tasks import loss_functions

StackedLoss = Callable[[Tensor, Batch, Tensor | None], Tensor]
"""Takes outputs [clients, outputs, batch], adds each client's mean loss, and returns each sample's gradient."""

_CACHED_VALUES, _MOST_ON_A_CPU, _MOST_ON_A_GPU = 3 * 2**19, 256, 4096


class StackedEngine:
    def __init__(self, chain: Chain, model: Model, on_cpu: bool, loader: BatchLoader) -> None:
        self._chain, self._loader, self._loss = chain, loader, _LOSSES[model.task.loss]
        self._parameters, self._on_cpu = model.layout.size, on_cpu
        self.activations = chain.activations + (0 if self._on_cpu else chain.patches)

    def block_size(self, width: int) -> int:
        """A CPU is fastest while a block stays in its cache, and a GPU when it is kept full."""
        # Only a layer or two of the activations are in use at once.
        cached = _CACHED_VALUES // (self._parameters + width * self.activations // 4)
        return max(1, min(cached, _MOST_ON_A_CPU)) if self._on_cpu else _MOST_ON_A_GPU

    def descend(self, y: Tensor, buffers: Buffers, descent: Descent) -> None:
        descend_stepwise(y, descent, self._add_gradient, self._loader)

    def gradient(self, y: Tensor, buffers: Buffers, batch: Batch, solver: Local | None = None) -> Tensor:
        return compute_gradient(regularized(self._add_gradient, solver), y, (batch,))

    def predict(self, y: Tensor, buffers: Buffers, batch: Batch) -> Tensor:
        x = batch.inputs.movedim(1, -1)
        for layer in self._chain.layers:
            x, _ = layer(x, y, batch)
        return batch.unpadded(x.mT)

    @torch.inference_mode()  # spares each small operation its bookkeeping
    def _add_gradient(self, y: Tensor, step: StepBatches, into: Tensor, scale: float) -> None:
        batch = step[0]
        x, pullbacks = batch.inputs.movedim(1, -1), []
        for layer in self._chain.layers:
            x, pullback = layer(x, y, batch)
            pullbacks.append(pullback)
        grad = self._loss(x, batch, batch.losses.claim()).mul_(batch.weights.unsqueeze(1) * scale)
        for pullback in reversed(pullbacks[self._chain.first_trained :]):
            grad = pullback(grad, into)


def _cross_entropy(outputs: Tensor, batch: Batch, losses: Tensor | None) -> Tensor:
    logs, labels = outputs.log_softmax(1), batch.targets.unsqueeze(1)
    if losses is not None:
        losses -= (logs.gather(1, labels).squeeze(1) * batch.weights).sum(1)
    return logs.exp_().scatter_(1, labels, -1, reduce="add")


def _squared_error(outputs: Tensor, batch: Batch, losses: Tensor | None, factor: float) -> Tensor:
    errors = outputs - batch.targets.mT
    if losses is not None:
        losses += (errors * errors * batch.weights.unsqueeze(1)).flatten(1).sum(1) * factor
    return errors * (2 * factor)


_LOSSES: dict[Callable[..., Tensor], StackedLoss] = {
    loss_functions.cross_entropy: _cross_entropy,
    loss_functions.mse: lambda outputs, batch, losses: _squared_error(outputs, batch, losses, 1 / outputs.shape[1]),
    loss_functions.half_squared_distance: lambda outputs, batch, losses: _squared_error(outputs, batch, losses, 0.5),
}
