"""A dense layer, whose weights are [outputs, inputs]."""

from typing import Any

from mpifed.engine.compiled.kernels.arrays import padded, scale, total, transpose
from mpifed.engine.compiled.kernels.dots import dots
from mpifed.engine.compiled.kernels.passes import BatchPass, region
from mpifed.engine.compiled.kernels.product import ResultMatrix, RowMatrix, StridedMatrix, multiply
from mpifed.engine.compiled.kernels.solver import SolverStep, hand_over, hand_over_rows, is_plain
from mpifed.engine.compiled.kernels.vectors import Pointer, at, inlined, kernel
from mpifed.engine.compiled.program import PIECE_COLUMNS, PIECE_VALUES, LayerKind

_LONG_ROW = 192


@inlined
def forward(layer: Any, run: BatchPass) -> None:
    weights, inputs = at(run.parameters, layer.weight), layer.inputs
    outputs = ResultMatrix(region(run, layer.target), run.pitch, False, bias_of(layer, run))
    if takes_dots(layer, run):
        samples = RowMatrix(_batch_first(layer, run), run.counting, padded(inputs, weights))
        dots(outputs, RowMatrix(weights, run.counting, inputs), samples, layer.outputs, run.size, inputs)
    else:
        features = RowMatrix(region(run, layer.source), run.counting, run.pitch)
        multiply(outputs, StridedMatrix(weights, run.counting, inputs, 1), features, layer.outputs, run.pitch, inputs)


@inlined
def takes_dots(layer: Any, run: BatchPass) -> Any:
    """If its rows are long, and the batch would leave some of the widest vectors' lanes idle."""
    return layer.kind == LayerKind.DENSE and layer.inputs >= _LONG_ROW and (layer.takes_samples or run.size % 16 > 0)


@kernel
def backward(layer: Any, run: BatchPass, step: SolverStep) -> None:
    """Both products run along the inputs, which are usually many more than the samples. So the batch comes first."""
    inputs, outputs, gradient = layer.inputs, layer.outputs, region(run, layer.target_gradient)
    row = padded(inputs, gradient)
    if layer.passes_back:
        weights = RowMatrix(at(run.parameters, layer.weight), run.counting, inputs)
        by_sample = StridedMatrix(gradient, run.counting, 1, run.pitch)
        multiply(ResultMatrix(run.scratch, row, False, run.zeros), by_sample, weights, run.size, row, outputs)
        transpose(region(run, layer.source_gradient), run.pitch, run.scratch, row, run.size, inputs)

    samples = _batch_first(layer, run)
    bias_backward(layer, run, step, outputs, run.pitch, run.size)
    if is_plain(step):  # then the product can be added straight to the weights
        scale(gradient, outputs * run.pitch, -step.rate)
        moved = ResultMatrix(at(run.parameters, layer.weight), inputs, True, run.zeros)
        by_output = StridedMatrix(gradient, run.counting, run.pitch, 1)
        multiply(moved, by_output, RowMatrix(samples, run.counting, row), outputs, inputs, run.size)
        return
    for column in range(0, inputs, PIECE_COLUMNS):
        columns = min(inputs - column, PIECE_COLUMNS)
        height = PIECE_VALUES // (12 * columns) * 12
        for top in range(0, outputs, height):
            rows = min(outputs - top, height)
            piece = ResultMatrix(run.piece, columns, False, run.zeros)
            by_output = StridedMatrix(at(gradient, top * run.pitch), run.counting, run.pitch, 1)
            multiply(piece, by_output, RowMatrix(at(samples, column), run.counting, row), rows, columns, run.size)
            hand_over_rows(step, layer.weight + top * inputs + column, inputs, run.piece, rows, columns)


@inlined
def _batch_first(layer: Any, run: BatchPass) -> Pointer:
    if layer.takes_samples:
        return run.samples
    source = region(run, layer.source)
    transpose(run.scratch, padded(layer.inputs, source), source, run.pitch, layer.inputs, run.size)
    return run.scratch


@inlined
def bias_of(layer: Any, run: BatchPass) -> Pointer:
    return at(run.parameters, layer.bias) if layer.bias >= 0 else run.zeros


@kernel
def bias_backward(layer: Any, run: BatchPass, step: SolverStep, rows: int, pitch: int, size: int) -> None:
    if layer.bias >= 0:
        for row in range(rows):
            run.piece[row] = total(at(region(run, layer.target_gradient), row * pitch), size)
        hand_over(step, layer.bias, run.piece, rows)
