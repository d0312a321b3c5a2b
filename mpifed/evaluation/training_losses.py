"""The global model's loss on some clients' training samples, for a selector that asks."""

from collections.abc import Callable

import numpy as np

from mpifed.evaluation.chunks import Chunks
from mpifed.evaluation.tally import Tally
from mpifed.models.model import Weights
from mpifed.ragged import Array, Groups
from mpifed.rounds.worker import Worker


def training_losses(worker: Worker, listen: Callable[[], object], weights: Weights, clients: Array) -> Array:
    """On all ranks together."""
    train = worker.problem.federation.train
    chunks = Chunks(worker, Groups(train.rows_of(clients), train.sizes[clients]))
    tally, mine = Tally(chunks), chunks.mine()
    with worker.world.together(listen):
        tally.add(mine, weights.parameters[None], weights.buffers.repeated(1), np.zeros_like(mine))
    tally.reduce()
    return tally.loss_by_group()
