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
from mpifed.experiment.local import AdamW, SolverSettings

StepBatches = tuple[Batch, ...]
"""The batches of one step. Most algorithms take one."""
AddGradient = Callable[[Tensor, StepBatches, Tensor, float], None]
"""`add(y, batches, into, scale)` adds scale times the gradient at y to `into`. That spares a pass over the block."""

# These are torch's defaults.
ADAM_BETAS = (0.9, 0.999)
ADAM_EPSILON = 1e-8
_SAM_EPSILON = 1e-16

# The names of the solvers' state
VELOCITY = "local.velocity"
FIRST_MOMENT = "local.first_moment"
SECOND_MOMENT = "local.second_moment"
STEPS_TAKEN = "local.steps"
"""One whole number for each client, on the host. The others are vectors of the model's size."""


def state_names(solver: SolverSettings) -> tuple[str, ...]:
    """Return the names of what the solver carries from step to step."""
    return (FIRST_MOMENT, SECOND_MOMENT, STEPS_TAKEN) if solver.is_adaptive else (VELOCITY,)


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
    loop(y, gradient, steps, descent)


def regularized(gradient: AddGradient, solver: SolverSettings | None) -> AddGradient:
    """Return clip(gradient) + weight_decay y, as far as the solver asks for them."""
    if solver is None:
        return gradient
    if solver.clip_norm:
        gradient = _clipped(gradient, solver.clip_norm)
    if solver.coupled_decay:
        gradient = _decayed(gradient, solver.coupled_decay)
    return gradient


def sharpness_aware(here: AddGradient, uphill: AddGradient, radius: float) -> AddGradient:
    """Return the gradient `uphill` at y + radius g / |g|, where g is the gradient `here` at y.

    Foret, Kleiner, Mobahi and Neyshabur, 2021, "Sharpness-Aware Minimization for Efficiently Improving Generalization".
    """

    def add(y: Tensor, batches: StepBatches, into: Tensor, scale: float) -> None:
        g = compute_gradient(here, y, batches)
        norms = torch.linalg.vector_norm(g, dim=1, keepdim=True)
        g.mul_(radius / (norms + _SAM_EPSILON))
        uphill(g.add_(y), batches, into, scale)

    return add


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


def _sgd(y: Tensor, gradient: AddGradient, steps: Iterable[StepBatches], descent: Descent) -> None:
    """Take steps m <- momentum m + g and y <- y - rate m, or in Nesterov's form y <- y - rate (g + momentum m)."""
    solver = descent.solver
    velocities = _starting(VELOCITY, y, descent)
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
        rate = descent.lr * solver.within_round_decay**t
        working.add_(heading, alpha=-rate)


def _adamw(y: Tensor, gradient: AddGradient, steps: Iterable[StepBatches], descent: Descent) -> None:
    """Take the steps t = 1, 2, ... of AdamW (Loshchilov and Hutter, 2019, "Decoupled Weight Decay Regularization").

    m <- beta1 m + (1 - beta1) g
    v <- beta2 v + (1 - beta2) g^2
    y <- (1 - lr decay) y - lr / (1 - beta1^t) m / (sqrt(v / (1 - beta2^t)) + epsilon)

    Where the state is kept, each client's t goes on from its earlier steps.
    """
    solver = descent.solver
    assert isinstance(solver, AdamW)
    lr = descent.lr
    beta1, beta2 = solver.betas
    first_moments = _starting(FIRST_MOMENT, y, descent)
    second_moments = _starting(SECOND_MOMENT, y, descent)
    earlier_steps = descent.state[STEPS_TAKEN].tolist() if descent.state else None
    for t, batches in enumerate(steps, start=1):
        clients = len(batches[0].counts)
        working = y[:clients]
        g = compute_gradient(gradient, working, batches)
        m = first_moments[:clients].mul_(beta1).add_(g, alpha=1 - beta1)
        v = second_moments[:clients].mul_(beta2).add_(g.square_(), alpha=1 - beta2)
        if earlier_steps is None:
            denominator = v.sqrt().div_(math.sqrt(1 - beta2**t)).add_(ADAM_EPSILON)
            rate = lr / (1 - beta1**t)
        else:
            counts = [earlier + t for earlier in earlier_steps[:clients]]
            denominator = v.sqrt().div_(_column([math.sqrt(1 - beta2**count) for count in counts], y))
            denominator.add_(ADAM_EPSILON).mul_(_column([1 - beta1**count for count in counts], y))
            rate = lr
        working.mul_(1 - lr * solver.decoupled_decay)
        working.add_(m / denominator, alpha=-rate)
    if descent.state:
        descent.state[STEPS_TAKEN] += torch.from_numpy(descent.jobs["steps"].copy())


def _starting(name: str, y: Tensor, descent: Descent) -> Tensor:
    """Return one of the solver's vectors as the descent begins: the kept one, or else zeros."""
    return descent.state[name] if descent.state else empty_block(y).zero_()


def _column(values: list[float], like: Tensor) -> Tensor:
    return torch.tensor(values, dtype=like.dtype).to(like.device, non_blocking=True).unsqueeze(1)
