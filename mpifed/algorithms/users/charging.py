"""Holding an algorithm to the gradients that it has told the clock of."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from torch import Tensor

from mpifed.engine.base import Batch
from mpifed.errors import BadInput
from mpifed.ragged import Array

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Allowance:
    """What the clock charges a job for: (steps + extra_steps) * gradients_per_step gradients."""

    name: str
    gradients_per_step: float
    extra_steps: float

    def check(self, jobs: Array, taken: Array) -> None:
        """Refuse if some job has taken more gradients than that."""
        charged = jobs["gradients"]
        is_over = taken > charged + _ROUNDING
        if is_over.any():
            row = is_over.argmax()
            raise BadInput(
                f"{self.name}.train took {taken[row]:,} gradients for client {jobs['client'][row]}, and the clock "
                f"charges for {charged[row]:,g}: ({jobs['steps'][row]:,} steps + {self.extra_steps:g} extra_steps) "
                f"x {self.gradients_per_step:g} gradients_per_step. "
                f"Raise {self.name}.extra_steps or {self.name}.gradients_per_step."
            )


def check_declared_costs(algorithm: object) -> None:
    """Refuse costs that would stop the clock or run it backwards."""
    for member in ("gradients_per_step", "extra_steps", "vectors_sent"):
        value = getattr(algorithm, member)
        may_be_zero = member != "gradients_per_step"
        if not isinstance(value, Real) or not 0 <= float(value) < math.inf or not (value or may_be_zero):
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
    """A direction may work a gradient out by itself. So each batch whose inputs it reads counts as one at least."""

    def counted(y: Tensor, *batches: Batch) -> Tensor:
        watched = [_WatchedBatch(**vars(batch)) for batch in batches]
        working = taken[: len(y)]
        before = working.copy()
        found = direction(y, *watched)
        np.maximum(working, before + sum(batch.was_read for batch in watched), out=working)
        return found

    return counted
