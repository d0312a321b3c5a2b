"""The layers that map each value by itself. Their dx takes the place of dout.

| Layer      | out                     | dx                         |
| ReLU       | max(x, 0)               | dout where out > 0, or 0   |
| Leaky ReLU | x, or slope x if x <= 0 | dout, or slope dout        |
| tanh       | tanh(x)                 | dout (1 - out^2)           |
| Clamp      | x within least..most    | dout where x is inside, or 0 |
| Dropout    | x mask / kept           | dout mask / kept           |
| Offset     | bias - x                | none, since it comes first |

The slope, and dropout's 1 / kept, are the layer's `factor`.
"""

from typing import Any

from mpifed.engine.compiled.kernels.arrays import copy, transpose
from mpifed.engine.compiled.kernels.batch_pass import BatchPass, region
from mpifed.engine.compiled.kernels.bias import bias_backward
from mpifed.engine.compiled.kernels.elementary import tanh
from mpifed.engine.compiled.kernels.solver import SolverStep
from mpifed.engine.compiled.kernels.vectors import at, lanes, load, store, where
from mpifed.engine.compiled.program import LayerKind


def forward(layer: Any, batch: BatchPass) -> None:
    x = region(batch, layer.input)
    out = region(batch, layer.output)
    features = layer.input_size
    size = features * batch.pitch
    factor = layer.factor
    least = layer.least
    most = layer.most
    if layer.kind == LayerKind.RELU:
        for i in range(0, size, lanes(x)):
            value = load(x, i, size)
            store(out, i, size, where(value <= 0.0, 0.0, value))
    elif layer.kind == LayerKind.LEAKY_RELU:
        for i in range(0, size, lanes(x)):
            value = load(x, i, size)
            store(out, i, size, where(value <= 0.0, factor * value, value))
    elif layer.kind == LayerKind.TANH:
        for i in range(0, size, lanes(x)):
            store(out, i, size, tanh(load(x, i, size)))
    elif layer.kind == LayerKind.CLAMP:
        for i in range(0, size, lanes(x)):
            value = load(x, i, size)
            store(out, i, size, where(value < least, least, where(most < value, most, value)))
    elif layer.kind == LayerKind.OFFSET:
        for feature in range(features):
            start = feature * batch.pitch
            end = start + batch.pitch
            for i in range(start, end, lanes(x)):
                store(out, i, end, batch.parameters[layer.bias + feature] - load(x, i, end))
    elif batch.is_training:  # Dropout, whose mask torch drew as [batch, features].
        mask = region(batch, layer.saved)
        transpose(mask, batch.pitch, at(batch.masks, layer.mask * batch.capacity), features, batch.size, features)
        for i in range(0, size, lanes(x)):
            store(out, i, size, load(x, i, size) * (factor * load(mask, i, size)))
    else:  # Dropout in evaluation.
        copy(out, x, size)


def backward(layer: Any, batch: BatchPass, step: SolverStep) -> None:
    x = region(batch, layer.input)
    out = region(batch, layer.output)
    dout = region(batch, layer.output_gradient)
    dx = dout
    size = layer.input_size * batch.pitch
    factor = layer.factor
    if layer.kind == LayerKind.RELU:
        for i in range(0, size, lanes(x)):
            store(dx, i, size, where(load(out, i, size) <= 0.0, 0.0, load(dout, i, size)))
    elif layer.kind == LayerKind.LEAKY_RELU:
        for i in range(0, size, lanes(x)):
            gradient = load(dout, i, size)
            store(dx, i, size, where(load(x, i, size) <= 0.0, factor * gradient, gradient))
    elif layer.kind == LayerKind.TANH:
        for i in range(0, size, lanes(x)):
            value = load(out, i, size)
            store(dx, i, size, load(dout, i, size) * (1.0 - value * value))
    elif layer.kind == LayerKind.CLAMP:
        for i in range(0, size, lanes(x)):
            value = load(x, i, size)
            store(dx, i, size, where((value <= layer.least) | (layer.most <= value), 0.0, load(dout, i, size)))
    elif layer.kind == LayerKind.OFFSET:
        bias_backward(layer, batch, step, layer.output_size, batch.pitch, batch.size)
    elif batch.is_training:  # Dropout.
        mask = region(batch, layer.saved)
        for i in range(0, size, lanes(x)):
            store(dx, i, size, load(dout, i, size) * (factor * load(mask, i, size)))
