"""Layers for a whole block of clients at once, each with its backward pass written out.

Activations are [clients, *features, batch]. With the batch last, softmax, pooling and the copies
behind a convolution all run along contiguous memory.

Calling a layer returns its output and a pullback. The pullback takes the output's gradient and the
block to which parameter gradients are added, and returns the input's gradient. That block may be
the parameters themselves, so a pullback reads them before it adds.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from mpifed.engine.base import Batch
from mpifed.engine.recognition import Pair
from mpifed.models.layout import Slot
from mpifed.ragged import Array

Pullback = Callable[[Tensor, Tensor], Tensor]
Layer = Callable[[Tensor, Tensor, Batch], tuple[Tensor, Pullback]]
aten: Any = torch.ops.aten

_LARGE_MATRIX = 8192


@dataclass(frozen=True)
class Dense:
    weight: Slot
    bias: Slot | None
    first: bool
    """Whether no parameters come before it, so that its input needs no gradient."""

    def __call__(self, x: Tensor, y: Tensor, batch: Batch) -> tuple[Tensor, Pullback]:
        (weight, bias), large = self._views(y), self.weight.size >= _LARGE_MATRIX
        # BLAS is faster with the longer side of the product contiguous.
        out = _product(weight, x, transposed=large and weight.shape[1] > x.shape[2])
        if bias is not None:
            out += bias.unsqueeze(2)

        def pullback(grad: Tensor, into: Tensor) -> Tensor:
            to_weight, to_bias = (weight, bias) if into is y else self._views(into)
            before = grad if self.first else _product(weight.mT, grad, transposed=not x.is_contiguous())
            # Adding within the product goes client by client. It saves a pass over a large matrix,
            # and gives an odd-sized or one-column one the same kernel and alignment in any block.
            if large or self.weight.size % 4 or weight.shape[2] == 1:
                to_weight.baddbmm_(grad, x.mT)
            else:
                to_weight.add_(torch.bmm(grad, x.mT))
            if to_bias is not None:
                to_bias.add_(grad.sum(2))
            return before

        return out, pullback

    def _views(self, block: Tensor) -> tuple[Tensor, Tensor | None]:
        return self.weight.of(block), self.bias.of(block) if self.bias else None


def _product(left: Tensor, right: Tensor, transposed: bool) -> Tensor:
    """The same values either way, but laid out by columns if `transposed`."""
    return matrix_products(right.mT, left.mT).mT if transposed else matrix_products(left, right)


def matrix_products(left: Tensor, right: Tensor) -> Tensor:
    """On a GPU torch compiles a kernel for an inner size of 1, which needs a C compiler on the node."""
    return left * right if left.shape[-1] == 1 and not left.is_cpu else torch.matmul(left, right)


@dataclass(frozen=True)
class MaxPool:
    """torch's channels-last kernel, with the batch standing in for the channels."""

    kernel: Pair
    stride: Pair
    padding: Pair
    ceil_mode: bool

    def __call__(self, x: Tensor, y: Tensor, batch: Batch) -> tuple[Tensor, Pullback]:
        options = (self.kernel, self.stride, self.padding, (1, 1), self.ceil_mode)

        def as_planes(stacked: Tensor) -> Tensor:
            return stacked.contiguous().flatten(0, 1).permute(0, 3, 1, 2)

        def as_stacked(planes: Tensor) -> Tensor:
            return torch.unflatten(planes.permute(0, 2, 3, 1), 0, x.shape[:2])

        planes = as_planes(x)
        out, winners = aten.max_pool2d_with_indices(planes, *options)

        def pullback(grad: Tensor, into: Tensor) -> Tensor:
            return as_stacked(aten.max_pool2d_with_indices_backward(as_planes(grad), planes, *options, winners))

        return as_stacked(out), pullback


