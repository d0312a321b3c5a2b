"""The local solvers. Layers hand over their gradient in small pieces, which are used while they are in the cache."""

import math
from typing import Any, NamedTuple

from mpifed.engine.compiled.kernels.arrays import copy, scale, total_of_squares
from mpifed.engine.compiled.kernels.constants import ADAM_BETA1, ADAM_BETA2, ADAM_EPSILON
from mpifed.engine.compiled.kernels.vectors import Pointer, Vector, at, fma, inlined, kernel, lanes, load, sqrt, store


class SolverStep(NamedTuple):
    """One step of one client."""

    solver: Any
    """A record of `program.SOLVER`."""
    rate: float
    mean_scale: float
    spread_scale: float
    """AdamW's corrections for having started from 0."""
    holds: bool
    """If so, the gradient is only collected in `held`."""
    y: Pointer
    held: Pointer
    velocity: Pointer
    squares: Pointer
    anchor: Pointer
    correction: Pointer


@inlined
def scales_of(solver: Any, number: int) -> tuple[float, float, float]:
    """The rate, mean_scale and spread_scale of a step, counted from 0."""
    rate = solver.rate * _power(solver.rate_decay, number)
    if not solver.is_adamw:
        return rate, 1.0, 1.0
    return rate, 1 / (1 - _power(ADAM_BETA1, number + 1)), 1 / math.sqrt(1 - _power(ADAM_BETA2, number + 1))


@inlined
def is_plain(step: SolverStep) -> bool:
    """Whether it is only -rate times the loss gradient."""
    solver = step.solver
    return (
        not (step.holds | solver.is_adamw | solver.corrects)
        and solver.momentum == solver.pull == solver.coupled_decay == 0
    )


@inlined
def hand_over(step: SolverStep, offset: int, gradient: Pointer, size: int) -> None:
    """The loss gradient of those parameters, which the pass must not read again."""
    hand_over_rows(step, offset, size, gradient, 1, size)


@inlined
def hand_over_rows(step: SolverStep, offset: int, pitch: int, gradient: Pointer, rows: int, size: int) -> None:
    """The rows are adjacent in `gradient`, and `pitch` apart among the parameters."""
    if step.holds:
        for row in range(rows):
            copy(at(step.held, offset + row * pitch), at(gradient, row * size), size)
    else:
        move(step, offset, pitch, gradient, rows, size)


@kernel
def clip(gradient: Pointer, size: int, largest: float) -> None:
    norm = math.sqrt(total_of_squares(gradient, size))
    if not norm <= largest:
        scale(gradient, size, largest / norm)


@kernel
def move(step: SolverStep, offset: int, pitch: int, gradients: Pointer, rows: int, size: int) -> None:
    solver, y, side = step.solver, step.y, lanes(step.y)
    momentum, nesterov, is_adamw, rate = solver.momentum, solver.nesterov, solver.is_adamw, step.rate
    terms, kept = (solver.coupled_decay, solver.pull, solver.corrects), 1 - rate * solver.decoupled_decay
    for row in range(rows):
        start = offset + row * pitch
        gradient, end = at(gradients, row * size - start), start + size
        if is_adamw:
            for i in range(start, end, side):
                now = load(y, i, end)
                g = _direction(step, terms, load(gradient, i, end), now, i, end)
                mean = fma(1 - ADAM_BETA1, g, ADAM_BETA1 * load(step.velocity, i, end))
                square = fma(1 - ADAM_BETA2, g * g, ADAM_BETA2 * load(step.squares, i, end))
                store(step.velocity, i, end, mean)
                store(step.squares, i, end, square)
                spread = fma(sqrt(square), step.spread_scale, ADAM_EPSILON)
                store(y, i, end, fma(-rate * step.mean_scale, mean / spread, now * kept))
        elif momentum:
            for i in range(start, end, side):
                now = load(y, i, end)
                g = _direction(step, terms, load(gradient, i, end), now, i, end)
                velocity = fma(momentum, load(step.velocity, i, end), g)
                store(step.velocity, i, end, velocity)
                store(y, i, end, fma(-rate, fma(momentum, velocity, g) if nesterov else velocity, now))
        else:
            for i in range(start, end, side):
                now = load(y, i, end)
                store(y, i, end, fma(-rate, _direction(step, terms, load(gradient, i, end), now, i, end), now))


@inlined
def _direction(step: SolverStep, terms: tuple[float, float, bool], g: Vector, now: Vector, i: int, end: int) -> Vector:
    decay, pull, corrects = terms
    if decay:
        g = fma(decay, now, g)
    if pull:
        g = fma(pull, now - load(step.anchor, i, end), g)
    if corrects:
        g += load(step.correction, i, end)
    return g


@inlined
def _power(base: float, exponent: int) -> float:
    """By squaring, since the library's pow differs from CPU to CPU."""
    result = 1.0
    while exponent:
        result *= base if exponent & 1 else 1.0
        base, exponent = base * base, exponent >> 1
    return result
