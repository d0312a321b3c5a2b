"""The engine for any module: one client at a time, through autograd."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from mpifed.engine import onednn
from mpifed.engine.base import Batch, Descent
from mpifed.engine.loader import BatchLoader
from mpifed.engine.solvers import StepBatches, compute_gradient, descend_stepwise, regularized
from mpifed.experiment.local import SolverSettings
from mpifed.models.model import Buffers, Model
from mpifed.randomness import seed_globals, streams_set_aside


class SingleEngine:
    """An `Engine` whose blocks have one client, and which runs the module itself."""

    activations = 0
    """They are unknown, and a block of one cannot shrink anyway."""

    def __init__(self, model: Model, loader: BatchLoader) -> None:
        self._model = model
        self._loader = loader
        self._uses_onednn = onednn.is_faster_here() and onednn.has_large_matrices(model.module)

    def block_size(self, width: int) -> int:
        return 1

    def descend(self, y: Tensor, buffers: Buffers, descent: Descent) -> None:
        with self._running(buffers, is_training=True) as large_products:

            def add_gradient(y: Tensor, batches: StepBatches, into: Tensor, scale: float) -> None:
                self._add_gradient(y, batches, into, scale)
                large_products.end_if_idle()  # No later batch has more samples than the first.

            descend_stepwise(y, descent, add_gradient, self._loader)

    def gradient(self, y: Tensor, buffers: Buffers, batch: Batch, solver: SolverSettings | None = None) -> Tensor:
        is_training = batch.keys is not None
        # cuDNN cannot differentiate a recurrent layer in evaluation mode.
        uses_cudnn = torch.backends.cudnn.enabled
        torch.backends.cudnn.enabled = uses_cudnn and is_training
        try:
            with self._running(buffers, is_training):
                return compute_gradient(regularized(self._add_gradient, solver), y, (batch,))
        finally:
            torch.backends.cudnn.enabled = uses_cudnn

    @torch.no_grad()
    def predict(self, y: Tensor, buffers: Buffers, batch: Batch) -> Tensor:
        with self._running(buffers, is_training=False):
            return self._forward(y, batch)

    @contextmanager
    def _running(self, buffers: Buffers, is_training: bool) -> Iterator[onednn.LargeProducts]:
        """Give the module the client's buffers, and hide from an algorithm that each batch seeds the generators."""
        if not is_training:
            buffers = buffers.repeated(1)  # This makes a copy, since a module may count its calls in evaluation too.
        large_products = onednn.LargeProducts(self._uses_onednn)
        with streams_set_aside(), self._model.updating(buffers.row(0)), large_products:
            yield large_products

    def _add_gradient(self, y: Tensor, batches: StepBatches, into: Tensor, scale: float) -> None:
        model = self._model
        batch = batches[0]
        with torch.enable_grad():
            outputs = self._forward(y, batch)
            loss = model.task.mean_loss(outputs, batch.targets[0, : len(outputs)])
            gradients = torch.autograd.grad(loss, model.parameters, allow_unused=True)
        if batch.keys is not None:
            model.read_back(y[0])

        row = into[0]
        views = []
        used_gradients = []
        for slot, gradient in zip(model.layout.parameters, gradients, strict=True):
            if gradient is not None:
                views.append(slot.of(row))
                used_gradients.append(gradient)
        if views:
            torch._foreach_add_(views, used_gradients, alpha=scale)

        losses = batch.losses.claim()
        if losses is not None:
            losses += loss.detach().reshape(())

    def _forward(self, y: Tensor, batch: Batch) -> Tensor:
        if batch.keys is None:
            seed_globals(0)
            self._model.bind(y[0].clone())  # A module may write to its own parameters, and only training keeps that.
        else:
            seed_globals(int(batch.keys[0]))
            self._model.bind(y[0])
        return self._model.outputs(batch.inputs[0, : batch.counts[0]], batch.keys is not None)
