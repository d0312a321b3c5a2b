"""A layer whose each output is a sum of some inputs over a divisor: an average pool, a mean, a slice or a padding.

Its table has, for each output in turn: the number of its terms, its divisor, and the places of those terms in x.
"""

from typing import Any

from mpifed.engine.compiled.kernels.arrays import fill
from mpifed.engine.compiled.kernels.batch_pass import BatchPass, region
from mpifed.engine.compiled.kernels.solver import SolverStep
from mpifed.engine.compiled.kernels.vectors import at, lanes, load, splat, store


def forward(layer: Any, batch: BatchPass) -> None:
    size = batch.size
    x = region(batch, layer.input)
    entry = at(batch.tables, layer.table)
    for o in range(layer.output_size):
        out = at(region(batch, layer.output), o * size)
        terms = entry[0]
        for b in range(0, size, lanes(x)):
            total = splat(x, 0.0)
            for term in range(terms):
                total += load(at(x, entry[2 + term] * size), b, size)
            store(out, b, size, total / entry[1])
        entry = at(entry, 2 + terms)


def backward(layer: Any, batch: BatchPass, step: SolverStep) -> None:
    size = batch.size
    dx = region(batch, layer.input_gradient)
    entry = at(batch.tables, layer.table)
    fill(dx, layer.input_size * size, 0.0)
    for o in range(layer.output_size):
        dout = at(region(batch, layer.output_gradient), o * size)
        terms = entry[0]
        for b in range(0, size, lanes(dx)):
            share = load(dout, b, size) / entry[1]
            for term in range(terms):
                place = at(dx, entry[2 + term] * size)
                store(place, b, size, load(place, b, size) + share)
        entry = at(entry, 2 + terms)
