"""The losses. Each returns its mean over the B samples of the batch, and writes that mean's gradient to dout."""

from typing import Any

from mpifed.engine.compiled.kernels.arrays import total
from mpifed.engine.compiled.kernels.batch_pass import BatchPass
from mpifed.engine.compiled.kernels.elementary import log
from mpifed.engine.compiled.kernels.layers.softmax import shifted_exponentials
from mpifed.engine.compiled.kernels.vectors import Pointer, at, fma, kernel, lanes, load, splat, store, where


@kernel
def cross_entropy(dout: Pointer, out: Pointer, labels: Pointer, classes: int, batch: BatchPass) -> Any:
    """Return the mean of loss[b] = log sum_c exp(out[c, b]) - out[labels[b], b], where out is [classes, batch].

    dout[c, b] = (softmax(out)[c, b] - [c = labels[b]]) / B
    """
    pitch = batch.pitch
    losses = batch.scratch
    weight = 1 / batch.size
    for b in range(0, pitch, lanes(out)):
        largest, sum_exp = shifted_exponentials(dout, out, classes, pitch, b)
        weight_over_sum = weight / sum_exp
        label = load(labels, b, pitch)
        label_logit = splat(out, 0.0)
        for c in range(classes):
            is_label = label == c
            label_logit = where(is_label, load(at(out, c * pitch), b, pitch), label_logit)
            dout_c = at(dout, c * pitch)
            exponential = load(dout_c, b, pitch)
            label_term = where(is_label, splat(out, -weight), 0.0)
            store(dout_c, b, pitch, fma(exponential, weight_over_sum, label_term))
        store(losses, b, pitch, log(sum_exp) - (label_logit - largest))
    return total(losses, batch.size) * weight


@kernel
def squared_error(dout: Pointer, out: Pointer, targets: Pointer, outputs: int, factor: float, batch: BatchPass) -> Any:
    """Return the mean of loss[b] = factor sum_o (out[o, b] - targets[o, b])^2, where both are [outputs, batch].

    dout[o, b] = 2 factor (out[o, b] - targets[o, b]) / B
    """
    pitch = batch.pitch
    losses = batch.scratch
    weight = factor / batch.size
    for b in range(0, pitch, lanes(out)):
        sum_of_squares = splat(out, 0.0)
        for o in range(outputs):
            error = load(at(out, o * pitch), b, pitch) - load(at(targets, o * pitch), b, pitch)
            sum_of_squares = fma(error, error, sum_of_squares)
            store(at(dout, o * pitch), b, pitch, error * (2 * weight))
        store(losses, b, pitch, sum_of_squares)
    return total(losses, batch.size) * weight
