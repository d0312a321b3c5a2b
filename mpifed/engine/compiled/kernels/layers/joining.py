"""Where a graph forks and joins. A layer that joins has a second input, its base, whose gradient is dout itself.

| Layer  | out                                  | dx                                     |
| Branch | x, for one of several readers of it  | dx + dout, as later readers have set dx |
| Add    | base + x, which `then_relu` rectifies | dout                                   |
| Place  | base, with x as a part of each row   | that part of dout                      |

A concatenation places each of its parts in turn. x is then [channels, columns, batch], and out is
[channels, out_columns, batch], whose part starts at `first_column`.
"""

import math
from typing import Any

from mpifed.engine.compiled.kernels.arrays import add, copy
from mpifed.engine.compiled.kernels.batch_pass import BatchPass, region
from mpifed.engine.compiled.kernels.solver import SolverStep
from mpifed.engine.compiled.kernels.vectors import Pointer, at, inlined, lanes, load, store, where
from mpifed.engine.compiled.program import LayerKind


def forward(layer: Any, batch: BatchPass) -> None:
    x = region(batch, layer.input)
    out = region(batch, layer.output)
    if layer.kind == LayerKind.ADD:
        base = region(batch, layer.base)
        size = layer.input_size * batch.size
        least = 0.0 if layer.then_relu else -math.inf
        for i in range(0, size, lanes(x)):
            value = load(base, i, size) + load(x, i, size)
            store(out, i, size, where(value < least, least, value))
    elif layer.kind == LayerKind.PLACE:
        part = layer.columns * batch.size
        for c in range(layer.channels):
            copy(_part_of(out, layer, batch, c), at(x, c * part), part)


def backward(layer: Any, batch: BatchPass, step: SolverStep) -> None:
    dx = region(batch, layer.input_gradient)
    dout = region(batch, layer.output_gradient)
    size = layer.input_size * batch.size
    if layer.kind == LayerKind.BRANCH:
        add(dx, dx, dout, size)
    elif layer.kind == LayerKind.ADD:
        out = region(batch, layer.output)
        for i in range(0, size, lanes(dx)):
            gradient = load(dout, i, size)
            if layer.then_relu:
                gradient = where(load(out, i, size) <= 0.0, 0.0, gradient)
                store(dout, i, size, gradient)
            if layer.needs_input_gradient:
                store(dx, i, size, gradient)
    elif layer.needs_input_gradient:
        part = layer.columns * batch.size
        for c in range(layer.channels):
            copy(at(dx, c * part), _part_of(dout, layer, batch, c), part)


@inlined
def _part_of(whole: Pointer, layer: Any, batch: BatchPass, channel: int) -> Pointer:
    return at(whole, (channel * layer.out_columns + layer.first_column) * batch.size)
