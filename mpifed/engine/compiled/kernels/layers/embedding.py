"""An embedding.

The tokens x are [positions, batch], w is [tokens, columns], and out is [positions, columns, batch].
"""

from typing import Any

from mpifed.engine.compiled.kernels.arrays import fill
from mpifed.engine.compiled.kernels.batch_pass import BatchPass, region, weights_of
from mpifed.engine.compiled.kernels.solver import SolverStep, submit_gradient
from mpifed.engine.compiled.kernels.vectors import at


def forward(layer: Any, batch: BatchPass) -> None:
    """Set out[t, :, b] = w[x[t, b]]."""
    size = batch.size
    x = region(batch, layer.input)
    for t in range(layer.input_size):
        out = at(region(batch, layer.output), t * layer.columns * size)
        for b in range(size):
            vector = at(weights_of(layer, batch), int(x[t * size + b]) * layer.columns)
            for j in range(layer.columns):
                out[j * size + b] = vector[j]


def backward(layer: Any, batch: BatchPass, step: SolverStep) -> None:
    """Submit dw[token], the sum of dout wherever x has that token. That of the padding token is 0."""
    size = batch.size
    x = region(batch, layer.input)
    dw = batch.gradient_piece
    fill(dw, layer.weight_size, 0.0)
    for t in range(layer.input_size):
        dout = at(region(batch, layer.output_gradient), t * layer.columns * size)
        for b in range(size):
            token = int(x[t * size + b])
            if token != layer.padding_token:
                for j in range(layer.columns):
                    dw[token * layer.columns + j] += dout[j * size + b]
    submit_gradient(step, layer.weight, dw, layer.weight_size)
