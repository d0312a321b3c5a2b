"""A convolution, as one matrix product for each row of the output.

x is [channels, rows, columns, batch], and out is [out_channels, out_rows, out_columns, batch]. The columns and the
samples of a row form one contiguous run, along which n counts. The weights w are [out_channels, patch], where a patch
holds channels x taps values, and a tap is one place in the kernel.

`patches[p, n]` is the input that weight p meets at place n of the output's row. It is a view of x, whose row p starts
at entry p of the layer's table. Where there is padding or a stride across, `spreading` prepares x for that.

With several groups, `channels` and `out_channels` are those of one, and the groups follow one another in x, out and w.
"""

from typing import Any

from mpifed.engine.compiled.kernels.arrays import fill, padded, transpose
from mpifed.engine.compiled.kernels.batch_pass import BatchPass, region, weights_of
from mpifed.engine.compiled.kernels.bias import bias_backward, bias_of
from mpifed.engine.compiled.kernels.dots import dots
from mpifed.engine.compiled.kernels.matmul import matmul
from mpifed.engine.compiled.kernels.matrices import ResultMatrix, RowMatrix, StridedMatrix
from mpifed.engine.compiled.kernels.solver import SolverStep, submit_gradient
from mpifed.engine.compiled.kernels.vectors import at, inlined

# With this few output channels, dot products along the run give dw sooner than vectors along the channels do.
_FEW_CHANNELS = 12
_FEW_CHANNELS_IN_A_LONG_RUN = 16
_LONG_RUN = 192


def forward(layer: Any, batch: BatchPass) -> None:
    for group in range(layer.groups):
        _forward_of_group(layer, batch, group)


def backward(layer: Any, batch: BatchPass, step: SolverStep) -> None:
    if layer.needs_input_gradient:
        fill(region(batch, layer.input_gradient), layer.input_size * batch.size, 0.0)
    for group in range(layer.groups):
        _backward_of_group(layer, batch, step, group)
    out_plane = layer.out_rows * layer.out_columns * batch.size
    bias_backward(layer, batch, step, layer.groups * layer.out_channels, out_plane, out_plane)


@inlined
def _forward_of_group(layer: Any, batch: BatchPass, group: int) -> None:
    """Set out[o, row, n] = bias[o] + sum_p w[o, p] patches[p, n], for each row."""
    patch = layer.channels * layer.kernel_rows * layer.kernel_columns
    run = layer.out_columns * batch.size
    out_plane = layer.out_rows * run
    x = at(region(batch, layer.input), group * layer.channels * layer.rows * layer.columns * batch.size)
    out = at(region(batch, layer.output), group * layer.out_channels * out_plane)
    offsets = at(batch.tables, layer.table)
    weights = at(weights_of(layer, batch), group * layer.out_channels * patch)
    w = StridedMatrix(weights, batch.arange, patch, column_step=1)
    bias = at(bias_of(layer, batch), group * layer.out_channels)
    for row in range(layer.out_rows):
        corner = row * layer.row_stride * layer.columns * batch.size
        patches = RowMatrix(at(x, corner), offsets, batch.size)
        out_row = ResultMatrix(at(out, row * run), out_plane, accumulates=False, bias=bias)
        matmul(out_row, w, patches, layer.out_channels, run, patch)


@inlined
def _backward_of_group(layer: Any, batch: BatchPass, step: SolverStep, group: int) -> None:
    """Add to dx, and submit dw. Each row of the output adds to both:

    dpatches[p, n] += sum_o w[o, p] dout[o, row, n], where dpatches is the same view of dx
    dw[o, p] += sum_n dout[o, row, n] patches[p, n]
    """
    out_channels = layer.out_channels
    taps = layer.kernel_rows * layer.kernel_columns
    patch = layer.channels * taps
    run = layer.out_columns * batch.size
    plane = layer.rows * layer.columns * batch.size
    out_plane = layer.out_rows * run
    offsets = at(batch.tables, layer.table)
    first_weight = group * out_channels * patch
    weights = at(weights_of(layer, batch), first_weight)
    x = at(region(batch, layer.input), group * layer.channels * plane)
    dx = at(region(batch, layer.input_gradient), group * layer.channels * plane)
    dout = at(region(batch, layer.output_gradient), group * out_channels * out_plane)
    dw = batch.gradient_piece
    dw_t = at(dw, padded(out_channels * patch, dw))
    padded_channels = padded(out_channels, dw)
    uses_dots = out_channels <= (_FEW_CHANNELS_IN_A_LONG_RUN if run >= _LONG_RUN else _FEW_CHANNELS)

    for row in range(layer.out_rows):
        corner = row * layer.row_stride * layer.columns * batch.size
        dout_row = RowMatrix(at(dout, row * run), batch.arange, out_plane)

        # Patches overlap, but those of one tap do not. So dx takes a product over the channels for each tap.
        if layer.needs_input_gradient:
            for tap in range(taps):
                dx_start = at(dx, corner + offsets[tap] * batch.size)
                dpatches = ResultMatrix(dx_start, plane, accumulates=True, bias=batch.zeros)
                w_t = StridedMatrix(at(weights, tap), batch.arange, taps, column_step=patch)
                matmul(dpatches, w_t, dout_row, layer.channels, run, out_channels)

        if not layer.trains_weight:
            continue
        if uses_dots:
            sums = ResultMatrix(dw, patch, accumulates=row > 0, bias=batch.zeros)
            dots(sums, dout_row, RowMatrix(at(x, corner), offsets, batch.size), out_channels, patch, run)
        else:
            # The sum is along the run, so the vectors go along the channels, and give dw's transpose.
            transpose(batch.scratch, padded_channels, dout_row.values, out_plane, out_channels, run)
            dout_t = RowMatrix(batch.scratch, batch.arange, padded_channels)
            patches = StridedMatrix(at(x, corner), offsets, batch.size, column_step=1)
            sums_t = ResultMatrix(dw_t, padded_channels, accumulates=row > 0, bias=batch.zeros)
            matmul(sums_t, patches, dout_t, patch, padded_channels, run)
    if layer.trains_weight:
        if not uses_dots:
            transpose(dw, patch, dw_t, padded_channels, patch, out_channels)
        submit_gradient(step, layer.weight + first_weight, dw, out_channels * patch)
