"""Max-pooling. x is [channels, rows, columns, batch], and out is [channels, out_rows, out_columns, batch].

As in torch, the first value of a window wins a tie, and NaN always wins.
"""

import math
from typing import Any

from mpifed.engine.compiled.kernels.arrays import fill
from mpifed.engine.compiled.kernels.batch_pass import BatchPass, region
from mpifed.engine.compiled.kernels.solver import SolverStep
from mpifed.engine.compiled.kernels.vectors import at, inlined, lanes, load, splat, store, where


def forward(layer: Any, batch: BatchPass) -> None:
    """Set out[c, i, j, b] to the largest x[c, row, column, b] in window (i, j), and save its place in that window."""
    size = batch.size
    columns = layer.columns
    out = region(batch, layer.output)
    winners = region(batch, layer.saved)
    for c in range(layer.channels):
        x = at(region(batch, layer.input), c * layer.rows * columns * size)
        for i in range(layer.out_rows):
            top, bottom = _window(i, layer.row_stride, layer.row_padding, layer.kernel_rows, layer.rows)
            for j in range(layer.out_columns):
                left, right = _window(j, layer.column_stride, layer.column_padding, layer.kernel_columns, columns)
                for b in range(0, size, lanes(out)):
                    largest = splat(out, -math.inf)
                    winner = splat(out, 0.0)
                    place = splat(out, 0.0)
                    for row in range(top, bottom):
                        for column in range(left, right):
                            value = load(at(x, (row * columns + column) * size), b, size)
                            wins = (largest < value) | (value != value)
                            largest = where(wins, value, largest)
                            winner = where(wins, place, winner)
                            place += 1.0
                    store(out, b, size, largest)
                    store(winners, b, size, winner)
                out = at(out, size)
                winners = at(winners, size)


def backward(layer: Any, batch: BatchPass, step: SolverStep) -> None:
    """Set dx[c, row, column, b] to the sum of dout[c, i, j, b] over the windows (i, j) that it won."""
    size = batch.size
    columns = layer.columns
    dout = region(batch, layer.output_gradient)
    winners = region(batch, layer.saved)
    for c in range(layer.channels):
        dx = at(region(batch, layer.input_gradient), c * layer.rows * columns * size)
        fill(dx, layer.rows * columns * size, 0.0)
        for i in range(layer.out_rows):
            top, bottom = _window(i, layer.row_stride, layer.row_padding, layer.kernel_rows, layer.rows)
            for j in range(layer.out_columns):
                left, right = _window(j, layer.column_stride, layer.column_padding, layer.kernel_columns, columns)
                for b in range(0, size, lanes(dx)):
                    gradient = load(dout, b, size)
                    winner = load(winners, b, size)
                    place = splat(dx, 0.0)
                    for row in range(top, bottom):
                        for column in range(left, right):
                            pixel = at(dx, (row * columns + column) * size)
                            store(pixel, b, size, load(pixel, b, size) + where(winner == place, gradient, 0.0))
                            place += 1.0
                dout = at(dout, size)
                winners = at(winners, size)


@inlined
def _window(number: int, stride: int, padding: int, length: int, limit: int) -> tuple[int, int]:
    """Return the start and the end of a window along one axis, without what lies in the padding."""
    start = number * stride - padding
    return max(start, 0), min(start + length, limit)
