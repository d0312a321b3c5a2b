"""Which of the clusters' models each client picks."""

import numpy as np

from mpifed.errors import BadInput
from mpifed.evaluation.training_losses import training_losses
from mpifed.ragged import Array
from mpifed.rounds.state import State
from mpifed.rounds.worker import Worker


def picks_of(worker: Worker, state: State, clients: Array) -> Array:
    """Return the model with the least training loss for each client, the lowest on a tie. All ranks call together."""
    if len(state.models) == 1 or not len(clients):
        return np.zeros(len(clients), np.int64)
    losses = np.array([training_losses(worker, model, clients) for model in state.models])
    is_everyone = len(clients) == len(worker.setup.policy.population.members)
    if state.clock.round == 0 and is_everyone:  # as when the starting models are scored
        _refuse_equal_starts(losses)
    return np.asarray(np.where(np.isnan(losses), np.inf, losses).argmin(axis=0))


def all_picks(worker: Worker, state: State) -> Array:
    """Return every client's pick. One without training samples has the model that most others pick."""
    sizes = worker.setup.federation.train.sizes
    with_samples = np.flatnonzero(sizes)
    own_picks = picks_of(worker, state, with_samples)
    picks = np.full(len(sizes), np.bincount(own_picks).argmax())
    picks[with_samples] = own_picks
    return picks


def _refuse_equal_starts(losses: Array) -> None:
    """If all models tie on every client, all clients pick the first, and the others never train."""
    if (losses == losses[0]).all():
        raise BadInput(
            "The clusters' models all start with the same losses, so only the first would be trained. That happens "
            "if a layer starts at zero, as one of LoRA's does. Draw it at random, or also train a random head."
        )
