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


def checked_server_state(result: object, algorithm: Algorithm) -> Mapping[str, Tensor]:
    """Return what `initial_server_state` gave, or raise BadInput."""
    method = f"{type(algorithm).__name__}.initial_server_state"
    if not (isinstance(result, Mapping) and all(map(_can_be_stored, result.values()))):
        raise BadInput(f"{method} should return a dict of tensors in float32, float64 or int64. Fix it.")
    declared = (*algorithm.server_state, *algorithm.server_memory)
    _refuse_undeclared(result, declared, method, "server_state or server_memory")
    return result


def checked_update(
    result: object, algorithm: Algorithm, method: str, start: Tensor, server: Mapping[str, Tensor]
) -> Update:
    """Return what `train` or `receive` gave in the run's types, or raise BadInput. It saw `start` and `server`."""
    name = type(algorithm).__name__
    subject = f"{name}.{method}"
    if not isinstance(result, Update):
        raise BadInput(f"{subject} returned a {type(result).__name__}. Return an mpifed.Update.")
    # What a client adds to the server's tensors must travel, and so cannot go into its memory.
    summed = (*algorithm.server_state, *algorithm.server_memory) if method == "receive" else algorithm.server_state
    _refuse_undeclared(result.state, algorithm.client_state, subject, "client_state")
    _refuse_undeclared(result.sums, summed, subject, "server_state")
    _refuse_undeclared(result.records, algorithm.records, subject, "records")

    sums_fit = all(rows.shape == (len(start), *server[key].shape) for key, rows in result.sums.items())
    states_fit = all(rows.shape[:1] == start.shape[:1] for rows in result.state.values())
    if not (result.delta.shape == start.shape and sums_fit and states_fit):
        raise BadInput(
            f"{subject} should return one row a client, with delta shaped like block.start, "
            "and a sum's rows like the server's tensor. Fix it."
        )
    if any(rows.numel() != len(start) for rows in result.records.values()):
        raise BadInput(f"{subject} should record one number a client. Fix it.")

    # In a narrower type, the coefficients would be rounded too.
    delta = result.delta.to(start.dtype)
    sums = {key: rows.to(start.dtype) for key, rows in result.sums.items()}
    # Client state is held in NumPy, which has no bfloat16.
    state = {key: rows.float() if rows.dtype == torch.bfloat16 else rows for key, rows in result.state.items()}
    return Update(delta, state, sums, result.records)


def _can_be_stored(value: object) -> bool:
    return isinstance(value, Tensor) and value.dtype in (torch.float32, torch.float64, torch.int64)


def _refuse_undeclared(returned: Mapping[str, Tensor], declared: Iterable[str], method: str, member: str) -> None:
    undeclared = returned.keys() - set(declared)
    if undeclared:
        name = method.partition(".")[0]
        raise BadInput(f"{method} returned {min(undeclared)!r}, which is not declared. Add it to {name}.{member}.")
