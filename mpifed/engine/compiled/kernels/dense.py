"""A dense layer, whose weights are [outputs, inputs]."""

from typing import Any

from mpifed.engine.compiled.kernels.arrays import padded, total, transpose
from mpifed.engine.compiled.kernels.passes import Pass, region
from mpifed.engine.compiled.kernels.product import Left, Result, Right, multiply
from mpifed.engine.compiled.kernels.solver import Step, hand_over
from mpifed.engine.compiled.kernels.vectors import Pointer, at, inlined, kernel
from mpifed.engine.compiled.program import PIECE_COLUMNS, PIECE_VALUES


@inlined
def forward(layer: Any, run: Pass) -> None:
    weights = Left(at(run.parameters, layer.weight), run.counting, layer.inputs, 1)
    outputs = Result(region(run, layer.target), run.pitch, False, bias_of(layer, run))
    inputs = Right(region(run, layer.source), run.counting, run.pitch)
    multiply(outputs, weights, inputs, layer.outputs, run.pitch, layer.inputs)


@kernel
def backward(layer: Any, run: Pass, step: Step) -> None:
    """Both products run along the inputs, which are usually many more than the samples. So the batch comes first."""
    inputs, outputs, gradient = layer.inputs, layer.outputs, region(run, layer.target_gradient)
    row = padded(inputs, gradient)
    if layer.passes_back:
        weights = Right(at(run.parameters, layer.weight), run.counting, inputs)
        by_sample = Left(gradient, run.counting, 1, run.pitch)
        multiply(Result(run.scratch, row, False, run.zeros), by_sample, weights, run.size, row, outputs)
        transpose(region(run, layer.source_gradient), run.pitch, run.scratch, row, run.size, inputs)
    samples = run.samples
    if not layer.takes_samples:
        samples = run.scratch
        transpose(samples, row, region(run, layer.source), run.pitch, inputs, run.size)

    for column in range(0, inputs, PIECE_COLUMNS):
        columns = min(inputs - column, PIECE_COLUMNS)
        height = max(PIECE_VALUES // (12 * columns) * 12, 4)
        for top in range(0, outputs, height):
            rows = min(outputs - top, height)
            piece = Result(run.piece, columns, False, run.zeros)
            by_output = Left(at(gradient, top * run.pitch), run.counting, run.pitch, 1)
            multiply(piece, by_output, Right(at(samples, column), run.counting, row), rows, columns, run.size)
            adjacent = rows if columns == inputs else 1
            for i in range(0, rows, adjacent):
                offset = layer.weight + (top + i) * inputs + column
                hand_over(step, offset, at(run.piece, i * columns), adjacent * columns)
    bias_backward(layer, run, step, outputs, run.pitch, run.size)


@inlined
def bias_of(layer: Any, run: Pass) -> Pointer:
    return at(run.parameters, layer.bias) if layer.bias >= 0 else run.zeros


@kernel
def bias_backward(layer: Any, run: Pass, step: Step, rows: int, pitch: int, size: int) -> None:
    if layer.bias >= 0:
        for row in range(rows):
            run.piece[row] = total(at(region(run, layer.target_gradient), row * pitch), size)
        hand_over(step, layer.bias, run.piece, rows)
