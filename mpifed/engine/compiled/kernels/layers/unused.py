"""Parameters that no layer uses. Their gradient is 0, but the solver may still move them."""

from typing import Any

from mpifed.engine.compiled.kernels.batch_pass import BatchPass
from mpifed.engine.compiled.kernels.solver import SolverStep, submit_gradient
from mpifed.engine.compiled.program import PIECE_VALUES


def forward(layer: Any, batch: BatchPass) -> None:
    """Do nothing, since out is x itself."""


def backward(layer: Any, batch: BatchPass, step: SolverStep) -> None:
    for done in range(0, layer.weight_size, PIECE_VALUES):
        submit_gradient(step, layer.weight + done, batch.zeros, min(layer.weight_size - done, PIECE_VALUES))
