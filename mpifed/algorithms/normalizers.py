"""FedNova's normalizer A: how far the local solver gets in so many steps.

A solver moves by -lr times a weighted sum of its gradients, and A is the sum of those weights. It is found by
running the solver on one number whose loss gradient is always 1, which is right for every combination of its options.
"""

from functools import lru_cache

import numpy as np

from mpifed.errors import BadInput
from mpifed.experiment.local import SolverSettings
from mpifed.ragged import Array


def solver_normalizers(solver: SolverSettings, pull: float, lr: float, steps: Array) -> Array:
    """Return A for each number of steps. For plain SGD, and for a solver that has no A, it is that number itself."""
    stiffness = lr * (solver.mu + pull)
    if solver.is_adaptive or solver.keep_state or not (solver.momentum or stiffness or solver.within_round_decay < 1):
        return steps.astype(np.float64)

    length = 1 << int(steps.max(initial=1)).bit_length()  # a power of two, so that rounds share the table
    table = _distances(solver.momentum, solver.nesterov, solver.within_round_decay, stiffness, length)
    normalizers: Array = table[steps]
    is_valid = (normalizers > 0) & np.isfinite(normalizers)
    if not is_valid.all():
        first = is_valid.argmin()
        raise BadInput(
            f"After {steps[first]} steps the local solver's normalizer is {normalizers[first]:.3g}: it swings "
            "past the downloaded model. Lower local.lr or local.mu."
        )
    return normalizers


@lru_cache(maxsize=64)
def _distances(momentum: float, nesterov: bool, decay: float, stiffness: float, length: int) -> Array:
    """Return how far SGD has moved that one number after 0, 1, 2, ... steps, in units of the learning rate."""
    distances = np.zeros(length)
    distance = 0.0
    velocity = 0.0
    for step in range(length - 1):
        gradient = 1 - stiffness * distance  # the loss gradient, less the proximal pull
        velocity = momentum * velocity + gradient
        direction = gradient + momentum * velocity if nesterov else velocity
        distance += decay**step * direction
        distances[step + 1] = distance
    return distances
