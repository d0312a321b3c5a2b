"""A whole network: its layers one after another, the loss, and the layers in reverse."""

from typing import Any

from mpifed.engine.compiled.kernels import convolution, dense, losses, pointwise, pooling, softmax
from mpifed.engine.compiled.kernels.batch_pass import BatchPass, region
from mpifed.engine.compiled.kernels.bias import bias_backward
from mpifed.engine.compiled.kernels.solver import SolverStep, submit_gradient
from mpifed.engine.compiled.kernels.spreading import spread
from mpifed.engine.compiled.kernels.vectors import inlined
from mpifed.engine.compiled.program import PIECE_VALUES, LayerKind, Program


@inlined
def forward(program: Program, batch: BatchPass) -> None:
    """Compute each layer's output, from the inputs that `gather_inputs` left in the workspace."""
    for number in range(len(program.layers)):
        layer = program.layers[number]
        if layer.kind == LayerKind.DENSE:
            dense.forward(layer, batch)
        elif layer.kind == LayerKind.CONVOLUTION:
            convolution.forward(layer, batch)
        elif layer.kind == LayerKind.SPREAD:
            spread(layer, batch, is_backward=False)
        elif layer.kind == LayerKind.POOL:
            pooling.forward(layer, batch)
        elif layer.kind == LayerKind.LOG_SOFTMAX:
            softmax.forward(layer, batch)
        elif layer.kind != LayerKind.UNUSED:
            pointwise.forward(layer, batch)


@inlined
def loss(program: Program, batch: BatchPass) -> Any:
    """Return the batch's mean loss, and set the last layer's dout."""
    last = program.layers[len(program.layers) - 1]
    out = region(batch, last.output)
    dout = region(batch, last.output_gradient)
    targets = region(batch, program.targets_region)
    if program.error_factor:
        return losses.squared_error(dout, out, targets, program.output_size, program.error_factor, batch)
    return losses.cross_entropy(dout, out, targets, program.output_size, batch)


@inlined
def backward(program: Program, batch: BatchPass, step: SolverStep) -> None:
    """Pass the gradient back to the first layer with parameters. Each layer submits its own part to the solver."""
    for number in range(len(program.layers) - 1, program.first_trained - 1, -1):
        layer = program.layers[number]
        if layer.kind == LayerKind.DENSE:
            dense.backward(layer, batch, step)
        elif layer.kind == LayerKind.CONVOLUTION:
            convolution.backward(layer, batch, step)
        elif layer.kind == LayerKind.SPREAD:
            spread(layer, batch, is_backward=True)
        elif layer.kind == LayerKind.POOL:
            pooling.backward(layer, batch)
        elif layer.kind == LayerKind.LOG_SOFTMAX:
            softmax.backward(layer, batch)
        elif layer.kind == LayerKind.OFFSET:
            bias_backward(layer, batch, step, layer.output_size, batch.pitch, batch.size)
        elif layer.kind == LayerKind.UNUSED:
            for done in range(0, layer.weight_size, PIECE_VALUES):
                submit_gradient(step, layer.weight + done, batch.zeros, min(layer.weight_size - done, PIECE_VALUES))
        else:
            pointwise.backward(layer, batch)
