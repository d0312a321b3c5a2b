"""Activations, dropout and the quadratics' offset. Their gradients are changed in place."""

from typing import Any

from mpifed.engine.compiled.kernels.arrays import copy, transpose
from mpifed.engine.compiled.kernels.functions import tanh
from mpifed.engine.compiled.kernels.passes import BatchPass, region
from mpifed.engine.compiled.kernels.vectors import at, kernel, lanes, load, store, where
from mpifed.engine.compiled.program import LayerKind


@kernel
def forward(layer: Any, run: BatchPass) -> None:
    x, out, notes = region(run, layer.source), region(run, layer.target), region(run, layer.notes)
    size, side, factor = layer.inputs * run.pitch, lanes(x), layer.factor
    if layer.kind == LayerKind.RELU:
        for i in range(0, size, side):
            store(out, i, size, where(load(x, i, size) <= 0.0, 0.0, load(x, i, size)))
    elif layer.kind == LayerKind.LEAKY_RELU:
        for i in range(0, size, side):
            store(out, i, size, where(load(x, i, size) <= 0.0, factor * load(x, i, size), load(x, i, size)))
    elif layer.kind == LayerKind.TANH:
        for i in range(0, size, side):
            store(out, i, size, tanh(load(x, i, size)))
    elif layer.kind == LayerKind.OFFSET:
        for row in range(layer.inputs):
            end = (row + 1) * run.pitch
            for i in range(row * run.pitch, end, side):
                store(out, i, end, run.parameters[layer.bias + row] - load(x, i, end))
    elif run.trains:
        transpose(notes, run.pitch, at(run.masks, layer.mask * run.capacity), layer.inputs, run.size, layer.inputs)
        for i in range(0, size, side):
            store(out, i, size, load(x, i, size) * (factor * load(notes, i, size)))
    else:
        copy(out, x, size)


@kernel
def backward(layer: Any, run: BatchPass) -> None:
    x, out, notes = region(run, layer.source), region(run, layer.target), region(run, layer.notes)
    g, size, side, factor = region(run, layer.target_gradient), layer.inputs * run.pitch, lanes(x), layer.factor
    if layer.kind == LayerKind.RELU:
        for i in range(0, size, side):
            store(g, i, size, where(load(out, i, size) <= 0.0, 0.0, load(g, i, size)))
    elif layer.kind == LayerKind.LEAKY_RELU:
        for i in range(0, size, side):
            store(g, i, size, where(load(x, i, size) <= 0.0, factor * load(g, i, size), load(g, i, size)))
    elif layer.kind == LayerKind.TANH:
        for i in range(0, size, side):
            store(g, i, size, load(g, i, size) * (1.0 - load(out, i, size) * load(out, i, size)))
    elif run.trains:
        for i in range(0, size, side):
            store(g, i, size, load(g, i, size) * (factor * load(notes, i, size)))
