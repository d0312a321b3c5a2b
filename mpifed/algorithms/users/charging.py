"""Holding a user's algorithm to the gradients that the clock charges it for."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
from torch import Tensor

from mpifed.algorithms.base import Algorithm, overrides
from mpifed.engine.base import Batch
from mpifed.errors import BadInput, abridged
from mpifed.ragged import Array
from mpifed.user_code import attributes
from mpifed.user_code.class_state import names_read
from mpifed.user_code.shared_variables import shared_values

_ROUNDING = 1e-9


class GradientAllowance:
    """The gradients that the clock charges a job for: (steps + extra_steps) * gradients_per_step."""

    def __init__(self, algorithm: Algorithm) -> None:
        self._name = type(algorithm).__name__
        self._gradients_per_step = algorithm.gradients_per_step
        self._extra_steps = algorithm.extra_steps
        self._has_own_costs = overrides(algorithm, "costs")

    def check(self, jobs: Array, taken: Array) -> None:
        """Raise BadInput if some job has taken more gradients than it is charged for."""
        charged = jobs["gradients"]
        is_over = taken > charged + _ROUNDING
        if is_over.any():
            row = is_over.argmax()
            fault = (
                f"{self._name}.train took {taken[row]:,} gradients for client {jobs['client'][row]}, and the clock "
                f"charges for {charged[row]:,g}"
            )
            if self._has_own_costs:
                raise BadInput(f"{fault}. Raise the extra_gradients that {self._name}.costs returns.")
            raise BadInput(
                f"{fault}: ({jobs['steps'][row]:,} steps + {self._extra_steps:g} extra_steps) "
                f"x {self._gradients_per_step:g} gradients_per_step. "
                f"Raise {self._name}.extra_steps or {self._name}.gradients_per_step."
            )


class CostsGuard:
    """Refuses a `costs` that reads anything which changes.

    Every rank works out the schedule by itself, and so do a resumed run and `mpifed plan`. Under privacy, the schedule
    must not tell of the clients' data either.
    """

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm = algorithm
        self._read = names_read(type(algorithm), ("costs",))
        self._at_first = self._snapshot()

    def check(self) -> None:
        if changed := attributes.changed(self._at_first, self._snapshot()):
            raise BadInput(
                f"{type(self._algorithm).__name__}.costs depends on {abridged(changed)}, which changes as the run "
                "goes on. The clock is planned without training, so work from the argument and fixed settings alone."
            )

    def _snapshot(self) -> attributes.Snapshot:
        own = {f"self.{name}": value for name, value in vars(self._algorithm).items()}
        values = shared_values(type(self._algorithm)) | own
        return {name: attributes.content(value) for name, value in values.items() if name in self._read}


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
