"""The losses and log-softmax, on [outputs, batch]. A loss returns its mean, and writes that mean's gradient."""

import math
from typing import Any

from mpifed.engine.compiled.kernels.arrays import total
from mpifed.engine.compiled.kernels.functions import exp, log
from mpifed.engine.compiled.kernels.passes import BatchPass, region
from mpifed.engine.compiled.kernels.vectors import (
    Pointer,
    Vector,
    at,
    fma,
    inlined,
    kernel,
    lanes,
    load,
    splat,
    store,
    where,
)


@kernel
def cross_entropy(gradient: Pointer, outputs: Pointer, labels: Pointer, classes: int, run: BatchPass) -> Any:
    pitch, share = run.pitch, 1 / run.size
    for i in range(0, pitch, lanes(outputs)):
        largest, sums = _exponentials(gradient, outputs, classes, pitch, i)
        label, chosen, scale = load(labels, i, pitch), splat(outputs, 0.0), share / sums
        for row in range(classes):
            g, is_label = at(gradient, row * pitch), label == row
            chosen = where(is_label, load(at(outputs, row * pitch), i, pitch), chosen)
            store(g, i, pitch, fma(load(g, i, pitch), scale, where(is_label, splat(outputs, -share), 0.0)))
        store(run.scratch, i, pitch, log(sums) - (chosen - largest))
    return total(run.scratch, run.size) * share


@kernel
def squared_error(
    gradient: Pointer, outputs: Pointer, targets: Pointer, rows: int, factor: float, run: BatchPass
) -> Any:
    pitch, share = run.pitch, factor / run.size
    for i in range(0, pitch, lanes(outputs)):
        sums = splat(outputs, 0.0)
        for start in range(0, rows * pitch, pitch):
            error = load(at(outputs, start), i, pitch) - load(at(targets, start), i, pitch)
            sums = fma(error, error, sums)
            store(at(gradient, start), i, pitch, error * (2 * share))
        store(run.scratch, i, pitch, sums)
    return total(run.scratch, run.size) * share


@kernel
def log_softmax_forward(layer: Any, run: BatchPass) -> None:
    x, out, pitch = region(run, layer.source), region(run, layer.target), run.pitch
    for i in range(0, pitch, lanes(x)):
        largest, sums = _exponentials(out, x, layer.inputs, pitch, i)
        logarithm = log(sums)
        for start in range(0, layer.inputs * pitch, pitch):
            store(at(out, start), i, pitch, load(at(x, start), i, pitch) - largest - logarithm)


@kernel
def log_softmax_backward(layer: Any, run: BatchPass) -> None:
    out, g, pitch = region(run, layer.target), region(run, layer.target_gradient), run.pitch
    for i in range(0, pitch, lanes(g)):
        sums = splat(g, 0.0)
        for start in range(0, layer.inputs * pitch, pitch):
            sums += load(at(g, start), i, pitch)
        for start in range(0, layer.inputs * pitch, pitch):
            store(at(g, start), i, pitch, load(at(g, start), i, pitch) - exp(load(at(out, start), i, pitch)) * sums)


@inlined
def _exponentials(target: Pointer, x: Pointer, rows: int, pitch: int, i: int) -> tuple[Vector, Vector]:
    """Writes exp(x - largest) for one vector of samples, and returns the largest and the sums."""
    largest, sums = splat(x, -math.inf), splat(x, 0.0)
    for row in range(rows):
        value = load(at(x, row * pitch), i, pitch)
        largest = where(largest < value, value, largest)
    for row in range(rows):
        value = exp(load(at(x, row * pitch), i, pitch) - largest)
        store(at(target, row * pitch), i, pitch, value)
        sums += value
    return largest, sums
