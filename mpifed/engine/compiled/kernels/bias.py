"""The bias of a dense layer or a convolution, which is one number for each row of the output."""

from typing import Any

from mpifed.engine.compiled.kernels.arrays import total
from mpifed.engine.compiled.kernels.batch_pass import BatchPass, region
from mpifed.engine.compiled.kernels.solver import SolverStep, submit_gradient
from mpifed.engine.compiled.kernels.vectors import Pointer, at, inlined, kernel


@inlined
def bias_of(layer: Any, batch: BatchPass) -> Pointer:
    """Return the layer's bias, or zeros if it has none."""
    if layer.bias < 0:
        return batch.zeros
    return at(batch.parameters if layer.trains_bias else batch.constants, layer.bias)


@kernel
def bias_backward(layer: Any, batch: BatchPass, step: SolverStep, rows: int, pitch: int, columns: int) -> None:
    """Submit dbias[o] = sum_j dout[o, j], where dout is [rows, columns]."""
    if layer.trains_bias:
        dout = region(batch, layer.output_gradient)
        dbias = batch.gradient_piece
        for o in range(rows):
            dbias[o] = total(at(dout, o * pitch), columns)
        submit_gradient(step, layer.bias, dbias, rows)
