"""The local solvers as loops of torch operations, around any function that gives gradients.

The terms of a `Descent` are wrappers around that function. The compiled engine has the same formulas in its kernels.
"""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from mpifed.engine.alignment import empty_block
from mpifed.engine.base import Batch, Descent
from mpifed.engine.loader import BatchLoader
from mpifed.experiment.local import SolverSettings

StepBatches = tuple[Batch, ...]
"""The batches of one step. Most algorithms take one."""
AddGradient = Callable[[Tensor, StepBatches, Tensor, float], None]
"""`add(y, batches, into, scale)` adds scale times the gradient at y to `into`. That spares a pass over the block."""

# These are torch's defaults.
ADAM_BETAS = (0.9, 0.999)
ADAM_EPSILON = 1e-8


def descend_stepwise(y: Tensor, descent: Descent, loss_gradient: AddGradient, loader: BatchLoader) -> None:
    """Do `Engine.descend` for an engine that has only a gradient. That must allow `into` to be `y` itself."""
    solver = descent.solver
    steps = loader.steps(descent.jobs, descent.losses)
    if solver.is_plain and not descent.pull and descent.correction is None:
        _plain_sgd(y, loss_gradient, steps, descent.lr, solver)
    else:
        run_solver(y, descent, regularized(loss_gradient, solver), steps)


def run_solver(y: Tensor, descent: Descent, gradient: AddGradient, steps: Iterable[StepBatches]) -> None:
    """Move `y` by the descent's solver, along gradient + pull (y - anchor) + correction."""
    if descent.pull:
        gradient = _pulled(gradient, descent.pull, descent.anchor)
    if descent.correction is not None:
        gradient = _corrected(gradient, descent.correction)
    loop = _adamw if descent.solver.is_adaptive else _sgd
    loop(y, gradient, steps, descent.lr, descent.solver)


def regularized(gradient: AddGradient, solver: SolverSettings | None) -> AddGradient:
    """Return clip(gradient) + weight_decay y, as far as the solver asks for them."""
    if solver is None:
        return gradient
    if solver.clip_norm:
        gradient = _clipped(gradient, solver.clip_norm)
    if solver.coupled_decay:
        gradient = _decayed(gradient, solver.coupled_decay)
    return gradient


def compute_gradient(gradient: AddGradient, y: Tensor, batches: StepBatches) -> Tensor:
    """Return the gradient at y as a block of its own."""
    into = empty_block(y).zero_()
    gradient(y, batches, into, 1.0)
    return into


def _clipped(gradient: AddGradient, largest_norm: float) -> AddGradient:
    """Return g min(1, largest_norm / |g|), for each client's g."""

    def add(y: Tensor, batches: StepBatches, into: Tensor, scale: float) -> None:
        g = compute_gradient(gradient, y, batches)
        norms = torch.linalg.vector_norm(g, dim=1, keepdim=True)
        g.mul_(largest_norm / norms.clamp_(min=largest_norm))
        into.add_(g, alpha=scale)

    return add


def _decayed(gradient: AddGradient, weight_decay: float) -> AddGradient:
    """Return g + weight_decay y."""

    def add(y: Tensor, batches: StepBatches, into: Tensor, scale: float) -> None:
        gradient(y, batches, into, scale)
        into.add_(y, alpha=scale * weight_decay)

    return add


def _pulled(gradient: AddGradient, pull: float, anchor: Tensor) -> AddGradient:
    """Return g + pull (y - anchor)."""

    def add(y: Tensor, batches: StepBatches, into: Tensor, scale: float) -> None:
        gradient(y, batches, into, scale)
        into.add_(y - anchor[: len(y)], alpha=scale * pull)

    return add


def _corrected(gradient: AddGradient, correction: Tensor) -> AddGradient:
    """Return g + correction."""

    def add(y: Tensor, batches: StepBatches, into: Tensor, scale: float) -> None:
        gradient(y, batches, into, scale)
        into.add_(correction[: len(y)], alpha=scale)

    return add


def _plain_sgd(
    y: Tensor, gradient: AddGradient, steps: Iterable[StepBatches], lr: float, solver: SolverSettings
) -> None:
    """Take steps y <- y - rate g, by adding the gradient straight to the parameters."""
    decay = solver.within_round_decay
    for t, batches in enumerate(steps):
        clients = len(batches[0].counts)
        if clients < y.size(0):
            y = y[:clients]
        gradient(y, batches, y, -lr * decay**t)


def _sgd(y: Tensor, gradient: AddGradient, steps: Iterable[StepBatches], lr: float, solver: SolverSettings) -> None:
    """Take steps m <- momentum m + g and y <- y - rate m, or in Nesterov's form y <- y - rate (g + momentum m)."""
    velocities = empty_block(y).zero_()
    for t, batches in enumerate(steps):
        clients = len(batches[0].counts)
        working = y[:clients]
        m = velocities[:clients].mul_(solver.momentum)
        if solver.nesterov:
            g = compute_gradient(gradient, working, batches)
            m.add_(g)
            heading = g.add_(m, alpha=solver.momentum)
        else:
            gradient(working, batches, m, 1.0)
            heading = m
        rate = lr * solver.within_round_decay**t
        working.add_(heading, alpha=-rate)


def _adamw(y: Tensor, gradient: AddGradient, steps: Iterable[StepBatches], lr: float, solver: SolverSettings) -> None:
    """Take the steps t = 1, 2, ... of AdamW (Loshchilov and Hutter, 2019, "Decoupled Weight Decay Regularization").

    m <- beta1 m + (1 - beta1) g
    v <- beta2 v + (1 - beta2) g^2
    y <- (1 - lr decay) y - lr / (1 - beta1^t) m / (sqrt(v / (1 - beta2^t)) + epsilon)
    """
    beta1, beta2 = ADAM_BETAS
    first_moments = empty_block(y).zero_()
    second_moments = empty_block(y).zero_()
    for t, batches in enumerate(steps, start=1):
        clients = len(batches[0].counts)
        working = y[:clients]
        g = compute_gradient(gradient, working, batches)
        m = first_moments[:clients].mul_(beta1).add_(g, alpha=1 - beta1)
        v = second_moments[:clients].mul_(beta2).add_(g.square_(), alpha=1 - beta2)
        denominator = v.sqrt().div_(math.sqrt(1 - beta2**t)).add_(ADAM_EPSILON)
        working.mul_(1 - lr * solver.decoupled_decay)
        working.add_(m / denominator, alpha=-lr / (1 - beta1**t))
