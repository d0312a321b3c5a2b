"""Dropout for a block of clients: out = x mask / kept, and dx = dout mask / kept."""

import torch
from torch import Tensor

from mpifed.engine.base import Batch
from mpifed.engine.stacked.layers import Layer, Pullback
from mpifed.ragged import Array


class DropoutMasks:
    """The masks of all a network's dropout layers. A client's come from its own key, as torch would draw them on a CPU.

    They are drawn on the host and sent in one piece, so a GPU meets the same masks and launches nothing for a client.
    """

    def __init__(self) -> None:
        self._layers: list[tuple[int, float]] = []
        self._drawn: list[Tensor] = []
        self._generator = torch.Generator()

    def add_layer(self, size: int, kept: float) -> Layer:
        """Return the network's next dropout layer, which keeps each of a sample's `size` values with that chance."""
        number = len(self._layers)
        self._layers.append((size, kept))

        def layer(x: Tensor, y: Tensor, batch: Batch) -> tuple[Tensor, Pullback]:
            if batch.keys is None:
                return x, lambda dout, into: dout
            width = x.shape[-1]
            if number == 0:
                self._draw(batch.keys, batch.counts, width, x.device)
            mask = self._drawn[number].unflatten(1, (width, *x.shape[1:-1]))
            factors = mask.to(x.dtype).div_(kept).movedim(1, -1)
            return x * factors, lambda dout, into: dout * factors

        return layer

    def _draw(self, keys: Array, counts: Array, width: int, device: torch.device) -> None:
        """Draw each layer's mask, as [clients, width x size]. Only real samples use up random numbers."""
        mask_sizes = [width * size for size, _ in self._layers]
        masks = torch.zeros(len(keys), sum(mask_sizes), dtype=torch.bool)
        for row, key, count in zip(masks, keys.tolist(), counts.tolist(), strict=True):
            self._generator.manual_seed(key)
            for mask, (size, kept) in zip(row.split(mask_sizes), self._layers, strict=True):
                mask[: count * size].bernoulli_(kept, generator=self._generator)
        self._drawn = list(masks.to(device, non_blocking=True).split(mask_sizes, 1))
