"""Log-softmax over the classes. x and out are [classes, batch]."""

import math
from typing import Any

from mpifed.engine.compiled.kernels.batch_pass import BatchPass, region
from mpifed.engine.compiled.kernels.elementary import exp, log
from mpifed.engine.compiled.kernels.solver import SolverStep
from mpifed.engine.compiled.kernels.vectors import (
    Pointer,
    Vector,
    at,
    inlined,
    lanes,
    load,
    splat,
    store,
    where,
)


def forward(layer: Any, batch: BatchPass) -> None:
    """Set out[c, b] = x[c, b] - log sum_k exp(x[k, b])."""
    x = region(batch, layer.input)
    out = region(batch, layer.output)
    classes = layer.input_size
    pitch = batch.pitch
    for b in range(0, pitch, lanes(x)):
        largest, sum_exp = shifted_exponentials(out, x, classes, pitch, b)
        log_sum_exp = log(sum_exp)
        for c in range(classes):
            value = load(at(x, c * pitch), b, pitch)
            store(at(out, c * pitch), b, pitch, value - largest - log_sum_exp)


def backward(layer: Any, batch: BatchPass, step: SolverStep) -> None:
    """Set dx[c, b] = dout[c, b] - exp(out[c, b]) sum_k dout[k, b], in the place of dout."""
    out = region(batch, layer.output)
    dout = region(batch, layer.output_gradient)
    classes = layer.input_size
    pitch = batch.pitch
    for b in range(0, pitch, lanes(dout)):
        sum_dout = splat(dout, 0.0)
        for c in range(classes):
            sum_dout += load(at(dout, c * pitch), b, pitch)
        for c in range(classes):
            dout_c = at(dout, c * pitch)
            probability = exp(load(at(out, c * pitch), b, pitch))
            store(dout_c, b, pitch, load(dout_c, b, pitch) - probability * sum_dout)


@inlined
def shifted_exponentials(out: Pointer, x: Pointer, classes: int, pitch: int, b: int) -> tuple[Vector, Vector]:
    """Set out[c, b] = exp(x[c, b] - max_k x[k, b]) for one vector of samples, and return that max and sum_c out[c, b].

    The shift keeps exp from overflowing.
    """
    largest = splat(x, -math.inf)
    for c in range(classes):
        value = load(at(x, c * pitch), b, pitch)
        largest = where(largest < value, value, largest)
    sum_exp = splat(x, 0.0)
    for c in range(classes):
        exponential = exp(load(at(x, c * pitch), b, pitch) - largest)
        store(at(out, c * pitch), b, pitch, exponential)
        sum_exp += exponential
    return largest, sum_exp
