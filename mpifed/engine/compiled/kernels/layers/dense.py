"""A dense layer. The weights w are [outputs, inputs], x is [inputs, batch] and out is [outputs, batch]."""

from typing import Any

from mpifed.engine.compiled.kernels.arrays import padded, scale, transpose
from mpifed.engine.compiled.kernels.batch_pass import BatchPass, region, weights_of
from mpifed.engine.compiled.kernels.bias import bias_backward, bias_of
from mpifed.engine.compiled.kernels.dots import dots
from mpifed.engine.compiled.kernels.matmul import matmul
from mpifed.engine.compiled.kernels.matrices import ResultMatrix, RowMatrix, StridedMatrix
from mpifed.engine.compiled.kernels.solver import SolverStep, is_plain_sgd, submit_gradient_rows
from mpifed.engine.compiled.kernels.vectors import Pointer, at, inlined
from mpifed.engine.compiled.program import PIECE_COLUMNS, PIECE_VALUES, LayerKind

_LONG_ROW = 192
_MOST_LANES = 16
_WHOLE_TILES = 12
"""A piece of the gradient has a multiple of this many rows, which tiles of 4 and of 6 rows both fill."""


def forward(layer: Any, batch: BatchPass) -> None:
    """Set out[o, b] = bias[o] + sum_i w[o, i] x[i, b]."""
    inputs = layer.input_size
    outputs = layer.output_size
    weights = weights_of(layer, batch)
    out = ResultMatrix(region(batch, layer.output), batch.pitch, accumulates=False, bias=bias_of(layer, batch))
    if uses_dots(layer, batch):
        w_rows = RowMatrix(weights, batch.arange, inputs)
        x_t = RowMatrix(_transposed_input(layer, batch), batch.arange, padded(inputs, weights))
        dots(out, w_rows, x_t, outputs, batch.size, inputs)
    else:
        w = StridedMatrix(weights, batch.arange, inputs, column_step=1)
        x = RowMatrix(region(batch, layer.input), batch.arange, batch.pitch)
        matmul(out, w, x, outputs, batch.pitch, inputs)


@inlined
def uses_dots(layer: Any, batch: BatchPass) -> Any:
    """Return whether the forward pass takes dot products of long rows, in place of `matmul`.

    That pays in the first layer, whose input then needs no transposing, and where the batch would leave lanes idle.
    The bits depend on the choice, so it is made for the widest vectors on any CPU.
    """
    has_long_rows = layer.kind == LayerKind.DENSE and layer.input_size >= _LONG_ROW
    return has_long_rows and (layer.is_first or batch.size % _MOST_LANES > 0)


def backward(layer: Any, batch: BatchPass, step: SolverStep) -> None:
    """Set dx[i, b] = sum_o dout[o, b] w[o, i], and submit dw[o, i] = sum_b dout[o, b] x[i, b].

    The vectors of both products run along the inputs, which are usually many more than the samples. So they work on
    the transposes x_t and dx_t, which are [batch, inputs].
    """
    inputs = layer.input_size
    outputs = layer.output_size
    weights = weights_of(layer, batch)
    dout = region(batch, layer.output_gradient)
    padded_inputs = padded(inputs, dout)

    # The input's gradient comes first, since it reads the weights that the solver is about to move.
    if layer.needs_input_gradient:
        dx_t = ResultMatrix(batch.scratch, padded_inputs, accumulates=False, bias=batch.zeros)
        dout_t = StridedMatrix(dout, batch.arange, 1, column_step=batch.pitch)
        matmul(dx_t, dout_t, RowMatrix(weights, batch.arange, inputs), batch.size, padded_inputs, outputs)
        transpose(region(batch, layer.input_gradient), batch.pitch, batch.scratch, padded_inputs, batch.size, inputs)

    bias_backward(layer, batch, step, outputs, batch.pitch, batch.size)
    if not layer.trains_weight:
        return
    x_t = _transposed_input(layer, batch)

    # Plain SGD needs no dw: the product of -rate dout and x_t is added straight to the weights.
    if is_plain_sgd(step):
        scale(dout, outputs * batch.pitch, -step.rate)
        w = ResultMatrix(weights, inputs, accumulates=True, bias=batch.zeros)
        scaled_dout = StridedMatrix(dout, batch.arange, batch.pitch, column_step=1)
        matmul(w, scaled_dout, RowMatrix(x_t, batch.arange, padded_inputs), outputs, inputs, batch.size)
        return

    # Any other solver gets dw in pieces that stay in the first cache.
    for i in range(0, inputs, PIECE_COLUMNS):
        columns = min(inputs - i, PIECE_COLUMNS)
        most_rows = PIECE_VALUES // (_WHOLE_TILES * columns) * _WHOLE_TILES
        x_t_columns = RowMatrix(at(x_t, i), batch.arange, padded_inputs)
        dw = ResultMatrix(batch.gradient_piece, columns, accumulates=False, bias=batch.zeros)
        for o in range(0, outputs, most_rows):
            rows = min(outputs - o, most_rows)
            dout_rows = StridedMatrix(at(dout, o * batch.pitch), batch.arange, batch.pitch, column_step=1)
            matmul(dw, dout_rows, x_t_columns, rows, columns, batch.size)
            submit_gradient_rows(step, layer.weight + o * inputs + i, inputs, batch.gradient_piece, rows, columns)


@inlined
def _transposed_input(layer: Any, batch: BatchPass) -> Pointer:
    """Return x as [batch, inputs], in rows of whole vectors. The first layer's was gathered in that form."""
    if layer.is_first:
        return batch.samples
    x = region(batch, layer.input)
    transpose(batch.scratch, padded(layer.input_size, x), x, batch.pitch, layer.input_size, batch.size)
    return batch.scratch
