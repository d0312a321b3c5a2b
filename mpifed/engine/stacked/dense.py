"""A dense layer for a block of clients, as one batched matrix product."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mpifed.engine.base import Batch
from mpifed.engine.stacked.layers import Pullback
from mpifed.models.layout import Slot

_LARGE_MATRIX = 8192


@dataclass(frozen=True)
class StackedDense:
    """The layer out = w x + bias, for which dx = w^T dout, dw = dout x^T and dbias = sum_b dout.

    w is [clients, outputs, inputs], and x is [clients, inputs, batch].
    """

    weight: Slot
    bias: Slot | None
    needs_input_gradient: bool
    """It is False if no parameters come before this layer. The pullback's result is then of no use."""

    def __call__(self, x: Tensor, y: Tensor, batch: Batch) -> tuple[Tensor, Pullback]:
        w, bias = self._views(y)
        is_large = self.weight.size >= _LARGE_MATRIX
        # BLAS is faster with the longer side of the product contiguous.
        out = _product(w, x, by_columns=is_large and w.shape[1] > x.shape[2])
        if bias is not None:
            out += bias.unsqueeze(2)

        def pullback(dout: Tensor, into: Tensor) -> Tensor:
            dx = _product(w.mT, dout, by_columns=not x.is_contiguous()) if self.needs_input_gradient else dout
            into_w, into_bias = (w, bias) if into is y else self._views(into)
            # Adding within the product goes client by client. It saves a pass over a large matrix,
            # and gives an odd-sized or one-column one the same kernel and alignment in any block.
            if is_large or self.weight.size % 4 or w.shape[2] == 1:
                into_w.baddbmm_(dout, x.mT)
            else:
                into_w.add_(torch.bmm(dout, x.mT))
            if into_bias is not None:
                into_bias.add_(dout.sum(2))
            return dx

        return out, pullback

    def _views(self, block: Tensor) -> tuple[Tensor, Tensor | None]:
        bias = self.bias.of(block) if self.bias else None
        return self.weight.of(block), bias


def matrix_products(left: Tensor, right: Tensor) -> Tensor:
    """Return left @ right. For an inner size of 1, a GPU's matmul compiles a kernel, and needs a C compiler for it."""
    if left.shape[-1] == 1 and not left.is_cpu:
        return left * right
    return torch.matmul(left, right)


def _product(left: Tensor, right: Tensor, by_columns: bool) -> Tensor:
    """Return left @ right, laid out in memory by columns or by rows."""
    return matrix_products(right.mT, left.mT).mT if by_columns else matrix_products(left, right)
