"""Repeating a call on a copy of a user's algorithm, to see whether its result depends on more than it may."""

import copy
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from mpifed.algorithms.base import Algorithm, Cohort, Update
from mpifed.errors import Interrupted
from mpifed.randomness import seeded_globally

Call = Callable[[Algorithm], object]
"""Calls one method of the algorithm that it is given, with arguments that the run does not use afterwards."""

_BEYOND_ROUNDING = 1e-3


def replay(call: Call, twin: Algorithm, cohort: Cohort | None = None) -> object:
    """Return the result of the call on a copy of an algorithm, or None if it fails.

    With a cohort, `coefficients` is called first, as on every rank, since it may leave notes for the round.
    """
    with seeded_globally(0):
        try:
            if cohort is not None:
                twin.coefficients(copy.deepcopy(cohort))
            return call(twin)
        except Interrupted:
            raise
        except Exception:
            return None


def differ(one: object, other: object, row: int | None = None, tolerance: float = _BEYOND_ROUNDING) -> bool:
    """Return whether two results differ by more than rounding. With `row`, `other` is for that client of `one`."""
    for ours, theirs in zip(_tensors(one), _tensors(other), strict=False):
        if row is not None:
            ours = ours[row : row + 1]
        if ours.shape != theirs.shape or not ours.isfinite().all():
            continue  # other checks refuse these
        if not theirs.isfinite().all() or (ours - theirs).norm() > tolerance * theirs.norm():
            return True
    return False


def _tensors(result: object) -> Iterator[Tensor]:
    """Yield the tensors of a result that reach the model. A record does not, and may well be a timing."""
    match result:
        case Update():
            yield from _tensors((result.delta, result.sums, result.state))
        case Mapping():
            for name in sorted(result):
                yield from _tensors(result[name])
        case tuple():
            for item in result:
                yield from _tensors(item)
        case Tensor() | np.ndarray():
            values = torch.as_tensor(result)
            yield values if values.is_floating_point() else values.float()
