"""Many clients' steps in one kernel, for networks that are a chain of known layers."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass

import torch
from torch import Tensor

from mpifed.engine.base import Batch
from mpifed.engine.layers import Layer
from mpifed.models import losses as built_in

StackedLoss = Callable[[Tensor, Batch, Tensor | None], Tensor]
"""Takes outputs [clients, outputs, batch], adds each client's mean loss, and returns each sample's gradient."""

# A CPU is fastest while a block stays in its cache, and a GPU when it is kept full.
_BLOCK_VALUES = {"cpu": 3 * 2**19, "cuda": 2**28}
_MOST_CLIENTS = {"cpu": 256, "cuda": 4096}


@dataclass(frozen=True)
class Chain:
    layers: Sequence[Layer]
    first_trained: int
    """The backward pass ends at this layer."""
    activations: int
    """Values held for each sample."""


class StackedEngine:
    name = "stacked"

    def __init__(self, chain: Chain, loss: StackedLoss, parameters: int, device: torch.device) -> None:
        self.chain, self._loss, self.parameters = chain, loss, parameters
        self._device = "cuda" if device.type == "cuda" else "cpu"

    def starting_with(self, layer: Layer) -> "StackedEngine":
        """With `layer` in place of the first trained layer and of those before it."""
        changed = copy(self)
        changed.chain = Chain([layer, *self.chain.layers[self.chain.first_trained + 1 :]], 0, self.chain.activations)
        return changed

    def block_size(self, width: int) -> int:
        # Only a layer or two of the activations are in use at once.
        fitting = _BLOCK_VALUES[self._device] // (self.parameters + width * self.chain.activations // 4)
        return max(1, min(fitting, _MOST_CLIENTS[self._device]))

    @torch.inference_mode()  # spares each small operation its bookkeeping
    def add_gradient(self, y: Tensor, batch: Batch, into: Tensor, scale: float, losses: Tensor | None) -> None:
        x, pullbacks = batch.inputs.movedim(1, -1), []
        for layer in self.chain.layers:
            x, pullback = layer(x, y, batch)
            pullbacks.append(pullback)
        grad = self._loss(x, batch, losses).mul_(batch.weights.unsqueeze(1) * scale)
        for pullback in reversed(pullbacks[self.chain.first_trained :]):
            grad = pullback(grad, into)

    def predict(self, y: Tensor, batch: Batch) -> list[Tensor]:
        x = batch.inputs.movedim(1, -1)
        for layer in self.chain.layers:
            x, _ = layer(x, y, batch)
        return [outputs[:count] for outputs, count in zip(x.mT, batch.counts.tolist(), strict=True)]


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


STACKED_LOSSES: dict[Callable[..., Tensor], StackedLoss] = {
    built_in.cross_entropy: _cross_entropy,
    built_in.mse: lambda outputs, batch, losses: _squared_error(outputs, batch, losses, 1 / outputs.shape[1]),
    built_in.half_squared_distance: lambda outputs, batch, losses: _squared_error(outputs, batch, losses, 0.5),
}
