"""One client at a time, through autograd. Runs any module."""

import torch
from torch import Tensor

from mpifed.engine.base import Batch
from mpifed.models.losses import fitted
from mpifed.models.model import Model
from mpifed.randomness import seed_globals


class SingleEngine:
    name = "single"

    def __init__(self, model: Model) -> None:
        self._model = model

    def block_size(self, width: int) -> int:
        return 1

    def add_gradient(self, y: Tensor, batch: Batch, into: Tensor, scale: float, losses: Tensor | None) -> None:
        model = self._model
        # cuDNN cannot differentiate a recurrent layer in evaluation mode.
        cudnn = torch.backends.cudnn.enabled
        torch.backends.cudnn.enabled = cudnn and batch.keys is not None
        try:
            with torch.enable_grad():
                outputs = self._forward(y, batch)
                loss = model.loss(outputs, fitted(batch.targets[0, : len(outputs)], outputs))
                gradients = torch.autograd.grad(loss, model.parameters, allow_unused=True)
        finally:
            torch.backends.cudnn.enabled = cudnn
        row, source = into[0], y[0]
        for parameter, slot, gradient in zip(model.parameters, model.slots, gradients, strict=True):
            if batch.keys is not None and parameter.data_ptr() != source.data_ptr() + slot.offset * y.itemsize:
                slot.of(source).copy_(parameter.detach())  # it replaced the parameter, as a max-norm layer does
            if gradient is not None:
                slot.of(row).add_(gradient, alpha=scale)
        if losses is not None:
            losses += loss.detach().reshape(())

    @torch.no_grad()
    def predict(self, y: Tensor, batch: Batch) -> list[Tensor]:
        buffers = self._model.read_buffers()
        outputs = self._forward(y, batch)
        self._model.write_buffers(buffers)  # a module may count its calls even in evaluation mode
        return [outputs]

    def _forward(self, y: Tensor, batch: Batch) -> Tensor:
        module, training = self._model.module, batch.keys is not None
        if module.training != training:
            module.train(training)
        seed_globals(0 if batch.keys is None else int(batch.keys[0]))
        self._model.bind(y[0] if training else y[0].clone())  # a module may write to its own parameters
        # A copy, since the module may write to its input and the batch may be used again.
        outputs: Tensor = module(batch.inputs[0, : batch.counts[0]].clone())
        # A module that ends in squeeze() drops the batch axis of a single sample.
        return outputs[None] if outputs.shape[:1] != (batch.counts[0],) else outputs
