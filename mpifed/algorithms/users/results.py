"""Checking what the methods of a user's algorithm return."""

from collections.abc import Iterable, Mapping

import numpy as np
import torch
from torch import Tensor

from mpifed.algorithms.base import Algorithm, Cohort, Update
from mpifed.errors import BadInput
from mpifed.ragged import Array


def checked_coefficients(result: object, cohort: Cohort, round_number: int) -> Array:
    """Return what `coefficients` gave as an array, or raise BadInput."""
    coefficients = np.asarray(result, np.float64)
    if coefficients.shape != cohort.weights.shape or not np.isfinite(coefficients).all():
        raise BadInput(
            f"In round {round_number}, the algorithm's coefficients are not one finite number an update. Fix it."
        )
    return coefficients


def checked_tensor(result: object, method: str, like: Tensor, like_name: str) -> Tensor:
    """Return what a method gave in the type of `like`, or raise BadInput unless it has that shape."""
    if not isinstance(result, Tensor) or result.shape != like.shape:
        raise BadInput(f"{method} should return a tensor shaped like {like_name}. Fix it.")
    return result.to(like.dtype)


def checked_update(result: object, algorithm: Algorithm, start: Tensor) -> Update:
    """Return what `train` gave in the run's types, or raise BadInput. `start` is the block's."""
    name = type(algorithm).__name__
    if not isinstance(result, Update):
        raise BadInput(f"{name}.train returned a {type(result).__name__}. Return an mpifed.Update.")
    _refuse_undeclared(result.state, algorithm.client_state, name, "client_state")
    _refuse_undeclared(result.sums, algorithm.server_state, name, "server_state")
    _refuse_undeclared(result.records, algorithm.records, name, "records")

    vectors_fit = all(rows.shape == start.shape for rows in (result.delta, *result.sums.values()))
    states_fit = all(rows.shape[:1] == start.shape[:1] for rows in result.state.values())
    if not (vectors_fit and states_fit):
        raise BadInput(
            f"{name}.train should return one row a client, with delta and sums shaped like block.start. Fix it."
        )
    if any(rows.numel() != len(start) for rows in result.records.values()):
        raise BadInput(f"{name}.train should record one number a client. Fix it.")

    # In a narrower type, the coefficients would be rounded too.
    delta = result.delta.to(start.dtype)
    sums = {key: rows.to(start.dtype) for key, rows in result.sums.items()}
    # Client state is held in NumPy, which has no bfloat16.
    state = {key: rows.float() if rows.dtype == torch.bfloat16 else rows for key, rows in result.state.items()}
    return Update(delta, state, sums, result.records)


def _refuse_undeclared(returned: Mapping[str, Tensor], declared: Iterable[str], name: str, member: str) -> None:
    undeclared = returned.keys() - set(declared)
    if undeclared:
        raise BadInput(f"{name}.train returned {min(undeclared)!r}, which is not declared. Add it to {name}.{member}.")
