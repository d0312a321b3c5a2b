"""The local solvers, with the formulas of `mpifed.engine.solvers`.

A layer submits its gradient in small pieces, and the solver moves those parameters while the piece is in the cache.
"""

import math
from typing import Any, NamedTuple

from mpifed.engine.compiled.kernels.arrays import add, copy, dot, scale
from mpifed.engine.compiled.kernels.constants import ADAM_EPSILON
from mpifed.engine.compiled.kernels.vectors import Pointer, Vector, at, fma, inlined, kernel, lanes, load, sqrt, store


class SolverStep(NamedTuple):
    """One step of one client. Each pointer is to a vector of the model's size."""

    solver: Any
    """A record of `program.SOLVER`."""
    rate: float
    m_correction: float
    """AdamW's 1 / (1 - beta1^t)."""
    v_correction: float
    """AdamW's 1 / sqrt(1 - beta2^t)."""
    only_collects: bool
    """Whether the pieces only go to `gradient`, and move nothing yet. Clipping needs the whole gradient."""
    adds_up: bool
    """Whether collected pieces are added to `gradient`, as those of a parameter that is used twice must be."""
    y: Pointer
    gradient: Pointer
    m: Pointer
    """SGD's velocity, or AdamW's mean of the gradients."""
    v: Pointer
    """AdamW's mean of the squared gradients."""
    anchor: Pointer
    correction: Pointer


@inlined
def step_factors(solver: Any, number: int, earlier_steps: int) -> tuple[float, float, float]:
    """Return the rate, m_correction and v_correction of a step, counted from 0. A kept state has `earlier_steps`."""
    rate = solver.rate * _power(solver.rate_decay, number)
    if not solver.is_adamw:
        return rate, 1.0, 1.0
    m_correction = 1 / (1 - _power(solver.beta1, earlier_steps + number + 1))
    v_correction = 1 / math.sqrt(1 - _power(solver.beta2, earlier_steps + number + 1))
    return rate, m_correction, v_correction


@inlined
def is_plain_sgd(step: SolverStep) -> bool:
    """Return whether the step is y <- y - rate * (the loss gradient), and nothing else."""
    solver = step.solver
    if step.only_collects | solver.is_adamw | solver.has_correction:
        return False
    return bool(solver.momentum == solver.pull == solver.coupled_decay == 0)


@inlined
def submit_gradient(step: SolverStep, offset: int, piece: Pointer, size: int) -> None:
    """Give the solver the loss gradient of the parameters from `offset` on. The pass must not read those again."""
    submit_gradient_rows(step, offset, size, piece, 1, size)


@inlined
def submit_gradient_rows(step: SolverStep, offset: int, pitch: int, piece: Pointer, rows: int, columns: int) -> None:
    """Submit a piece that is [rows, columns], and whose rows lie `pitch` apart among the parameters."""
    if step.only_collects:
        for row in range(rows):
            collected = at(step.gradient, offset + row * pitch)
            if step.adds_up:
                add(collected, collected, at(piece, row * columns), columns)
            else:
                copy(collected, at(piece, row * columns), columns)
    else:
        update_parameters(step, offset, pitch, piece, rows, columns)


@kernel
def clip(gradient: Pointer, size: int, largest_norm: float) -> None:
    """Multiply the gradient by min(1, largest_norm / its norm). A norm that is NaN makes all of it NaN."""
    norm = math.sqrt(dot(gradient, gradient, size))
    if not norm <= largest_norm:
        scale(gradient, size, largest_norm / norm)


@kernel
def update_parameters(step: SolverStep, offset: int, pitch: int, piece: Pointer, rows: int, columns: int) -> None:
    """Move the parameters of one piece along g, which is the `_direction` of their loss gradient.

    AdamW:     m <- beta1 m + (1 - beta1) g,  v <- beta2 v + (1 - beta2) g^2,
               y <- (1 - rate decay) y - rate m_correction m / (v_correction sqrt(v) + epsilon)
    Momentum:  m <- momentum m + g,  y <- y - rate m,  or in Nesterov's form  y <- y - rate (momentum m + g)
    SGD:       y <- y - rate g
    """
    # The record is read once, since LLVM cannot know that the loops do not write to it.
    solver = step.solver
    is_adamw = solver.is_adamw
    beta1 = solver.beta1
    beta2 = solver.beta2
    momentum = solver.momentum
    nesterov = solver.nesterov
    terms = (solver.coupled_decay, solver.pull, solver.has_correction)
    rate = step.rate
    after_decay = 1 - rate * solver.decoupled_decay
    width = lanes(step.y)

    for row in range(rows):
        start = offset + row * pitch
        end = start + columns
        gradient = at(piece, row * columns - start)  # It is indexed as the parameters are.
        if is_adamw:
            for i in range(start, end, width):
                y = load(step.y, i, end)
                g = _direction(step, terms, load(gradient, i, end), y, i, end)
                m = fma(1 - beta1, g, beta1 * load(step.m, i, end))
                v = fma(1 - beta2, g * g, beta2 * load(step.v, i, end))
                store(step.m, i, end, m)
                store(step.v, i, end, v)
                denominator = fma(sqrt(v), step.v_correction, ADAM_EPSILON)
                store(step.y, i, end, fma(-rate * step.m_correction, m / denominator, y * after_decay))
        elif momentum:
            for i in range(start, end, width):
                y = load(step.y, i, end)
                g = _direction(step, terms, load(gradient, i, end), y, i, end)
                m = fma(momentum, load(step.m, i, end), g)
                store(step.m, i, end, m)
                heading = fma(momentum, m, g) if nesterov else m
                store(step.y, i, end, fma(-rate, heading, y))
        else:
            for i in range(start, end, width):
                y = load(step.y, i, end)
                g = _direction(step, terms, load(gradient, i, end), y, i, end)
                store(step.y, i, end, fma(-rate, g, y))


@inlined
def _direction(step: SolverStep, terms: tuple[float, float, bool], g: Vector, y: Vector, i: int, end: int) -> Vector:
    """Return g + decay y + pull (y - anchor) + correction, for the vector of parameters at i."""
    decay, pull, has_correction = terms
    if decay:
        g = fma(decay, y, g)
    if pull:
        g = fma(pull, y - load(step.anchor, i, end), g)
    if has_correction:
        g += load(step.correction, i, end)
    return g


@inlined
def _power(base: float, exponent: int) -> float:
    """Return base^exponent by repeated squaring, since the library's pow differs from CPU to CPU."""
    result = 1.0
    while exponent:
        if exponent & 1:
            result *= base
        base *= base
        exponent >>= 1
    return result
