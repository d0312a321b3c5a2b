"""Max-pooling. As in torch, the first of a window wins a tie, and NaN always wins."""

import math
from typing import Any

from mpifed.engine.compiled.kernels.arrays import fill
from mpifed.engine.compiled.kernels.passes import BatchPass, region
from mpifed.engine.compiled.kernels.vectors import at, inlined, kernel, lanes, load, splat, store, where


@kernel
def forward(layer: Any, run: BatchPass) -> None:
    """Notes each winner's place in its window."""
    size, columns, out, winners = run.size, layer.columns, region(run, layer.target), region(run, layer.notes)
    for channel in range(layer.channels):
        plane = at(region(run, layer.source), channel * layer.rows * columns * size)
        for out_row in range(layer.out_rows):
            top, bottom = _span(out_row, layer.row_stride, layer.row_padding, layer.kernel_rows, layer.rows)
            for out_column in range(layer.out_columns):
                left, right = _span(
                    out_column, layer.column_stride, layer.column_padding, layer.kernel_columns, columns
                )
                for i in range(0, size, lanes(out)):
                    best, winner, place = splat(out, -math.inf), splat(out, 0.0), splat(out, 0.0)
                    for row in range(top, bottom):
                        for column in range(left, right):
                            x = load(at(plane, (row * columns + column) * size), i, size)
                            wins = (best < x) | (x != x)
                            best, winner, place = where(wins, x, best), where(wins, place, winner), place + 1.0
                    store(out, i, size, best)
                    store(winners, i, size, winner)
                out, winners = at(out, size), at(winners, size)


@kernel
def backward(layer: Any, run: BatchPass) -> None:
    size, columns, winners = run.size, layer.columns, region(run, layer.notes)
    gradient = region(run, layer.target_gradient)
    for channel in range(layer.channels):
        plane = at(region(run, layer.source_gradient), channel * layer.rows * columns * size)
        fill(plane, layer.rows * columns * size, 0.0)
        for out_row in range(layer.out_rows):
            top, bottom = _span(out_row, layer.row_stride, layer.row_padding, layer.kernel_rows, layer.rows)
            for out_column in range(layer.out_columns):
                left, right = _span(
                    out_column, layer.column_stride, layer.column_padding, layer.kernel_columns, columns
                )
                for i in range(0, size, lanes(plane)):
                    g, winner, place = load(gradient, i, size), load(winners, i, size), splat(plane, 0.0)
                    for row in range(top, bottom):
                        for column in range(left, right):
                            before = at(plane, (row * columns + column) * size)
                            store(before, i, size, load(before, i, size) + where(winner == place, g, 0.0))
                            place += 1.0
                gradient, winners = at(gradient, size), at(winners, size)


@inlined
def _span(number: int, stride: int, padding: int, reach: int, limit: int) -> tuple[int, int]:
    start = number * stride - padding
    return max(start, 0), min(start + reach, limit)
