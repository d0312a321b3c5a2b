"""Server optimizers, which take the update of any rule."""

from collections.abc import Mapping

import torch
from torch import Tensor

from mpifed.algorithms.base import ServerView
from mpifed.experiment.learning import Server, ServerSgd

_BETA1, _BETA2, _EPSILON = 0.9, 0.99, 1e-3


def server_step(
    settings: Server, update: Tensor, view: ServerView, state: Mapping[str, Tensor]
) -> tuple[Tensor, dict[str, Tensor]]:
    """What to add to the model, and the optimizer's new state."""
    if isinstance(settings, ServerSgd):
        if not settings.momentum:
            return settings.lr * update, {}
        # Held in units of the local rate, so that a cut of that rate shortens the momentum at once.
        velocity = settings.momentum * state.get("velocity", 0) + update / view.local_lr
        return settings.lr * view.local_lr * velocity, {"velocity": velocity}
    mean = _BETA1 * state.get("mean", 0) + (1 - _BETA1) * update
    spread, square = state.get("spread", 0), update * update
    if settings.kind == "adagrad":
        spread = spread + square
    elif settings.kind == "adam":
        spread = _BETA2 * spread + (1 - _BETA2) * square
    else:
        spread = spread - (1 - _BETA2) * square * torch.sign(spread - square)
    return settings.lr * mean / (spread.sqrt() + _EPSILON), {"mean": mean, "spread": spread}
