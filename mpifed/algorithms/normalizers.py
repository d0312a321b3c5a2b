"""FedNova's A: how far the local solver gets in so many steps."""

from functools import lru_cache

import numpy as np

from mpifed.errors import BadInput
from mpifed.experiment.local import Local, Sgd
from mpifed.ragged import Array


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
