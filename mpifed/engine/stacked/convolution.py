"""Convolution for a block of clients, as matrix products.

Copying out every patch would make kernel rows x kernel columns copies of the image, which leave the cache.
So only the columns are unrolled. The patches of one output row are then a slab of consecutive unrolled
rows, and all slabs are overlapping views of one array.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from mpifed.engine.alignment import empty_block
from mpifed.engine.base import Batch
from mpifed.engine.recognition import Pair
from mpifed.engine.stacked.layers import Pullback, matrix_products
from mpifed.models.layout import Slot


@dataclass(frozen=True)
class Convolution:
    weight: Slot
    bias: Slot | None
    stride: Pair
    padding: Pair
    first: bool

    def __call__(self, x: Tensor, y: Tensor, batch: Batch) -> tuple[Tensor, Pullback]:
        (top, left), kernels = self.padding, self.weight.of(y)
        if x.stride(4) != 1:  # the batch must be contiguous before it is copied once for each kernel column
            x = x.contiguous()
        if top or left:
            x = functional.pad(x, (0, 0, left, left, top, top))
        unrolled = self._columns(x).contiguous()
        slabs = _slabs(unrolled.flatten(4).flatten(2, 3), kernels.shape[3], self.stride[0])
        by_row = _products(kernels.transpose(2, 3).flatten(2), slabs)
        if self.bias:
            by_row += self.bias.of(y)[:, None, :, None]

        def pullback(grad: Tensor, into: Tensor) -> Tensor:
            grad = grad.transpose(1, 2).contiguous().flatten(3)
            before = grad if self.first else self._input_gradient(x, kernels, grad)
            change = _products(slabs, grad.mT).sum(1)
            self.weight.of(into).add_(change.unflatten(1, (kernels.shape[3], x.shape[1], -1)).permute(0, 4, 2, 1, 3))
            if self.bias:
                self.bias.of(into).add_(grad.sum(3).sum(1))
            return before if self.first else before[:, :, top : x.shape[2] - top, left : x.shape[3] - left]

        return by_row.unflatten(3, unrolled.shape[4:]).transpose(1, 2), pullback

    def _columns(self, x: Tensor) -> Tensor:
        """A view: [clients, rows, channels, kernel columns, output columns, batch]."""
        return x.unfold(3, self.weight.shape[3], self.stride[1]).permute(0, 2, 1, 5, 3, 4)

    def _input_gradient(self, x: Tensor, kernels: Tensor, grad: Tensor) -> Tensor:
        """Down the rows it is a convolution too, of the spaced-out gradient with the kernels upside down."""
        reach, before = kernels.shape[3], torch.zeros_like(x)
        spaced = grad.new_zeros(len(x), x.shape[2] + reach - 1, *grad.shape[2:])
        spaced[:, reach - 1 :: self.stride[0]][:, : grad.shape[1]] = grad
        upside_down = kernels.flip(3).permute(0, 2, 4, 3, 1).flatten(3).flatten(1, 2)
        columns = self._columns(before)
        unrolled = _products(upside_down, _slabs(spaced, reach, 1)).view(columns.shape)
        for target, source in zip(columns.unbind(3), unrolled.unbind(3), strict=True):  # they overlap
            target.add_(source)
        return before


def _slabs(rows: Tensor, height: int, stride: int) -> Tensor:
    """[clients, rows, a, b] as a view [clients, slabs, height x a, b]."""
    return rows.unfold(1, height, stride).permute(0, 1, 4, 2, 3).flatten(2, 3)


def _products(left: Tensor, right: Tensor) -> Tensor:
    """Like matmul for [clients, slabs] stacks, or one left matrix a client, but on a CPU without copying the slabs."""
    if not left.is_cpu:
        return matrix_products(left.unsqueeze(1) if left.dim() == 3 else left, right).contiguous()
    if left.dim() == 3:
        left = left.contiguous().unsqueeze(1).expand(-1, right.shape[1], -1, -1)
    shape = (*left.shape[1:3], right.shape[3])
    out = empty_block(right, math.prod(shape)).view(-1, *shape)
    for one_left, one_right, one_out in zip(left.unbind(), right.unbind(), out.unbind(), strict=True):
        torch.bmm(one_left, one_right, out=one_out)
    return out
