"""A padded convolution of an image of one pixel, as in the last stage of torchvision's ResNets on CIFAR.

Only one tap of each filter meets the pixel, and the others meet padding. So it is a dense layer whose weights w are
those taps: w is [out_channels, channels], x is [channels, batch] and out is [out_channels, batch].
"""

from typing import Any

from mpifed.engine.compiled.kernels.arrays import fill, padded, transpose
from mpifed.engine.compiled.kernels.batch_pass import BatchPass, region, weights_of
from mpifed.engine.compiled.kernels.bias import bias_backward, bias_of
from mpifed.engine.compiled.kernels.matmul import matmul
from mpifed.engine.compiled.kernels.matrices import ResultMatrix, RowMatrix, StridedMatrix
from mpifed.engine.compiled.kernels.solver import SolverStep, submit_gradient
from mpifed.engine.compiled.kernels.vectors import Pointer, at, inlined


def forward(layer: Any, batch: BatchPass) -> None:
    """Set out[o, b] = bias[o] + sum_c w[o, c] x[c, b]."""
    w = StridedMatrix(_copy_of_w(layer, batch), batch.arange, layer.channels, column_step=1)
    x = RowMatrix(region(batch, layer.input), batch.arange, batch.size)
    out = ResultMatrix(region(batch, layer.output), batch.size, accumulates=False, bias=bias_of(layer, batch))
    matmul(out, w, x, layer.out_channels, batch.size, layer.channels)


def backward(layer: Any, batch: BatchPass, step: SolverStep) -> None:
    """Set dx[c, b] = sum_o w[o, c] dout[o, b], and submit dw[o, c] = sum_b dout[o, b] x[c, b] among zeros."""
    channels = layer.channels
    dout = region(batch, layer.output_gradient)
    if layer.needs_input_gradient:
        w_t = StridedMatrix(_copy_of_w(layer, batch), batch.arange, 1, column_step=channels)
        dx = ResultMatrix(region(batch, layer.input_gradient), batch.size, accumulates=False, bias=batch.zeros)
        matmul(dx, w_t, RowMatrix(dout, batch.arange, batch.size), channels, batch.size, layer.out_channels)

    if layer.trains_weight:
        x_t = RowMatrix(batch.scratch, batch.arange, padded(channels, dout))
        transpose(x_t.values, x_t.row_scale, region(batch, layer.input), batch.size, channels, batch.size)
        dw = ResultMatrix(batch.gradient_piece, channels, accumulates=False, bias=batch.zeros)
        dout_rows = StridedMatrix(dout, batch.arange, batch.size, column_step=1)
        matmul(dw, dout_rows, x_t, layer.out_channels, channels, batch.size)
        _submit_among_zeros(layer, step, dw.values)
    bias_backward(layer, batch, step, layer.out_channels, batch.size, batch.size)


@inlined
def _copy_of_w(layer: Any, batch: BatchPass) -> Pointer:
    w = batch.gradient_piece
    first = at(weights_of(layer, batch), _tap_that_meets(layer))
    taps = layer.kernel_rows * layer.kernel_columns
    for i in range(layer.out_channels * layer.channels):
        w[i] = first[i * taps]
    return w


@inlined
def _submit_among_zeros(layer: Any, step: SolverStep, dw: Pointer) -> None:
    """Submit whole filters, since weight decay and momentum move the other taps too."""
    taps = layer.kernel_rows * layer.kernel_columns
    size = layer.channels * taps
    filters = at(dw, layer.out_channels * layer.channels)
    first = at(filters, _tap_that_meets(layer))
    fill(filters, size, 0.0)
    for o in range(layer.out_channels):
        for c in range(layer.channels):
            first[c * taps] = dw[o * layer.channels + c]
        submit_gradient(step, layer.weight + o * size, filters, size)


@inlined
def _tap_that_meets(layer: Any) -> Any:
    return layer.row_padding * layer.kernel_columns + layer.column_padding
