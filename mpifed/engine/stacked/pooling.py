"""Max-pooling for a block of clients. x is [clients, channels, rows, columns, batch]."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mpifed.engine.base import Batch
from mpifed.engine.known_layers import Pair
from mpifed.engine.stacked.layers import Pullback, aten


@dataclass(frozen=True)
class StackedMaxPool:
    """Any max-pool, by torch's channels-last kernel, with the batch standing in for the channels."""

    kernel: Pair
    stride: Pair
    padding: Pair
    ceil_mode: bool

    def __call__(self, x: Tensor, y: Tensor, batch: Batch) -> tuple[Tensor, Pullback]:
        dilation = (1, 1)
        options = (self.kernel, self.stride, self.padding, dilation, self.ceil_mode)

        def as_images(stacked: Tensor) -> Tensor:
            return stacked.contiguous().flatten(0, 1).permute(0, 3, 1, 2)

        def as_stacked(images: Tensor) -> Tensor:
            return torch.unflatten(images.permute(0, 2, 3, 1), 0, x.shape[:2])

        images = as_images(x)
        out, winners = aten.max_pool2d_with_indices(images, *options)

        def pullback(dout: Tensor, into: Tensor) -> Tensor:
            return as_stacked(aten.max_pool2d_with_indices_backward(as_images(dout), images, *options, winners))

        return as_stacked(out), pullback


@dataclass(frozen=True)
class LargerOfPairs:
    """The usual 2 x 2 max-pool along one of its axes, in any memory layout. As in torch, the first wins a tie."""

    axis: int

    def __call__(self, x: Tensor, y: Tensor, batch: Batch) -> tuple[Tensor, Pullback]:
        first, second = self._pairs(x)
        out = torch.maximum(first, second)

        def pullback(dout: Tensor, into: Tensor) -> Tensor:
            dx = torch.empty_like(x)
            dfirst, dsecond = self._pairs(dx)
            torch.ge(first, second, out=dfirst).mul_(dout)
            torch.sub(dout, dfirst, out=dsecond)
            return dx

        return out, pullback

    def _pairs(self, x: Tensor) -> tuple[Tensor, ...]:
        """Return views of the even and the odd places along the axis."""
        return torch.unflatten(x, self.axis, (-1, 2)).unbind(self.axis + 1)
