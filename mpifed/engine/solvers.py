"""A descent as a loop of torch operations, around any function that gives gradients."""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from mpifed.engine.alignment import empty_block
from mpifed.engine.base import Batch, Descent
from mpifed.engine.loader import BatchLoader
from mpifed.experiment.local import AdamW, Local, Sgd

StepBatches = tuple[Batch, ...]
AddGradient = Callable[[Tensor, StepBatches, Tensor, float], None]
"""Called with (y, batches, into, scale). Adding in place spares a pass over the block."""

ADAM_BETAS, ADAM_EPSILON = (0.9, 0.999), 1e-8  # torch's defaults


def descend_stepwise(y: Tensor, descent: Descent, loss_gradient: AddGradient, loader: BatchLoader) -> None:
    """`loss_gradient` must allow `into` to be `y`."""
    solver, steps = descent.solver, loader.steps(descent.jobs, descent.losses)
    if isinstance(solver, Sgd) and solver.is_plain and not descent.pull and descent.correction is None:
        _fused_sgd(y, loss_gradient, steps, descent.rate, solver.within_round_decay)
    else:
        run_solver(y, descent, regularized(loss_gradient, solver), steps)


def run_solver(y: Tensor, descent: Descent, direction: AddGradient, steps: Iterable[StepBatches]) -> None:
    """The descent's solver, pull and correction, with `direction` for the gradient."""
    direction = _pulled(direction, descent.pull, descent.anchor)
    if descent.correction is not None:
        direction = _corrected(direction, descent.correction)
    match descent.solver:
        case Sgd():
            _sgd(y, direction, steps, descent.rate, descent.solver)
        case AdamW():
            _adamw(y, direction, steps, descent.rate, descent.solver.weight_decay)


def regularized(loss_gradient: AddGradient, solver: Local | None) -> AddGradient:
    """Clipped, and with weight decay."""
    if solver is None:
        return loss_gradient
    return _pulled(
        _clipped(loss_gradient, solver.clip_norm) if solver.clip_norm else loss_gradient, solver.coupled_decay
    )


def compute_gradient(gradient: AddGradient, y: Tensor, step: StepBatches) -> Tensor:
    into = empty_block(y).zero_()
    gradient(y, step, into, 1.0)
    return into


def _clipped(inner: AddGradient, largest: float) -> AddGradient:
    def gradient(y: Tensor, step: StepBatches, into: Tensor, scale: float) -> None:
        whole = compute_gradient(inner, y, step)
        norms = torch.linalg.vector_norm(whole, dim=1, keepdim=True)
        into.add_(whole.mul_(largest / norms.clamp_(min=largest)), alpha=scale)

    return gradient


def _pulled(inner: AddGradient, strength: float, anchor: Tensor | None = None) -> AddGradient:
    """Adds strength * (y - anchor). Without an anchor, that is weight decay."""

    def gradient(y: Tensor, step: StepBatches, into: Tensor, scale: float) -> None:
        inner(y, step, into, scale)
        into.add_(y if anchor is None else y - anchor[: len(y)], alpha=scale * strength)

    return gradient if strength else inner


def _corrected(inner: AddGradient, correction: Tensor) -> AddGradient:
    def gradient(y: Tensor, step: StepBatches, into: Tensor, scale: float) -> None:
        inner(y, step, into, scale)
        into.add_(correction[: len(y)], alpha=scale)

    return gradient


def _fused_sgd(y: Tensor, gradient: AddGradient, steps: Iterable[StepBatches], lr: float, decay: float) -> None:
    for number, step in enumerate(steps):
        if (clients := len(step[0].counts)) < y.size(0):
            y = y[:clients]
        gradient(y, step, y, -lr * decay**number)


def _sgd(y: Tensor, gradient: AddGradient, steps: Iterable[StepBatches], lr: float, local: Sgd) -> None:
    velocities = empty_block(y).zero_()
    for number, step in enumerate(steps):
        clients, rate = len(step[0].counts), lr * local.within_round_decay**number
        working, velocity = y[:clients], velocities[:clients].mul_(local.momentum)
        if local.nesterov:
            direction = compute_gradient(gradient, working, step)
            direction.add_(velocity.add_(direction), alpha=local.momentum)
        else:
            gradient(working, step, direction := velocity, 1.0)
        working.add_(direction, alpha=-rate)


def _adamw(y: Tensor, gradient: AddGradient, steps: Iterable[StepBatches], lr: float, weight_decay: float) -> None:
    (beta1, beta2), means, squares = ADAM_BETAS, empty_block(y).zero_(), empty_block(y).zero_()
    for number, step in enumerate(steps, start=1):
        clients = len(step[0].counts)
        working = y[:clients]
        direction = compute_gradient(gradient, working, step)
        mean = means[:clients].mul_(beta1).add_(direction, alpha=1 - beta1)
        square = squares[:clients].mul_(beta2).add_(direction.square_(), alpha=1 - beta2)
        spread = square.sqrt().div_(math.sqrt(1 - beta2**number)).add_(ADAM_EPSILON)
        working.mul_(1 - lr * weight_decay).add_(mean / spread, alpha=-lr / (1 - beta1**number))
