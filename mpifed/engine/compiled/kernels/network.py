"""A whole network: its layers one after another, the loss, and the layers in reverse.

A layer's record has the addresses of its two functions. So only the layers that a network has are ever compiled.
"""

from typing import Any

from numba import types

from mpifed.engine.compiled.kernels import losses
from mpifed.engine.compiled.kernels.batch_pass import BatchPass, region
from mpifed.engine.compiled.kernels.solver import SolverStep
from mpifed.engine.compiled.kernels.vectors import emit_call, inlined, intrinsic
from mpifed.engine.compiled.program import Program


@inlined
def forward(program: Program, batch: BatchPass) -> None:
    """Compute each layer's output, from the inputs that `gather_inputs` left in the workspace."""
    for number in range(len(program.layers)):
        layer = program.layers[number]
        _call(layer.forward, (layer, batch))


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
    """Pass the gradient back as far as there are parameters. Each layer submits its own part to the solver."""
    for number in range(len(program.layers) - 1, -1, -1):
        layer = program.layers[number]
        if layer.needs_output_gradient:
            _call(layer.backward, (layer, batch, step))


@intrinsic
def _call(typing: Any, address: Any, arguments: Any) -> Any:
    """Call the function at that address."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        unpacked = [builder.extract_value(values[1], index) for index in range(len(arguments))]
        emit_call(context, builder, values[0], tuple(arguments), unpacked)

    return types.void(address, arguments), emit
