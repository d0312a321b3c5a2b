"""Calling a copy of a user's algorithm again, to see whether its result depends on more than it may."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from mpifed.algorithms.base import Algorithm, Cohort, Update
from mpifed.algorithms.runner import Runner
from mpifed.errors import Interrupted
from mpifed.randomness import seeded_globally
from mpifed.user_code import attributes

Call = Callable[[Runner], object]
"""Calls one method of a runner, with arguments of its own."""
_BEYOND_ROUNDING = 1e-3


def copy_of(algorithm: Algorithm) -> Algorithm:
    """A copy that may be called without harm. It shares only what cannot be copied, such as an open file."""
    with suppress(Exception):
        return copy.deepcopy(algorithm)
    twin = copy.copy(algorithm)
    for name, value in vars(algorithm).items():
        with suppress(Exception):
            vars(twin)[name] = copy.deepcopy(value)
    return twin


def running_values(runner: Runner, cohort: Cohort | None, call: Call) -> list[str]:
    """Name the attributes that keep changing when one call is repeated, as a counter does and a cache does not."""
    replayed(runner, cohort, call)
    before = attributes.snapshot(runner.algorithm, "self.")
    replayed(runner, cohort, call)
    return attributes.changed(before, attributes.snapshot(runner.algorithm, "self."))


def replayed(runner: Runner, cohort: Cohort | None, call: Call) -> object:
    """The call's result, or None if it fails. Every rank calls `coefficients` first, which may leave notes."""
    with seeded_globally(0):
        try:
            if cohort is not None:
                runner.algorithm.coefficients(copy.deepcopy(cohort))
            return call(runner)
        except Interrupted:
            raise
        except Exception:
            return None


def differ(one: object, other: object, row: int | None = None) -> bool:
    """Whether two results differ by more than rounding. With `row`, `other` is only for that client of `one`."""
    for ours, theirs in zip(_tensors(one), _tensors(other), strict=False):
        if row is not None:
            ours = ours[row : row + 1]
        if ours.shape != theirs.shape or not ours.isfinite().all():
            continue
        if not theirs.isfinite().all() or (ours - theirs).norm() > _BEYOND_ROUNDING * theirs.norm():
            return True
    return False


def _tensors(result: object) -> Iterator[Tensor]:
    """Those that reach the model. A record may well be a timing, or a block's size."""
    match result:
        case Update():
            yield from _tensors((result.delta, result.sums, result.state))
        case Mapping():
            yield from _tensors(tuple(result[name] for name in sorted(result)))
        case tuple():
            for part in result:
                yield from _tensors(part)
        case Tensor() | np.ndarray():
            values = torch.as_tensor(result)
            yield values if values.is_floating_point() else values.float()
