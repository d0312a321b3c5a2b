"""Gradients of a loss that an algorithm writes itself, through autograd and one client at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from mpifed.engine.alignment import empty_block
from mpifed.engine.base import Batch
from mpifed.errors import BadInput, suggestion
from mpifed.models.model import Buffers, Model
from mpifed.ragged import Array
from mpifed.randomness import seeded_globally


class ClientBatch:
    """One client's batch, as an algorithm's loss gets it."""

    def __init__(self, model: Model, buffers: Buffers, batch: Batch, row: int, trained: Tensor) -> None:
        count = batch.counts[row]
        self.row = row
        """The client's row in the block."""
        self.targets = batch.targets[row, :count]
        self.backward_passes = 0
        """The backward passes through the model so far. A loss may run it several times, or differentiate it itself."""
        self._model = model
        self._buffers = buffers
        self._trained = trained
        self._inputs = batch.inputs[row, :count]
        self._key = 0 if batch.keys is None else int(batch.keys[row])

    def forward(self, parameters: Tensor, layer: str | None = None) -> Any:
        """Return the model's outputs with those flat parameters, and with `layer` also that submodule's output.

        Only a pass with the parameters that are being trained changes the client's buffers.
        """
        if layer is None:
            return self._outputs(parameters)
        with _recording_outputs(self._model.module, layer) as layer_outputs:
            outputs = self._outputs(parameters)
        return outputs, layer_outputs[-1]

    def loss(self, outputs: Tensor) -> Tensor:
        """Return the task's own mean loss of those outputs."""
        return self._model.task.mean_loss(outputs, self.targets)

    def _outputs(self, parameters: Tensor) -> Tensor:
        model = self._model
        named = model.layout.named(self._counting_backward_passes(parameters))
        if not parameters.is_cpu:  # A GPU's kernels need each tensor to be aligned.
            named = {name: view.clone() for name, view in named.items()}
        buffers = self._buffers
        if parameters is not self._trained:
            buffers = Buffers(*map(torch.clone, buffers))

        def with_those_parameters(*args: Any, **kwargs: Any) -> Any:
            return torch.func.functional_call(model.module, named, args, kwargs)

        with seeded_globally(self._key), model.updating(buffers):
            return model.outputs(self._inputs, training=True, module=with_those_parameters)

    def _counting_backward_passes(self, parameters: Tensor) -> Tensor:
        """Return a view of the parameters that counts each gradient that flows through it."""

        def count(_: Tensor) -> None:
            self.backward_passes += 1

        view = parameters.view_as(parameters)
        if parameters.requires_grad and torch.is_grad_enabled():
            view.register_hook(count)
        return view


AlgorithmLoss = Callable[[Tensor, ClientBatch], Tensor]
"""It takes one client's flat parameters and its batch, and returns one number."""


def algorithm_gradient(
    model: Model, loss: AlgorithmLoss, y: Tensor, buffers: Buffers, batch: Batch, gradients_taken: Array
) -> Tensor:
    """Return each client's gradient of the loss. Its backward passes, at least one, are added to `gradients_taken`."""
    gradients = empty_block(y)
    losses = batch.losses.claim()
    model.module.train()  # A checkpointed layer runs again in the backward pass.
    for row in range(len(y)):
        with torch.enable_grad():
            trained = y[row].clone().requires_grad_()
            client_batch = ClientBatch(model, buffers.row(row), batch, row, trained)
            value = loss(trained, client_batch)
            if not isinstance(value, Tensor) or value.numel() != 1 or not value.requires_grad:
                raise BadInput("An algorithm's loss should return one number that depends on its parameters. Fix it.")
            gradients[row] = torch.autograd.grad(value, trained)[0]
        gradients_taken[row] += max(client_batch.backward_passes, 1)
        if losses is not None:
            losses[row] += value.detach().reshape(())
    return gradients


@contextmanager
def _recording_outputs(module: nn.Module, name: str) -> Iterator[list[Any]]:
    """Yield a list that gets each output of the submodule with that name."""
    layers = dict(module.named_modules())
    if name not in layers:
        raise BadInput(f"The model has no layer {name!r}. {suggestion(name, filter(None, layers))}")
    outputs: list[Any] = []

    def record(layer: nn.Module, inputs: Any, output: Any) -> None:
        outputs.append(output.clone() if isinstance(output, Tensor) else output)  # The next layer may work in place.

    with layers[name].register_forward_hook(record):
        yield outputs
