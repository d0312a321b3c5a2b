"""The layers, one after another."""

from typing import Any

from mpifed.engine.compiled.kernels import convolution, dense, losses, pointwise, pooling
from mpifed.engine.compiled.kernels.passes import BatchPass, region
from mpifed.engine.compiled.kernels.solver import SolverStep, hand_over
from mpifed.engine.compiled.kernels.vectors import inlined
from mpifed.engine.compiled.program import PIECE_VALUES, LayerKind, Program


@inlined
def forward(program: Program, run: BatchPass) -> None:
    for number in range(len(program.layers)):
        layer = program.layers[number]
        if layer.kind == LayerKind.DENSE:
            dense.forward(layer, run)
        elif layer.kind == LayerKind.CONVOLUTION:
            convolution.forward(layer, run)
        elif layer.kind == LayerKind.SPREAD:
            convolution.spread(layer, run, False)
        elif layer.kind == LayerKind.POOL:
            pooling.forward(layer, run)
        elif layer.kind == LayerKind.LOG_SOFTMAX:
            losses.log_softmax_forward(layer, run)
        elif layer.kind != LayerKind.UNUSED:
            pointwise.forward(layer, run)


@inlined
def loss(program: Program, run: BatchPass) -> Any:
    last = program.layers[len(program.layers) - 1]
    gradient, outputs, targets = (
        region(run, last.target_gradient),
        region(run, last.target),
        region(run, program.targets),
    )
    if program.error_factor:
        return losses.squared_error(gradient, outputs, targets, program.outputs, program.error_factor, run)
    return losses.cross_entropy(gradient, outputs, targets, program.outputs, run)


@inlined
def backward(program: Program, run: BatchPass, step: SolverStep) -> None:
    for number in range(len(program.layers) - 1, program.first_trained - 1, -1):
        layer = program.layers[number]
        if layer.kind == LayerKind.DENSE:
            dense.backward(layer, run, step)
        elif layer.kind == LayerKind.CONVOLUTION:
            convolution.backward(layer, run, step)
        elif layer.kind == LayerKind.SPREAD:
            convolution.spread(layer, run, True)
        elif layer.kind == LayerKind.POOL:
            pooling.backward(layer, run)
        elif layer.kind == LayerKind.LOG_SOFTMAX:
            losses.log_softmax_backward(layer, run)
        elif layer.kind == LayerKind.OFFSET:
            dense.bias_backward(layer, run, step, layer.outputs, run.pitch, run.size)
        elif layer.kind == LayerKind.UNUSED:
            for done in range(0, layer.weights, PIECE_VALUES):
                hand_over(step, layer.weight + done, run.zeros, min(layer.weights - done, PIECE_VALUES))
        else:
            pointwise.backward(layer, run)
