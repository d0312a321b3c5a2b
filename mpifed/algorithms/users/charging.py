"""Holding a user's algorithm to the gradients that the clock charges it for."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
from torch import Tensor

from mpifed.algorithms.base import Algorithm
from mpifed.engine.base import Batch
from mpifed.errors import BadInput
from mpifed.ragged import Array

_ROUNDING = 1e-9


class GradientAllowance:
    """The gradients that the clock charges a job for: (steps + extra_steps) * gradients_per_step."""

    def __init__(self, algorithm: Algorithm) -> None:
        self._name = type(algorithm).__name__
        self._gradients_per_step = algorithm.gradients_per_step
        self._extra_steps = algorithm.extra_steps

    def check(self, jobs: Array, taken: Array) -> None:
        """Raise BadInput if some job has taken more gradients than it is charged for."""
        charged = jobs["gradients"]
        is_over = taken > charged + _ROUNDING
        if is_over.any():
            row = is_over.argmax()
            raise BadInput(
                f"{self._name}.train took {taken[row]:,} gradients for client {jobs['client'][row]}, and the clock "
                f"charges for {charged[row]:,g}: ({jobs['steps'][row]:,} steps + {self._extra_steps:g} extra_steps) "
                f"x {self._gradients_per_step:g} gradients_per_step. "
                f"Raise {self._name}.extra_steps or {self._name}.gradients_per_step."
            )


def check_declared_costs(algorithm: Algorithm) -> None:
    """Refuse costs that would stop the clock or run it backwards."""
    for member in ("gradients_per_step", "extra_steps", "vectors_sent"):
        value = getattr(algorithm, member)
        may_be_zero = member != "gradients_per_step"
        is_amount = isinstance(value, Real) and 0 <= float(value) < math.inf
        if not is_amount or (value == 0 and not may_be_zero):
            wanted = "a number from 0" if may_be_zero else "a positive number"
            raise BadInput(f"{type(algorithm).__name__}.{member} is {value!r:.40}. Make it {wanted}.")


class _WatchedBatch(Batch):
    """A batch that notes whether its inputs were read."""

    was_read = False

    def __getattribute__(self, name: str) -> Any:
        if name == "inputs":
            object.__setattr__(self, "was_read", True)
        return object.__getattribute__(self, name)


def counting_own_gradients(direction: Callable[..., Tensor], taken: Array) -> Callable[..., Tensor]:
    """Wrap a direction so that each batch whose inputs it reads counts in `taken` as one gradient at least.

    A direction may work a gradient out by itself, which `Block.gradient` would never see.
    """

    def counted(y: Tensor, *batches: Batch) -> Tensor:
        watched = [_WatchedBatch(**vars(batch)) for batch in batches]
        taken_by_working = taken[: len(y)]
        before = taken_by_working.copy()
        result = direction(y, *watched)
        at_least = before + sum(batch.was_read for batch in watched)
        np.maximum(taken_by_working, at_least, out=taken_by_working)
        return result

    return counted
