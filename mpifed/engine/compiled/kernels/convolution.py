"""A convolution, one output row at a time. Its columns and its samples together are one contiguous run.

`spread` comes first where there is padding or a stride across. It sorts each row's columns by their remainder, so
that every tap of the kernel still meets a contiguous run.
"""

from typing import Any

from mpifed.engine.compiled.kernels.arrays import copy, fill, padded, transpose
from mpifed.engine.compiled.kernels.dense import bias_backward, bias_of
from mpifed.engine.compiled.kernels.dots import dots
from mpifed.engine.compiled.kernels.passes import BatchPass, region
from mpifed.engine.compiled.kernels.product import ResultMatrix, RowMatrix, StridedMatrix, multiply
from mpifed.engine.compiled.kernels.solver import SolverStep, hand_over
from mpifed.engine.compiled.kernels.vectors import at, inlined, kernel

_FEW_CHANNELS, _ONE_VECTOR, _LONG_RUN = 12, 16, 192


@inlined
def forward(layer: Any, run: BatchPass) -> None:
    patch, length = layer.channels * layer.kernel_rows * layer.kernel_columns, layer.out_columns * run.size
    weights, bias = StridedMatrix(at(run.parameters, layer.weight), run.counting, patch, 1), bias_of(layer, run)
    for row in range(layer.out_rows):
        outputs = ResultMatrix(at(region(run, layer.target), row * length), layer.out_rows * length, False, bias)
        corner = at(region(run, layer.source), row * layer.row_stride * layer.columns * run.size)
        patches = RowMatrix(corner, at(run.tables, layer.table), run.size)
        multiply(outputs, weights, patches, layer.out_channels, length, patch)


@kernel
def backward(layer: Any, run: BatchPass, step: SolverStep) -> None:
    channels, taps, size = layer.out_channels, layer.kernel_rows * layer.kernel_columns, run.size
    patch, length, table = layer.channels * taps, layer.out_columns * size, at(run.tables, layer.table)
    plane, out_plane, pitch = layer.rows * layer.columns * size, layer.out_rows * length, padded(channels, run.piece)
    transposed = at(run.piece, padded(channels * patch, run.piece))
    takes_dots = channels <= (_ONE_VECTOR if length >= _LONG_RUN else _FEW_CHANNELS)
    if layer.passes_back:
        fill(region(run, layer.source_gradient), layer.inputs * size, 0.0)
    for row in range(layer.out_rows):
        gradient = at(region(run, layer.target_gradient), row * length)
        corner = row * layer.row_stride * layer.columns * size
        for tap in range(taps if layer.passes_back else 0):
            before = ResultMatrix(
                at(region(run, layer.source_gradient), corner + table[tap] * size), plane, True, run.zeros
            )
            weights = StridedMatrix(at(run.parameters, layer.weight + tap), run.counting, taps, patch)
            multiply(before, weights, RowMatrix(gradient, run.counting, out_plane), layer.channels, length, channels)
        source = at(region(run, layer.source), corner)
        if takes_dots:
            by_channel, patches = RowMatrix(gradient, run.counting, out_plane), RowMatrix(source, table, size)
            dots(ResultMatrix(run.piece, patch, row > 0, run.zeros), by_channel, patches, channels, patch, length)
        else:  # the weights' gradient sums along the run, so its vectors go along the channels
            transpose(run.scratch, pitch, gradient, out_plane, channels, length)
            sums, by_place = (
                ResultMatrix(transposed, pitch, row > 0, run.zeros),
                RowMatrix(run.scratch, run.counting, pitch),
            )
            multiply(sums, StridedMatrix(source, table, size, 1), by_place, patch, pitch, length)
    if not takes_dots:
        transpose(run.piece, patch, transposed, pitch, patch, channels)
    hand_over(step, layer.weight, run.piece, channels * patch)
    bias_backward(layer, run, step, channels, out_plane, out_plane)


@kernel
def spread(layer: Any, run: BatchPass, backwards: bool) -> None:
    plain = region(run, layer.source_gradient if backwards else layer.source)
    wide, size = region(run, layer.target_gradient if backwards else layer.target), run.size
    stride = layer.column_stride
    adjacent = layer.columns if stride == 1 else 1
    if not backwards:
        fill(wide, layer.outputs * size, 0.0)
    for column in range(0, layer.columns, adjacent):
        whole, remainder = divmod(column + layer.column_padding, stride)
        place = remainder * (layer.out_columns // stride) + whole
        for channel in range(layer.channels):
            for row in range(layer.rows):
                here = at(plain, ((channel * layer.rows + row) * layer.columns + column) * size)
                wide_row = channel * layer.out_rows + row + layer.row_padding
                there = at(wide, (wide_row * layer.out_columns + place) * size)
                copy(here if backwards else there, there if backwards else here, adjacent * size)