@dataclass(frozen=True)
class LargerOfPairs:
    """Half of the usual 2 x 2 max-pool, in any memory layout. As in torch, the first wins a tie."""

    axis: int

    def __call__(self, x: Tensor, y: Tensor, batch: Batch) -> tuple[Tensor, Pullback]:
        first, second = self._pairs(x)
        out = torch.maximum(first, second)

        def pullback(grad: Tensor, into: Tensor) -> Tensor:
            before = torch.empty_like(x)
            to_first, to_second = self._pairs(before)
            torch.ge(first, second, out=to_first).mul_(grad)
            torch.sub(grad, to_first, out=to_second)
            return before

        return out, pullback

    def _pairs(self, x: Tensor) -> tuple[Tensor, ...]:
        return torch.unflatten(x, self.axis, (-1, 2)).unbind(self.axis + 1)


@dataclass(frozen=True)
class Reshape:
    shape: tuple[int, ...]

    def __call__(self, x: Tensor, y: Tensor, batch: Batch) -> tuple[Tensor, Pullback]:
        return x.reshape(x.shape[0], *self.shape, x.shape[-1]), lambda grad, into: grad.reshape(x.shape)


class Masks:
    """For all of a network's dropout layers. Each client's come from its own key, as torch would draw them on a CPU.

    They are drawn on the host and sent in one piece, so a GPU meets the same masks and launches nothing for a client.
    """

    def __init__(self) -> None:
        self.layers: list[tuple[int, float]] = []
        """Each one's values for a sample, and the chance that one is kept."""
        self.drawn: list[Tensor] = []
        self._generator = torch.Generator()

    def draw(self, keys: Array, counts: Array, width: int, device: torch.device) -> None:
        sizes = [width * size for size, _ in self.layers]
        flags = torch.zeros(len(keys), sum(sizes), dtype=torch.bool)
        for row, key, count in zip(flags, keys.tolist(), counts.tolist(), strict=True):
            self._generator.manual_seed(key)
            for mask, (size, kept) in zip(row.split(sizes), self.layers, strict=True):
                mask[: count * size].bernoulli_(kept, generator=self._generator)
        self.drawn = list(flags.to(device, non_blocking=True).split(sizes, 1))


@dataclass(frozen=True)
class Dropout:
    masks: Masks
    number: int

    def __call__(self, x: Tensor, y: Tensor, batch: Batch) -> tuple[Tensor, Pullback]:
        if batch.keys is None:
            return x, lambda grad, into: grad
        if self.number == 0:
            self.masks.draw(batch.keys, batch.counts, x.shape[-1], x.device)
        flags = self.masks.drawn[self.number].unflatten(1, (x.shape[-1], *x.shape[1:-1]))
        masks = flags.to(x.dtype).div_(self.masks.layers[self.number][1]).movedim(1, -1)
        return x * masks, lambda grad, into: grad * masks


@dataclass(frozen=True)
class LeakyRelu:
    slope: float

    def __call__(self, x: Tensor, y: Tensor, batch: Batch) -> tuple[Tensor, Pullback]:
        out = functional.leaky_relu(x, self.slope)
        return out, lambda grad, into: aten.leaky_relu_backward(grad, x, self.slope, False)


@dataclass(frozen=True)
class Offset:
    """The parameter less the input: the model of the quadratics."""

    point: Slot

    def __call__(self, x: Tensor, y: Tensor, batch: Batch) -> tuple[Tensor, Pullback]:
        def pullback(grad: Tensor, into: Tensor) -> Tensor:
            self.point.of(into).add_(grad.sum(2))
            return -grad

        return self.point.of(y).unsqueeze(2) - x, pullback


def relu(x: Tensor, y: Tensor, batch: Batch) -> tuple[Tensor, Pullback]:
    out = x.relu()
    return out, lambda grad, into: aten.threshold_backward(grad, out, 0)


def tanh(x: Tensor, y: Tensor, batch: Batch) -> tuple[Tensor, Pullback]:
    out = x.tanh()
    return out, lambda grad, into: grad * (1 - out * out)


def log_softmax(x: Tensor, y: Tensor, batch: Batch) -> tuple[Tensor, Pullback]:
    out = x.log_softmax(1)
    return out, lambda grad, into: torch._log_softmax_backward_data(grad, out, 1, out.dtype)
