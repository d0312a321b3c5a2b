"""Which of the clusters' models each client picks."""

import numpy as np

from mpifed.evaluation.training_losses import training_losses
from mpifed.ragged import Array
from mpifed.rounds.state import State
from mpifed.rounds.worker import Worker


def picks_of(worker: Worker, state: State, clients: Array) -> Array:
    """Return the model with the least training loss for each client, the lowest on a tie. All ranks call together."""
    if len(state.models) == 1 or not len(clients):
        return np.zeros(len(clients), np.int64)
    losses = np.array([training_losses(worker, model, clients) for model in state.models])
    return np.asarray(np.where(np.isnan(losses), np.inf, losses).argmin(axis=0))


def all_picks(worker: Worker, state: State) -> Array:
    """Return every client's pick. One without training samples has the model that most others pick."""
    sizes = worker.setup.federation.train.sizes
    with_samples = np.flatnonzero(sizes)
    own_picks = picks_of(worker, state, with_samples)
    picks = np.full(len(sizes), np.bincount(own_picks).argmax())
    picks[with_samples] = own_picks
    return picks
