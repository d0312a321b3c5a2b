"""Local solvers, and the stages that turn one gradient function into another."""

import math
from collections.abc import Callable, Iterable
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from mpifed.engine.base import Batch, empty_block
from mpifed.errors import BadInput
from mpifed.experiment.learning import Local, Sgd
from mpifed.ragged import Array

Step = tuple[Batch, ...]
Gradient = Callable[[Tensor, Step, Tensor, float], None]
"""Called with (y, batches, into, scale). Adding in place spares a pass over the block."""

_ADAM_BETAS, _ADAM_EPSILON = (0.9, 0.999), 1e-8  # torch's defaults


def evaluated(gradient: Gradient, y: Tensor, step: Step) -> Tensor:
    into = empty_block(y).zero_()
    gradient(y, step, into, 1.0)
    return into


def clipped(inner: Gradient, largest: float) -> Gradient:
    def gradient(y: Tensor, step: Step, into: Tensor, scale: float) -> None:
        whole = evaluated(inner, y, step)
        norms = torch.linalg.vector_norm(whole, dim=1, keepdim=True)
        into.add_(whole.mul_(largest / norms.clamp_(min=largest)), alpha=scale)

    return gradient


def pulled(inner: Gradient, strength: float, anchor: Tensor | None = None) -> Gradient:
    """Adds strength * (y - anchor). Without an anchor, that is weight decay."""

    def gradient(y: Tensor, step: Step, into: Tensor, scale: float) -> None:
        inner(y, step, into, scale)
        into.add_(y if anchor is None else y - anchor[: len(y)], alpha=scale * strength)

    return gradient if strength else inner


def corrected(inner: Gradient, correction: Tensor) -> Gradient:
    def gradient(y: Tensor, step: Step, into: Tensor, scale: float) -> None:
        inner(y, step, into, scale)
        into.add_(correction[: len(y)], alpha=scale)

    return gradient


def fused_sgd(y: Tensor, gradient: Gradient, steps: Iterable[Step], lr: float, decay: float) -> None:
    """Adds each gradient straight to `y`, which only the engine's own gradient allows."""
    for number, step in enumerate(steps):
        if (clients := len(step[0].counts)) < y.size(0):
            y = y[:clients]
        gradient(y, step, y, -lr * decay**number)


def sgd(y: Tensor, gradient: Gradient, steps: Iterable[Step], lr: float, local: Sgd) -> None:
    velocities = empty_block(y).zero_()
    for number, step in enumerate(steps):
        clients, rate = len(step[0].counts), lr * local.within_round_decay**number
        working, velocity = y[:clients], velocities[:clients].mul_(local.momentum)
        if local.nesterov:
            direction = evaluated(gradient, working, step)
            direction.add_(velocity.add_(direction), alpha=local.momentum)
        else:
            gradient(working, step, direction := velocity, 1.0)
        working.add_(direction, alpha=-rate)


def adamw(y: Tensor, gradient: Gradient, steps: Iterable[Step], lr: float, weight_decay: float) -> None:
    (beta1, beta2), means, squares = _ADAM_BETAS, empty_block(y).zero_(), empty_block(y).zero_()
    for number, step in enumerate(steps, start=1):
        clients = len(step[0].counts)
        working = y[:clients]
        direction = evaluated(gradient, working, step)
        mean = means[:clients].mul_(beta1).add_(direction, alpha=1 - beta1)
        square = squares[:clients].mul_(beta2).add_(direction.square_(), alpha=1 - beta2)
        spread = square.sqrt().div_(math.sqrt(1 - beta2**number)).add_(_ADAM_EPSILON)
        working.mul_(1 - lr * weight_decay).add_(mean / spread, alpha=-lr / (1 - beta1**number))


def solver_normalizers(local: Local, pull: float, lr: float, steps: Array) -> Array:
    """A: how far the solver moves one number whose loss gradient is always 1, over the rate."""
    stiffness = lr * (local.mu + pull)
    if not isinstance(local, Sgd) or not (local.momentum or stiffness or local.within_round_decay < 1):
        return steps.astype(np.float64)
    length = 1 << int(steps.max(initial=1)).bit_length()  # rounded up, so that rounds share the table
    found: Array = _distances(local.momentum, local.nesterov, local.within_round_decay, stiffness, length)[steps]
    if not (valid := (found > 0) & np.isfinite(found)).all():
        raise BadInput(
            f"After {steps[~valid][0]} steps the local solver's normalizer is {found[~valid][0]:.3g}: it swings "
            "past the downloaded model. Lower local.lr or local.mu."
        )
    return found


@lru_cache(maxsize=64)
def _distances(momentum: float, nesterov: bool, decay: float, stiffness: float, length: int) -> Array:
    distances, distance, velocity = np.zeros(length), 0.0, 0.0
    for number in range(length - 1):
        gradient = 1 - stiffness * distance
        velocity = momentum * velocity + gradient
        distance += decay**number * (gradient + momentum * velocity if nesterov else velocity)
        distances[number + 1] = distance
    return distances
