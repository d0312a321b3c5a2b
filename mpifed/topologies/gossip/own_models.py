"""Finding the peers' models in their client state."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mpifed.algorithms.block import OWN_BUFFERS, ClientState
from mpifed.algorithms.kept_models import KEPT_MODEL
from mpifed.models.model import Buffers, Weights
from mpifed.models.stacked_weights import StackedWeights
from mpifed.ragged import Array

STATE_NAMES = (KEPT_MODEL, *OWN_BUFFERS)
"""The client state that holds each of a model's vectors. An empty vector has none."""


def vectors_of(model: Weights) -> tuple[Tensor, ...]:
    return (model.parameters, *model.buffers)


def own_model(state: ClientState, first_model: Weights) -> Weights:
    """Return the model in a client's state. Before the first round has ended, all clients have `first_model`."""
    return own_models([state], [first_model])[0]


def own_models(states: Sequence[ClientState], first_models: Sequence[Weights]) -> Sequence[Weights]:
    """Do what `own_model` does, for a block of clients."""
    if KEPT_MODEL not in states[0]:
        return first_models

    def matrix_of(name: str, like: Tensor) -> Tensor:
        if name not in states[0]:
            return like.expand(len(states), -1)
        return torch.from_numpy(_as_matrix([state[name] for state in states])).to(like.device)

    parameters, floats, integers = map(matrix_of, STATE_NAMES, vectors_of(first_models[0]))
    return StackedWeights(parameters, Buffers(floats, integers))


def _as_matrix(rows: Sequence[Array]) -> Array:
    """Stack the rows. If they follow one another in one array, return a view of it, which saves a pass over memory."""
    first = rows[0]
    start = first.ctypes.data
    for number, row in enumerate(rows[1:], start=1):
        if row.base is None or row.base is not first.base or row.ctypes.data != start + number * first.nbytes:
            return np.stack(rows)
    return np.lib.stride_tricks.as_strided(first, (len(rows), len(first)), (first.nbytes, first.itemsize))
