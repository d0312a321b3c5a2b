"""Gradients of a loss that an algorithm writes itself, through autograd and one client at a time."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from mpifed.engine.alignment import empty_block
from mpifed.engine.base import Batch
from mpifed.errors import BadInput, suggestion
from mpifed.models.model import Buffers, Model
from mpifed.ragged import Array
from mpifed.randomness import seed_globals, streams_set_aside


class ClientBatch:
    """One client's batch, as an algorithm's loss gets it."""

    def __init__(self, model: Model, buffers: Buffers, batch: Batch, row: int, trained: Tensor) -> None:
        self._model, self._buffers, self._trained = model, buffers, trained
        self._inputs, self._key = batch.inputs[row, : batch.counts[row]], 0 if batch.keys is None else batch.keys[row]
        self.row = row
        """The client's, in the block."""
        self.targets = batch.targets[row, : batch.counts[row]]
        self.backward_passes = 0
        """Through the model so far. A loss may run it several times, or differentiate it itself."""

    def forward(self, parameters: Tensor, layer: str | None = None) -> Any:
        """The outputs of the model with those flat parameters, and with `layer` also that submodule's output.

        Only a pass with the parameters that are being trained changes the client's buffers.
        """
        model, inner = self._model, []
        named = model.layout.named(self._counting_backward_passes(parameters))
        if not parameters.is_cpu:  # aligned, as in `Model.bind`
            named = {name: view.clone() for name, view in named.items()}
        buffers = self._buffers if parameters is self._trained else Buffers(*map(torch.clone, self._buffers))

        def with_those_parameters(*args: Any, **kwargs: Any) -> Any:
            return torch.func.functional_call(model.module, named, args, kwargs)

        with ExitStack() as stack:
            if layer is not None:
                if layer not in (layers := dict(model.module.named_modules())):
                    raise BadInput(f"The model has no layer {layer!r}. {suggestion(layer, filter(None, layers))}")
                stack.enter_context(layers[layer].register_forward_hook(lambda *call: inner.append(_kept(call[2]))))
            stack.enter_context(streams_set_aside())
            stack.enter_context(model.updating(buffers))
            seed_globals(int(self._key))
            outputs = model.outputs(self._inputs, training=True, module=with_those_parameters)
        return outputs if layer is None else (outputs, inner[-1])

    def loss(self, outputs: Tensor) -> Tensor:
        """The task's own."""
        return self._model.task.mean_loss(outputs, self.targets)

    def _counting_backward_passes(self, parameters: Tensor) -> Tensor:
        def count(_: Tensor) -> None:
            self.backward_passes += 1

        for_this_pass = parameters.view_as(parameters)
        if parameters.requires_grad and torch.is_grad_enabled():
            for_this_pass.register_hook(count)
        return for_this_pass


AlgorithmLoss = Callable[[Tensor, ClientBatch], Tensor]


def algorithm_gradient(
    model: Model, loss: AlgorithmLoss, y: Tensor, buffers: Buffers, batch: Batch, taken: Array
) -> Tensor:
    """Each client's gradient of the loss. Its backward passes, and one at least, are added to `taken`."""
    gradients, losses = empty_block(y), batch.losses.claim()
    model.module.train()  # a checkpointed layer runs again in the backward pass
    for row in range(len(y)):
        with torch.enable_grad():
            trained = y[row].clone().requires_grad_()
            own_batch = ClientBatch(model, buffers.row(row), batch, row, trained)
            value = loss(trained, own_batch)
            if not isinstance(value, Tensor) or value.numel() != 1 or not value.requires_grad:
                raise BadInput("An algorithm's loss should return one number that depends on its parameters. Fix it.")
            (gradients[row],) = torch.autograd.grad(value, trained)
        taken[row] += max(own_batch.backward_passes, 1)
        if losses is not None:
            losses[row] += value.detach().reshape(())
    return gradients


def _kept(output: Any) -> Any:
    return output.clone() if isinstance(output, Tensor) else output  # the next layer may work in place
