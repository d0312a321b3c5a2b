"""One client at a time, through autograd. Runs any module."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from mpifed.engine.base import Batch, Descent
from mpifed.engine.loader import BatchLoader
from mpifed.engine.solvers import StepBatches, compute_gradient, descend_stepwise, regularized
from mpifed.experiment.local import Local
from mpifed.models.model import Buffers, Model
from mpifed.randomness import seed_globals, streams_set_aside


class SingleEngine:
    activations = 0
    """Unknown, and a block of one cannot shrink anyway."""

    def __init__(self, model: Model, loader: BatchLoader) -> None:
        self._model, self._loader = model, loader

    def block_size(self, width: int) -> int:
        return 1

    def descend(self, y: Tensor, buffers: Buffers, descent: Descent) -> None:
        with self._running(buffers, training=True):
            descend_stepwise(y, descent, self._add_gradient, self._loader)

    def gradient(self, y: Tensor, buffers: Buffers, batch: Batch, solver: Local | None = None) -> Tensor:
        # cuDNN cannot differentiate a recurrent layer in evaluation mode.
        cudnn, training = torch.backends.cudnn.enabled, batch.keys is not None
        torch.backends.cudnn.enabled = cudnn and training
        try:
            with self._running(buffers, training):
                return compute_gradient(regularized(self._add_gradient, solver), y, (batch,))
        finally:
            torch.backends.cudnn.enabled = cudnn

    @torch.no_grad()
    def predict(self, y: Tensor, buffers: Buffers, batch: Batch) -> Tensor:
        with self._running(buffers, training=False):
            return self._forward(y, batch)

    @contextmanager
    def _running(self, buffers: Buffers, training: bool) -> Iterator[None]:
        """Each batch seeds the global generators for the module, which an algorithm's own draws must not notice."""
        # A module may count its calls even in evaluation mode, so that works on a copy.
        with streams_set_aside(), self._model.updating((buffers if training else buffers.repeated(1)).row(0)):
            yield

    def _add_gradient(self, y: Tensor, step: StepBatches, into: Tensor, scale: float) -> None:
        model, batch = self._model, step[0]
        with torch.enable_grad():
            outputs = self._forward(y, batch)
            loss = model.task.mean_loss(outputs, batch.targets[0, : len(outputs)])
            gradients = torch.autograd.grad(loss, model.parameters, allow_unused=True)
        if batch.keys is not None:
            model.read_back(y[0])
        if used := [pair for pair in zip(model.layout.parameters, gradients, strict=True) if pair[1] is not None]:
            row = into[0]
            torch._foreach_add_([slot.of(row) for slot, _ in used], [gradient for _, gradient in used], alpha=scale)
        if (losses := batch.losses.claim()) is not None:
            losses += loss.detach().reshape(())

    def _forward(self, y: Tensor, batch: Batch) -> Tensor:
        training = batch.keys is not None
        seed_globals(0 if batch.keys is None else int(batch.keys[0]))
        self._model.bind(y[0] if training else y[0].clone())  # a module may write to its own parameters
        return self._model.outputs(batch.inputs[0, : batch.counts[0]], training)
