"""Convolution for a block of clients, as matrix products.

Copying out every patch would make kernel rows x kernel columns copies of the image, which leave the cache. So only the
columns are unrolled. The patches of one output row are then a slab of consecutive unrolled rows, and all slabs are
overlapping views of one array. The idea is that of Cho and Brand (2017), "MEC: Memory-efficient Convolution for Deep
Neural Network".
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from mpifed.engine.alignment import empty_block
from mpifed.engine.base import Batch
from mpifed.engine.known_layers import Pair
from mpifed.engine.stacked.dense import matrix_products
from mpifed.engine.stacked.layers import Pullback
from mpifed.models.layout import Slot


@dataclass(frozen=True)
class StackedConvolution:
    """The layer out[row] = w slabs[row] + bias, for which dw = sum_row dout[row] slabs[row]^T.

    x is [clients, channels, rows, columns, batch], and w is [clients, out channels, channels, kernel rows, kernel
    columns]. The slabs are [clients, out rows, kernel rows x channels x kernel columns, out columns x batch].
    """

    weight: Slot
    bias: Slot | None
    stride: Pair
    padding: Pair
    needs_input_gradient: bool

    def __call__(self, x: Tensor, y: Tensor, batch: Batch) -> tuple[Tensor, Pullback]:
        w = self.weight.of(y)
        kernel_rows = w.shape[3]
        top, left = self.padding
        if x.stride(4) != 1:  # The batch must be contiguous before it is copied once for each kernel column.
            x = x.contiguous()
        if top or left:
            x = functional.pad(x, (0, 0, left, left, top, top))
        unrolled = self._columns(x).contiguous()
        slabs = _slabs(unrolled.flatten(4).flatten(2, 3), kernel_rows, self.stride[0])
        out_by_row = _slab_products(w.transpose(2, 3).flatten(2), slabs)
        if self.bias:
            out_by_row += self.bias.of(y)[:, None, :, None]

        def pullback(dout: Tensor, into: Tensor) -> Tensor:
            dout_by_row = dout.transpose(1, 2).contiguous().flatten(3)
            dx = dout
            if self.needs_input_gradient:
                with_padding = self._input_gradient(x, w, dout_by_row)
                dx = with_padding[:, :, top : x.shape[2] - top, left : x.shape[3] - left]
            dw_by_slab_row = _slab_products(slabs, dout_by_row.mT).sum(1)
            dw = dw_by_slab_row.unflatten(1, (kernel_rows, x.shape[1], -1)).permute(0, 4, 2, 1, 3)
            self.weight.of(into).add_(dw)
            if self.bias:
                self.bias.of(into).add_(dout_by_row.sum(3).sum(1))
            return dx

        return out_by_row.unflatten(3, unrolled.shape[4:]).transpose(1, 2), pullback

    def _columns(self, x: Tensor) -> Tensor:
        """Return a view of x as [clients, rows, channels, kernel columns, out columns, batch]."""
        return x.unfold(3, self.weight.shape[3], self.stride[1]).permute(0, 2, 1, 5, 3, 4)

    def _input_gradient(self, x: Tensor, w: Tensor, dout_by_row: Tensor) -> Tensor:
        """Return dx. Down the rows it is a convolution too: of dout, spaced out by the stride, with w upside down."""
        kernel_rows = w.shape[3]
        out_rows = dout_by_row.shape[1]
        dx = torch.zeros_like(x)
        spaced = dout_by_row.new_zeros(len(x), x.shape[2] + kernel_rows - 1, *dout_by_row.shape[2:])
        spaced[:, kernel_rows - 1 :: self.stride[0]][:, :out_rows] = dout_by_row
        upside_down = w.flip(3).permute(0, 2, 4, 3, 1).flatten(3).flatten(1, 2)
        dx_columns = self._columns(dx)
        unrolled = _slab_products(upside_down, _slabs(spaced, kernel_rows, 1)).view(dx_columns.shape)
        # The views of the kernel's columns overlap, so they are added one at a time.
        for view, gradient in zip(dx_columns.unbind(3), unrolled.unbind(3), strict=True):
            view.add_(gradient)
        return dx


def _slabs(rows: Tensor, height: int, stride: int) -> Tensor:
    """Return a view of [clients, rows, a, b] as [clients, slabs, height x a, b]."""
    return rows.unfold(1, height, stride).permute(0, 1, 4, 2, 3).flatten(2, 3)


def _slab_products(left: Tensor, right: Tensor) -> Tensor:
    """Return left @ right for each client and slab. `left` may have one matrix for all of a client's slabs.

    torch's matmul would copy the slabs. A CPU is faster with a loop over the clients, which does not.
    """
    is_shared = left.dim() == 3
    if not left.is_cpu:
        return matrix_products(left.unsqueeze(1) if is_shared else left, right).contiguous()
    if is_shared:
        left = left.contiguous().unsqueeze(1).expand(-1, right.shape[1], -1, -1)
    shape = (*left.shape[1:3], right.shape[3])
    out = empty_block(right, math.prod(shape)).view(-1, *shape)
    for client_left, client_right, client_out in zip(left.unbind(), right.unbind(), out.unbind(), strict=True):
        torch.bmm(client_left, client_right, out=client_out)
    return out
